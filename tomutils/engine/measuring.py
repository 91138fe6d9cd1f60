"""Serve a measurement if it is stored, and make it if it is not."""

import json
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import torch

from tomutils.engine import ties
from tomutils.engine.contents import tensor_digest
from tomutils.engine.deferred import Source
from tomutils.engine.model import LanguageModel
from tomutils.engine.patches import Addition, Run
from tomutils.engine.prompts import Prompt
from tomutils.engine.stored import StoredModel
from tomutils.errors import TomutilsError
from tomutils.storage.cache import key_of
from tomutils.storage.reference import Check, Row
from tomutils.storage.replay import Replay, Verdict

DIGITS = 7  # significant, which is about what float32 holds
# How far a number may be from the stored one, and a choice from a tie. See docs/reference.md.
TOLERANCE, FLOAT16_TOLERANCE = 0.01, 0.25
# A prompt in a request stands for its token ids. Their text is made once, and put into this gap.
_GAP = "\0the ids of a prompt"
_WRITTEN_GAP = json.dumps(_GAP)
T = TypeVar("T")


@dataclass
class _Request:
    key: str
    sources: dict[int, Source] = field(default_factory=dict)


class _Keys:
    """Digests requests, and finds the sources in them. Each source is read once."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[object, _Request]] = {}

    def of(self, request: object) -> _Request:
        sources: dict[int, Source] = {}
        prompts: list[Prompt] = []

        def plain(part: Any) -> str:
            if isinstance(part, Prompt):
                prompts.append(part)
                return _GAP
            if id(part) not in self._known:
                if isinstance(part, Source):
                    digested = self.of(part.request)
                    digested.sources[id(part)] = part
                elif isinstance(part, _Request):
                    digested = part
                else:
                    digested = _Request(tensor_digest(torch.as_tensor(part)))
                self._known[id(part)] = part, digested
            sources.update(self._known[id(part)][1].sources)
            return self._known[id(part)][1].key

        text, *rest = json.dumps(request, default=plain, sort_keys=True).split(_WRITTEN_GAP)
        for prompt, following in zip(prompts, rest, strict=True):
            text += prompt.ids_as_json + following
        return _Request(key_of(text)[:32], sources)


def measured(
    replay: Replay | None,
    kind: str,
    items: Sequence[T],
    measure: Callable[[list[T]], Sequence[Any]],
    *,
    common: object,
    own: Callable[[T], object] = lambda item: item,
    check: Check = "exact",
    settle: Callable[[T, Any, float], Any] | None = None,
    in_words: Callable[[T, Any], dict[str, Any]] | None = None,
) -> list[Any]:
    """A JSON value for each item. `measure` gets those that `replay` does not hold.

    `common` and `own(item)` must cover all that determines a value, with the models and tensors
    that it rests on. Whatever `measure` asks of a model is measured, and is not stored.
    For `verify`, `settle(item, stored, margin)` measures with near-ties going the stored way.
    A value that is a written text, or begins with one, needs no `settle`. `in_words(item, value)`
    gives the columns of a row of `stored_trials`.
    """
    if not len(items):
        return []
    if replay is None or replay.is_paused:
        return list(measure(list(items)))

    def requests() -> list[_Request]:
        keys = _Keys()
        shared = keys.of([kind, common])
        return [keys.of([shared, own(item)]) for item in items]

    asked = requests()
    if lacking := [request for request in asked if request.key not in replay.rows]:
        _report_missing(replay, kind, lacking)
        _fetch(replay, lacking)
        asked = requests()  # what was trained again has other weights
        missing = {r.key: (r, item) for r, item in zip(asked, items, strict=True)}
        missing = {key: entry for key, entry in missing.items() if key not in replay.rows}
        with replay.paused():
            values = measure([item for _, item in missing.values()])
        pairs = zip(missing.values(), values, strict=True)
        replay.add([_row(request, kind, check, value) for (request, _), value in pairs])
    if replay.order and replay.order.chosen:
        _verify(
            replay,
            dict(zip((r.key for r in asked), zip(asked, items, strict=True), strict=True)),
            measure,
            settle or partial(_written_again, measure),
        )
    values = replay.serve([request.key for request in asked])
    if in_words and replay.trials is not None:
        replay.trials += map(in_words, items, values)
    return values


def measured_once(
    replay: Replay | None, kind: str, request: object, measure: Callable[[], Any], check: Check
) -> Any:
    """The stored value for one `request`, or else the result of `measure`."""
    return measured(
        replay, kind, [None], lambda items: [measure() for _ in items], common=request, check=check
    )[0]


def overwrite(replay: Replay, kind: str, request: object, value: object) -> None:
    """Replace what `measured_once` gave for `request`."""
    keys = _Keys()
    replay.add([_row(keys.of([keys.of([kind, request]), None]), kind, "never", value)])


def described(run: Run) -> list:
    """The parts of a checked run that determine its result, for use in a request."""
    patches = [
        [p.layers, p.positions, p.donor, p.donor_positions, p.values, p.site, p.heads]
        + ([p.subspace.basis, p.subspace.weights] if p.subspace else [])
        + ["added"] * isinstance(p.subspace, Addition)
        for p in run.patches
    ]
    return [run.prompt, patches, [[cut.layers, cut.queries, cut.keys] for cut in run.knockouts]]


def run_in_words(model: LanguageModel, run: Run) -> dict[str, Any]:
    """The model and the prompt of a run, and where any patches go and come from."""
    patches = (
        f"{p.site} at layers {[*p.layers]}, tokens {[*p.positions]}"
        + (f", heads {[*p.heads]}" if p.heads else "")
        + (f", rank {len(p.subspace.basis)}" if p.subspace else "")
        for p in run.patches
    )
    cuts = (f"knockout at layers {[*cut.layers]}, keys {[*cut.keys]}" for cut in run.knockouts)
    words = {"model": model_in_words(model), "prompt": run.prompt.text}
    if edits := "; ".join([*patches, *cuts]):
        words["patches"] = edits
    if donors := [p.donor.text for p in run.patches if p.donor]:
        words["donor"] = donors[0]
    return words


def model_in_words(model: LanguageModel) -> str:
    """The model's name, with the digest of any trained weights, which tells tuning runs apart."""
    parts = getattr(model, "request", ())
    digests = [str(part.request) for part in parts if isinstance(part, Source)]
    return " + ".join([model.name, *digests]) + " (altered)" * bool(getattr(model, "_changes", ()))


