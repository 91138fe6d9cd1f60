"""Each paper's own items in every precision: how often the answers are those of float32."""

import argparse
import json
import random
import time
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
import torch

from benchmarks.processes import one_at_a_time, peak_mb
from tomutils import bip, engine, rote
from tomutils.engine import LanguageModel, Patch, Run
from tomutils.engine.hardware import NARROW
from tomutils.engine.kernels import Kernel
from tomutils.games.language import Player
from tomutils.games.rollout import Seat
from tomutils.games.rules import GAMES
from tomutils.lookback import CausalToM, Experiment, rev
from tomutils.lookback.subjects import Subject, preamble, training_batches
from tomutils.models.backends import LocalBackend
from tomutils.models.names import short
from tomutils.models.tuning import tune
from tomutils.ood import ID
from tomutils.ood.tasks import load_task
from tomutils.rote.baselines import NaiveModel
from tomutils.storage import reference

RESULTS = Path(__file__).with_name("precision.csv")
SAMPLE_RESULTS = RESULTS.with_stem("precision_sample")
SMALL, CHAT, LARGE = (
    f"HuggingFaceTB/{name}" for name in ("SmolLM2-135M", "SmolLM2-135M-Instruct", "SmolLM3-3B")
)
MEDIUM = "HuggingFaceTB/SmolLM2-360M"
TUNE_STEPS = 80  # as at size quick


class Found(NamedTuple):
    answers: list
    iia: tuple[float, ...] = ()  # of each intervention and layer
    logp: tuple[float, ...] = ()  # of every option that was scored


def _layers(model: LanguageModel) -> list[int]:
    return [round(depth * (model.n_layers - 1)) for depth in (0.5, 0.6, 0.7, 0.8, 0.9)]


def lookback(model: LanguageModel, n: int, shots: int = 0) -> Found:
    """Both stories of `n` pairs, and the last token patched: as a pointer, and as a payload."""
    subject = Subject(model, "", preamble(shots) if shots else "")
    pointer = Experiment(
        original=lambda d: d.story.ask(d.i, d.i),
        counterfactual=rev,
        patch={"LAST": "answer_pointer"},
    )
    pairs = [pointer.pair(subject, d) for d in islice(CausalToM().draws(subject, "test", 0), n)]
    runs = [
        [Run(p.original.prompt), Run(p.counterfactual.prompt)]
        + [pointer.run(p, layer, model.n_layers) for layer in _layers(model)]
        for p in pairs
    ]
    options = [pair.options for pair, own in zip(pairs, runs, strict=True) for _ in own]
    scores = engine.score(model, [run for own in runs for run in own], options)
    said = np.array([one.best for one in scores]).reshape(n, -1)
    targets = [p.expected for p in pairs], [p.counterfactual.question.answer for p in pairs]
    iia = [(np.array(target) == said[:, 2:].T).mean(axis=1) for target in targets]
    logp = tuple(value for one in scores for value in one.logp.values())
    return Found(said.flatten().tolist(), tuple(np.concatenate(iia)), logp)


def ood(model: LanguageModel, n: int) -> Found:
    """Greedy replies to IOI and RAVEL, and to each with the next prompt's last token patched in."""
    answers, iia = [], []
    for task in map(load_task, ("IOI", "RAVEL")):
        items = task.drawn(ID, "test", 0)[:n]
        prompts = [item.encode(model) for item in items]
        runs = [Run(prompt) for prompt in prompts] + [
            Run(prompt, [Patch(layer, -1, donor)])
            for layer in _layers(model)[2::2]
            for prompt, donor in zip(prompts, prompts[1:] + prompts[:1], strict=True)
        ]
        with engine.holding(model, prompts):
            texts = engine.generate(
                model, runs, max_new_tokens=task.max_new_tokens, until=task.until
            )
        parsed = [task.read(items[i % n], text) for i, text in enumerate(texts)]
        said = np.array([one.value if one else "" for one in parsed]).reshape(-1, n)
        answers += said.flatten().tolist()
        iia += list(((said[1:] == np.roll(said[0], -1)) & (said[1:] != "")).mean(axis=1))
    return Found(answers, tuple(iia))


def planning(model: LanguageModel, n: int) -> Found:
    """The planner's choice on MMToM-QA, with the model as its policy."""
    questions = [item.question for item in bip.benchmark.stratified(bip.benchmark.load(), n, 0)]
    policy = bip.policies.Actor(model.name, lambda: model)
    return Found([answer.choice for answer in bip.planner.answers(questions, policy)])


def games(model: LanguageModel, n: int) -> Found:
    """The likeliest move and prediction in each of `n` rounds of each game, after random play."""
    rng, player, answers = random.Random(0), Player(backend := LocalBackend(model)), []
    logp = list[float]()
    for game in GAMES.values():
        seat = Seat(game, n, rng)
        for _ in range(n):
            replies = backend.ask(
                [player.action_request(seat, []), player.prediction_request(seat)]
            )
            answers += [max(reply.logp, key=reply.logp.__getitem__) for reply in replies]
            logp += [value for reply in replies for value in reply.logp.values()]
            seat.history.append(
                (rng.randrange(len(game.actions)), rng.randrange(len(game.actions)))
            )
    return Found(answers, logp=tuple(logp))


