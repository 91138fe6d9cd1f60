"""What is timed: a grid of single-token patches on pairs of prompts."""

from dataclasses import dataclass, replace
from itertools import islice, product
from typing import NamedTuple

from benchmarks.floors import Pass, n_distinct
from tomutils.engine import LanguageModel, Prompt

PAIRS = {"last_token_sweep": 8, "last_token_sweep_few_shot": 4, "mediation_map": 1}
PAIRS |= {"head_sweep": 1}


class Cell(NamedTuple):
    layer: int
    position: int
    head: int | None = None  # whose output is patched, in place of the block's


@dataclass(frozen=True)
class Workload:
    """Every tool returns next-token logits shaped (cell, pair, vocabulary)."""

    originals: list[Prompt]  # all of one length, so no peer pays for padding
    donors: list[Prompt]
    cells: list[Cell]

    @property
    def by_head(self) -> bool:
        return self.cells[0].head is not None


def workload(name: str, model: LanguageModel) -> Workload:
    """The prompts of notebook 01: an instruction, six examples if few-shot, and the story."""
    from tomutils.lookback import CausalToM, rev  # benchmarks.gpu runs without the papers
    from tomutils.lookback.subjects import Subject, preamble

    subject = Subject(model, "", preamble(6 if name.endswith("few_shot") else 0))
    draws = list(islice(CausalToM().draws(subject, "benchmark", 0), PAIRS[name]))
    layers = range(model.n_layers)
    if name == "mediation_map":
        # The first character differs, which leaves the engine the least to share.
        asked = [d.story.ask(0, 0) for d in draws]
        renamed = [
            replace(
                q, story=replace(d.story, characters=(d.other.characters[0], d.story.characters[1]))
            )
            for q, d in zip(asked, draws, strict=True)
        ]
        originals, donors = (list(map(subject.encode, side)) for side in (renamed, asked))
        positions = range(originals[0].tokens("STORY")[0], len(originals[0].prompt.ids))
        cells = [Cell(layer, at) for layer in layers[2::5] for at in positions]
    else:
        originals = [subject.encode(d.story.ask(d.i, d.i)) for d in draws]
        donors = [subject.encode(rev(d)) for d in draws]
        heads = range(model.config.num_attention_heads) if name == "head_sweep" else [None]
        cells = list(map(Cell._make, product(layers, [originals[0].prompt.last], heads)))
    return Workload([e.prompt for e in originals], [e.prompt for e in donors], cells)


def floor(model: LanguageModel, work: Workload) -> list[Pass]:
    """Each prompt as far as it is read, and what follows a patch in the layers above it."""
    top, last = model.n_layers - 1, len(work.originals[0].ids) - 1
    changing = [
        cell
        for own, donor in zip(work.originals, work.donors, strict=True)
        for cell in work.cells
        if own.ids[: cell.position + 1] != donor.ids[: cell.position + 1]
    ]
    tokens = []
    for layer in range(top):  # the top layer needs little but the last token
        donors = work.donors * any(cell.layer >= layer for cell in work.cells)
        unpatched = n_distinct([p.ids[:-1] for p in work.originals] + [p.ids for p in donors])
        tokens.append(unpatched + sum(last + 1 - c.position for c in changing if c.layer < layer))
    return [Pass([*tokens, len(changing)], len(changing))]
