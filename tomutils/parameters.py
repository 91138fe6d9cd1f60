"""Notebook parameters: checked, converted, and filled in from the size table."""

import ast
import json
import math
import os
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from IPython.core.getipython import get_ipython

from tomutils.errors import TomutilsError, unknown
from tomutils.files import CHECKOUT, DATA, NOTEBOOKS, check_writable

SIZES = ("quick", "cpu", "gpu", "paper")


def _text(value: object) -> str:
    if not isinstance(value, str | os.PathLike | int) or isinstance(value, bool) or value == "":
        raise ValueError("some text")
    return str(value)  # papermill reads a folder named 2024 as a number


def _model(value: object) -> str | None:
    return None if _text(value).lower() == "none" else _text(value)


def _names(value: object) -> list[str]:
    names = value if isinstance(value, list | tuple) else _text(value).strip("[] ").split(",")
    cleaned = [_text(name).strip("'\" ") for name in names if name != ""]
    return [name for name in cleaned if name and _model(name)]


def _flag(value: object) -> bool:
    spellings = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
    if str(value).lower() not in spellings:
        raise ValueError("true or false")
    return spellings[str(value).lower()]


def _count(least: int, most: float = math.inf) -> Callable[[object], int]:
    def convert(value: object) -> int:
        if not re.fullmatch(r"\d+", str(value).strip()) or not least <= int(str(value)) <= most:
            limit = f" and at most {most}" if most < math.inf else ""
            raise ValueError(f"a whole number of at least {least}{limit}")
        return int(str(value))

    return convert


def _counts(least: int, wanted: str) -> Callable[[object], list[int]]:
    def convert(value: object) -> list[int]:
        try:
            given = json.loads(f"[{value.strip('[]() ')}]") if isinstance(value, str) else value
            found = sorted(
                set(map(_count(least), given if isinstance(given, Iterable) else [given]))
            )
        except ValueError:
            found = []
        if not found:
            raise ValueError(f"a list of {wanted}")
        return found

    return convert


def _url(value: object) -> str:
    """The address is stored with the results, so it may hold no secret. Nor may this error."""
    if not re.fullmatch(r"https?://[^\s@?#/]+[^\s@?#]*", str(value).strip()):
        raise TomutilsError(
            "Parameter base_url must be like http://localhost:8000/v1, with no password or query. "
            "Put the key in the environment variable OPENAI_API_KEY."
        )
    return str(value).strip().rstrip("/")


def _rate(value: object) -> float:
    with suppress(ValueError):
        if 0 < float(str(value)) <= 1:
            return float(str(value))
    raise ValueError("a number above 0 and at most 1")