def minds(model: LanguageModel, n: int) -> Found:
    """The model's direct prediction of the next ten actions, in `n` episodes."""
    backend, answers = LocalBackend(model), []
    for episode in rote.draw_episodes(n, 0):
        watcher = NaiveModel(episode.evidence, backend)
        for step in episode.future[: rote.HORIZON]:
            chances = watcher.probabilities(step["observation"])
            answers.append(max(chances, key=chances.__getitem__))
            watcher.observe(step["observation"], step["action"])
    return Found(answers)


class Case(NamedTuple):
    paper: str
    model: str
    ask: Callable[..., Found]
    arguments: tuple
    tuned: bool = False
    shipped: bool = False  # whether the adapter is that of the stored measurements

    @property
    def label(self) -> str:
        return short(self.model) + " tuned on CausalToM (stand-in)" * self.tuned


CASES = (
    Case("lookback", SMALL, lookback, (50,), tuned=True),
    Case("ood", SMALL, ood, (50,)),
    Case("bip", SMALL, planning, (70,)),
    Case("games", CHAT, games, (34,)),
    Case("rote", CHAT, minds, (10,)),
    Case("lookback", LARGE, lookback, (20, 6)),
)
# What float16 is held to: the same rule, on items that take a quarter of an hour on one core.
SAMPLE = (
    Case("lookback", SMALL, lookback, (50,), tuned=True, shipped=True),
    Case("ood", MEDIUM, ood, (25,)),
    Case("bip", SMALL, planning, (70,)),
    Case("games", CHAT, games, (34,)),
    Case("rote", CHAT, minds, (10,)),
)


def _adapter(case: Case) -> Path | None:
    if case.shipped:
        rows = [r for r in reference.read_rows(case.paper).values() if r.kind == reference.TRAINED]
        folders = [reference.root() / reference.TRAINED / json.loads(row.value) for row in rows]
        (shipped,) = filter(Path.exists, folders)
        return shipped
    batches = training_batches(TUNE_STEPS, 0)
    return tune(case.model, batches, seed=0, device="cpu") if case.tuned else None


def float16_products() -> AbstractContextManager:
    """Linear layers take and give float16 and sum in float32, as torch's own do on a CPU.

    FBGEMM's kernel does so several times faster on a processor that lacks float16.
    """
    kernel = cache(lambda weight: Kernel(weight.float()))

    def linear(rows: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        product = kernel(weight)(rows.flatten(0, -2).float()).view(*rows.shape[:-1], len(weight))
        return (product if bias is None else product + bias).half()

    return mock.patch("torch.nn.functional.linear", linear)


@torch.no_grad()
def measure(case: Case, precision: str) -> tuple[Found, dict[str, float]]:
    options = {"device": "cpu", "dtype": precision, "adapter": _adapter(case)}
    model = engine.load_model(case.model, use_cache=False, **options)  # type: ignore[arg-type]
    started = time.perf_counter()
    with float16_products() if precision == "float16" else nullcontext():
        found = case.ask(model, *case.arguments)
    return found, {"seconds": round(time.perf_counter() - started, 1), "peak_mb": peak_mb()}


def compared(found: Found, truth: Found) -> dict[str, float]:
    """`commonest` is what one constant answer would score."""
    same = np.mean([a == b for a, b in zip(found.answers, truth.answers, strict=True)])
    row = {"n": len(truth.answers), "agreement": round(float(same), 4)}
    row["commonest"] = round(max(Counter(truth.answers).values()) / row["n"], 2)
    if truth.iia:
        row["iia_gap"] = round(np.abs(np.subtract(found.iia, truth.iia)).max(), 3)
        row["best_iia"] = round(max(truth.iia), 2)
    if truth.logp:
        row["logp_gap"] = round(np.abs(np.subtract(found.logp, truth.logp)).max(), 3)
    return row


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--only", default="", help="cases whose paper and model contain this")
    parser.add_argument("--precisions", nargs="+", default=["bfloat16", *NARROW])
    parser.add_argument("--sample", action="store_true", help="small models only, in another file")
    args = parser.parse_args()
    cases, path = (SAMPLE, SAMPLE_RESULTS) if args.sample else (CASES, RESULTS)
    with one_at_a_time() as pool:
        for case in (case for case in cases if args.only in f"{case.paper} {case.label}"):
            for precision in ["float32", *args.precisions]:
                found, cost = pool.submit(measure, case, precision).result()
                if precision == "float32":
                    truth = found
                head = {"paper": case.paper, "model": case.label, "precision": precision}
                table = pd.DataFrame([head | compared(found, truth) | cost])
                print(*table.iloc[0], sep="\t", flush=True)
                table = pd.concat([pd.read_csv(path), table] if path.exists() else [table])
                table.drop_duplicates(list(head), keep="last").to_csv(path, index=False)


if __name__ == "__main__":
    main()
