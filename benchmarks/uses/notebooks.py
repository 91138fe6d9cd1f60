"""Each notebook live, at size quick, with the count that its time grows with at two values.

A tiny random model stands in for every model, so this times all but the models' arithmetic.
"""

import csv
import os
from functools import partial
from pathlib import Path

from benchmarks.uses import SMALL_MODEL, USES, Call, Use
from benchmarks.uses.commands import command

COSTS = Path(__file__).resolve().parents[2] / "data/costs.csv"
SMALL, SMALLEST_ALLOWED = 2, {"n_test": 10}
SHORT = {"tune_steps": 2, "emergence_steps": 2, "program_tokens": 16, "reasoning_tokens": 16}


def _tiny_model() -> str:
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, set_seed

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4}
    sizes |= {"num_hidden_layers": 4, "vocab_size": 49152, "max_position_embeddings": 8192}
    set_seed(0)
    AutoModelForCausalLM.from_config(AutoConfig.for_model("llama", **sizes)).save_pretrained("tiny")
    AutoTokenizer.from_pretrained(f"{SMALL_MODEL}-Instruct").save_pretrained("tiny")
    return "tiny"


def _live(number: str, paper: str, count: str, n: int, seed: int) -> Call:
    from tomutils.commands import runner
    from tomutils.settings.papers import sized

    names = [name for name, value in sized(paper, "quick").items() if "Smol" in str(value)]
    values = SHORT | dict.fromkeys(names, _tiny_model()) | {"live": True, count: n}
    declared = runner.declared(runner.find([number]))
    flags = [part for both in values.items() if both[0] in declared for part in ("-p", *both)]
    os.environ["TOMUTILS_CACHE"] = f"cache {seed}"
    return command("run", number, *flags, "--out", f"run {seed}")


for row in csv.DictReader(COSTS.read_text(encoding="utf-8").splitlines()):
    prepare = partial(_live, row["notebook"], row["paper"], row["grows_with"])
    small = SMALLEST_ALLOWED.get(row["grows_with"], SMALL)
    USES[f"{row['notebook']}_live"] = Use(
        "notebooks", prepare, row["grows_with"], small, 10 * small
    )
