"""The rows of gpu.csv, one at a time: first every check, then the timings, largest model first."""

import gc
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import product
from typing import Any, NamedTuple

import torch
import transformers

from benchmarks import gpu_checks, random_models, sampling, subspaces, tools
from benchmarks.random_models import DEVICE, SHAPES, prompts
from benchmarks.workloads import PAIRS, Cell, Workload
from tomutils.engine import LanguageModel
from tomutils.engine.executor import exact_up_to

Row = dict[str, Any]
SIMULATED = "simulated"
AGREES, DISAGREES, BROKEN, SKIPPED = "agrees", "DISAGREES", "FAILED", "skipped"
OURS, HOOKS, OWN_CACHE = "tomutils", "plain hooks", "hooks with a hand-built KV cache"
GENERATE = "transformers.generate"
LIBRARIES = {"TransformerLens": "transformer_lens", "nnsight": "nnsight"}
TOKENS, INSTRUCTION = 80, 34  # of a prompt of notebook 01, and of the opening that all share
REPEATS, ENOUGH_SECONDS = 3, 2  # the best of three runs counts, or of as many as pass 2 s


class Contest(NamedTuple):
    tools: Mapping[str, Callable[[LanguageModel, Any], tools.Timed]]
    work: Any
    warm_up: Any
    targets: Mapping[str, int]  # how many times as fast as each peer the engine should be


def machine() -> Row:
    torch.zeros(1, device=DEVICE)  # which starts CUDA, unless it is simulated
    card = torch.cuda.get_device_name(DEVICE) if torch.cuda.is_initialized() else SIMULATED
    return {"card": card, "torch": torch.__version__, "transformers": transformers.__version__}


@torch.no_grad()
def checked(names: list[str]) -> Iterator[Row]:
    for name in names:
        for precision in SHAPES[name].precisions:
            yield from _on_model(name, precision, "checks", _checks)


@torch.no_grad()
def timed(names: list[str]) -> Iterator[Row]:
    for name in reversed(names):
        yield from _on_model(name, SHAPES[name].precisions[-1], "timings", _timings)


def _on_model(name: str, precision: str, task: str, rows: Callable) -> Iterator[Row]:
    """An error ends the work on this model only."""
    case = {"model": name, "precision": precision, "task": task}
    gc.collect()  # the last model
    if reason := random_models.obstacle(name, precision):
        yield case | {"result": SKIPPED, "note": reason}
        return
    try:
        yield from (case | row for row in rows(*random_models.build(name, precision)))
    except Exception as error:
        traceback.print_exc()
        yield case | {"result": BROKEN, "note": _first_line(error)}


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0][:120]


def _judged(error: float, tolerance: float) -> Row:
    result = AGREES if error <= tolerance else DISAGREES  # so NaN disagrees
    return {"result": result, "error": f"{error:.2g}", "tolerance": f"{tolerance:.2g}"}


def _checks(ours: LanguageModel, theirs: LanguageModel) -> Iterator[Row]:
    tolerance = gpu_checks.tolerance(theirs)
    for task, check, multiple in gpu_checks.checks(ours.dtype_name):
        yield {"task": task, "peer": HOOKS} | _judged(check(ours, theirs), tolerance(multiple))


def _contests(model: LanguageModel) -> Iterator[tuple[str, Contest]]:
    """The workloads of `make bench`, with random tokens."""
    every_head = range(model.config.num_attention_heads)
    for task, heads in (("last_token_sweep", [None]), ("head_sweep", every_head)):
        both = prompts(model, 2 * PAIRS[task], TOKENS, INSTRUCTION)
        cells = list(map(Cell._make, product(range(model.n_layers), [TOKENS - 1], heads)))
        work, targets = Workload(both[::2], both[1::2], cells), dict.fromkeys(LIBRARIES, 10)
        yield task, Contest(tools.TOOLS, work, replace(work, cells=cells[:1]), targets)
    steps = subspaces.work(model, subspaces.STEPS)
    yield "das_training", Contest(subspaces.TOOLS, steps, steps._replace(steps=steps.steps[:1]), {})
    samplers = {**sampling.TOOLS, OWN_CACHE: sampling.with_own_cache}
    same = prompts(model, 1, sampling.PROMPT) * sampling.SAMPLES
    yield sampling.NAME, Contest(samplers, same, same[: sampling.WARM_UP], {GENERATE: 1})


def _timings(ours: LanguageModel, theirs: LanguageModel) -> Iterator[Row]:
    tolerance = gpu_checks.tolerance(theirs)(gpu_checks.FOR_VALUES)
    for task, contest in _contests(ours):
        if not exact_up_to(ours):
            raise RuntimeError("A peer has changed the network, so the engine left its fast path.")
        measure = partial(_measured, contest)
        engine_seconds, found = measure(OURS, ours)
        for peer in (p for p in (HOOKS, GENERATE, OWN_CACHE, *LIBRARIES) if p in contest.tools):
            row: Row = {"task": task, "peer": peer, "engine_seconds": f"{engine_seconds:.3g}"}
            if peer in LIBRARIES and not find_spec(LIBRARIES[peer]):
                yield row | {"result": SKIPPED, "note": "it is not installed"}
                continue
            try:
                seconds, expected = measure(peer, theirs)
            except Exception as error:
                if peer not in LIBRARIES and not isinstance(error, torch.OutOfMemoryError):
                    raise
                yield row | {"result": SKIPPED, "note": _first_line(error)}
                continue
            speedup = seconds / engine_seconds
            row |= {"peer_seconds": f"{seconds:.3g}", "speedup": f"{speedup:.3g}"}
            if target := contest.targets.get(peer):
                row |= {"target": target, "note": "met" if speedup >= target else "missed"}
            if task != sampling.NAME:  # each tool draws its own random numbers
                row |= _judged(gpu_checks.difference(found, expected), tolerance)
            yield row


def _measured(contest: Contest, tool: str, model: LanguageModel) -> tuple[float, torch.Tensor]:
    """Seconds, and the result."""
    contest.tools[tool](model, contest.warm_up)()
    call, seconds = contest.tools[tool](model, contest.work), list[float]()
    while len(seconds) < REPEATS and sum(seconds) < ENOUGH_SECONDS:
        torch.cuda.synchronize()
        started = time.perf_counter()
        result = call()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - started)
    return min(seconds), result