CONVERTERS: dict[str, Callable[[object], object]] = {
    "size": _text,
    "model": _model,
    "seed": _count(0),
    "out_dir": _text,
    "device": _text,
    "dtype": _text,
    "use_cache": _flag,
    "layers": _counts(0, "layer numbers such as [10, 12]"),
    "shots": _count(0),
    "tuned_base": _text,
    "tune_steps": _count(1),
    "n_questions": _count(1),
    "n_pairs": _count(1),
    "model_pairs": _count(1),
    "map_pairs": _count(1),
    "train_pairs": _count(0),
    "basis_stories": _count(1),
    "model_subspaces": _flag,
    "layer_step": _count(1),
    "other_models": _names,
    "bigtom_stories": _count(2),
    "bigtom_pairs": _count(1),
    "emergence_seeds": _count(1),
    "emergence_steps": _count(1),
    "emergence_pairs": _count(1),
    "tasks": _names,
    "paper_format": _flag,
    "released_folds": _count(0, 3),
    "mmlu_words": _count(10),
    "fallback_model": _model,
    "fallback_prompts": _count(10),
    "n_train": _count(10),
    "n_validation": _count(10),
    "n_test": _count(10),
    "n_scored": _count(5),
    "n_bases": _count(2),
    "n_swaps": _count(1),
    "dimensions": _counts(1, "dimensions such as [4, 16]"),
    "search_steps": _count(1),
    "das_steps": _count(1),
    "das_rate": _rate,
    "control_folds": _count(1, 3),
    "largest_model": _model,
    "demo_countries": _names,
    "middle_model": _text,
    "variant_steps": _count(2),
    "variant_questions": _count(1),
    "theme_questions": _count(1),
    "plan_questions": _count(1),
    "plan_lengths": _counts(2, "lengths of at least 2, such as [4, 8]"),
    "muma_episodes": _count(1),
    "probe_steps": _count(2),
    "thought_tokens": _count(1),
    "base_url": _url,
    "window": _count(0),
    "rounds": _count(2),
    "episodes": _count(2),
    "rps_episodes": _count(2),
    "tabular_episodes": _count(2),
    "short_episodes": _count(2),
    "answer_rounds": _count(1),
    "thought_rounds": _count(1),
    "thinking_tokens": _count(0),
    "reasoning_model": _model,
    "reasoning_tokens": _count(1),
    "long_model": _model,
    "long_rounds": _count(1),
    "long_window": _count(0),
    "curriculum_rounds": _count(1),
    "bot_rounds": _count(1, 1000),
    "train_rounds": _count(2),
    "model_episodes": _count(2),
    "ablation_episodes": _count(2),
    "timed_episodes": _count(1),
    "programs": _count(1, 1000),
    "written_programs": _count(1, 1000),
    "program_tokens": _count(1),
    "goals": _count(1),
    "cloning_episodes": _count(1),
    "cloning_steps": _count(1),
    "play_dir": _text,
    "partnr_dir": _text,
    "stories_file": _text,
    "questions_file": _text,
    "games_file": _text,
    "trajectories": _text,
    "model_rounds": _count(2),
    "card_questions": _count(1),
}


def convert(values: Mapping[str, object], declared: Iterable[str]) -> dict[str, Any]:
    """`values` in their proper types. None, which means "as the size says", is left out."""
    known, converted = list(declared), {}
    for name, value in values.items():
        if name not in known:
            raise unknown("parameter", name, known)
        if value is None or value == "None":
            continue
        try:
            converted[name] = CONVERTERS[name](value)
        except ValueError as error:
            raise TomutilsError(f"Parameter {name} must be {error}, not {value!r}.") from None
    if converted.get("size", "quick") not in SIZES:
        raise unknown("size", converted["size"], SIZES)
    return converted


def default_out_dir(size: str) -> Path:
    """runs/<size>, in the working folder, or in the checkout when Jupyter runs in notebooks/."""
    return (CHECKOUT if Path.cwd() == NOTEBOOKS else Path()) / "runs" / size


def sized(paper: str, size: str) -> dict[str, Any]:
    """A paper's column of data/sizes.toml."""
    if size not in SIZES:
        raise unknown("size", size, SIZES)
    table = tomllib.loads((DATA / "sizes.toml").read_text(encoding="utf-8"))[paper]
    return convert({name: row[size] for name, row in table.items()}, table)


def read_parameters(paper: str, **given: object) -> SimpleNamespace:
    """The settings of a run. Call it with all of a notebook's parameters, before any real work."""
    chosen = convert(dict.fromkeys(_injected_by_papermill()) | given, declared=given)
    size = chosen.get("size", "quick")
    usual = {name: value for name, value in sized(paper, size).items() if name in given}
    common = {"size": size, "seed": 0, "device": "auto", "dtype": "auto", "use_cache": True}
    settings = SimpleNamespace(**dict.fromkeys(given) | common | usual | chosen)
    settings.out_dir = Path(chosen.get("out_dir") or default_out_dir(size)).expanduser()
    check_writable(settings.out_dir)
    return settings


def _injected_by_papermill() -> list[str]:
    """Papermill only warns of unknown names, so read them from the cell that it inserted."""
    shell = get_ipython()
    history = shell.user_ns.get("In", []) if shell else []
    cells = [cell for cell in history if cell.startswith("# Parameters\n")]
    if not cells:
        return []
    nodes = ast.walk(ast.parse(cells[-1]))
    return [n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