def difference(stored: Any, found: Any) -> float:
    """The largest gap between two values' numbers, or infinity if anything else differs."""
    if isinstance(stored, list) and isinstance(found, list) and len(stored) == len(found):
        return max(map(difference, stored, found), default=0.0)
    if isinstance(stored, float) and isinstance(found, float) and math.isfinite(stored - found):
        return abs(stored - found)
    return 0.0 if json.dumps(stored) == json.dumps(found) else math.inf


def _models(requests: Sequence[_Request]) -> list[StoredModel]:
    sources = {at: source for request in requests for at, source in request.sources.items()}
    return [source for source in sources.values() if isinstance(source, StoredModel)]


def _fetch(replay: Replay, requests: Sequence[_Request]) -> None:
    with replay.paused():
        for source in {at: s for request in requests for at, s in request.sources.items()}.values():
            source.fetch()


def _report_missing(replay: Replay, kind: str, lacking: list[_Request]) -> None:
    """Warn that measurements are not stored or, when verifying, raise an error."""
    names = " and ".join(dict.fromkeys(model.name for model in _models(lacking)))
    problem = f"{len(lacking)} measurements of the kind {kind!r}{f' on {names}' * bool(names)}"
    if replay.aim == "verify":
        raise TomutilsError(
            f"The notebook asks for {problem} that are not stored. If a prompt or a method has "
            "changed, measure again with `make figures`."
        )
    if not (replay.order or replay.measured):
        warnings.warn(
            f"{problem} are not stored, so they and any others like them are made now, at the "
            "stored run's counts. For a run on a few items, set live = True.",
            stacklevel=1,
        )


def _row(request: _Request, kind: str, check: Check, value: object) -> Row:
    if check == "exact" and not all(source.is_exact for source in request.sources.values()):
        check = "retrained"
    weights, name = max(((m.n_weights, m.name) for m in _models([request])), default=(0, ""))
    return Row(
        request.key, kind, name, weights, check, json.dumps(_rounded(value), separators=(",", ":"))
    )


def _rounded(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_rounded, value))
    return float(f"{value:.{DIGITS}g}") if isinstance(value, float) else value


def _verify(
    replay: Replay,
    asked: dict[str, tuple[_Request, T]],
    measure: Callable[[list[T]], Sequence[Any]],
    settle: Callable[[T, Any, float], Any],
) -> None:
    """Measure again those of `asked` that were chosen for checking, and note the verdicts."""
    assert replay.order
    if not (keys := [key for key in asked if key in replay.order.chosen]):
        return
    replay.order.chosen.difference_update(keys)
    requests, items = [asked[key][0] for key in keys], [asked[key][1] for key in keys]
    models, verdicts = _models(requests), []
    with replay.paused(), _uncached(models):
        _fetch(replay, requests)
        # The narrowest precision among the models sets the tolerance.
        precision = min((model.dtype_name for model in models), key=_is_wide, default="")
        tolerance = TOLERANCE if _is_wide(precision) else FLOAT16_TOLERANCE
        where = f"{precision} on {models[0].device.type}" if models else "no model"
        values = _rounded(measure(items))
        for key, item, stored, value in zip(keys, items, replay.serve(keys), values, strict=True):
            gap = difference(stored, value)
            if differs := (gap == math.inf and replay.rows[key].check == "exact"):
                gap = difference(stored, _rounded(settle(item, stored, tolerance)))
            verdicts.append(Verdict(key, value, gap, tolerance, differs, where))
    replay.order.note(verified=verdicts)


def _is_wide(precision: str) -> bool:
    return precision != "float16"


def _written_again(
    measure: Callable[[list[T]], Sequence[Any]], item: T, stored: Any, margin: float
) -> Any:
    """The value of `item` measured again, with near-ties going the way of the stored text."""
    text = stored[0] if isinstance(stored, list) and stored else stored
    with ties.favouring(text, margin) if isinstance(text, str) else nullcontext():
        return measure([item])[0]


@contextmanager
def _uncached(models: Sequence[StoredModel]) -> Iterator[None]:
    before = [model.use_cache for model in models]
    try:
        for model in models:
            model.use_cache = False
        yield
    finally:
        for model, use_cache in zip(models, before, strict=True):
            model.use_cache = use_cache
