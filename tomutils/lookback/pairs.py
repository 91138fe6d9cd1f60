"""Choose the pairs that a model solves, and account for the rest."""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import islice

from tomutils.engine import Prompt, score
from tomutils.lookback.experiment import Experiment, Pair
from tomutils.lookback.spans import AlignmentError
from tomutils.lookback.subjects import Subject

ROUND = 16  # pairs screened at a time
DRAWS_PER_PAIR = 4  # the search gives up after this many draws for each pair wanted


@dataclass
class Selection:
    """The pairs kept for an experiment, and how many draws were dropped for each reason."""

    pairs: list[Pair] = field(default_factory=list)
    unsolved: int = 0
    unused: int = 0  # solved, but set aside
    unaligned: list[str] = field(default_factory=list)  # the reason for each

    @property
    def drawn(self) -> int:
        return len(self.pairs) + self.unsolved + self.unused + len(self.unaligned)

    @property
    def solved_share(self) -> float:
        """The share of the aligned pairs that were solved."""
        return 1 - self.unsolved / max(self.drawn - len(self.unaligned), 1)

    def __str__(self) -> str:
        if not self.drawn:
            return "too few solved stories to draw a pair"
        text = f"{len(self.pairs)} pairs kept of {self.drawn} drawn"
        if self.unsolved:
            text += f"; {self.unsolved} not solved"
        if self.unused:
            text += f"; {self.unused} solved, too small a share to use"
        if self.unaligned:
            text += f"; {len(self.unaligned)} not aligned ({self.unaligned[0].rstrip('.')})"
        return text


def prompts_of(pair: Pair) -> tuple[Prompt, Prompt]:
    return pair.original.prompt, pair.counterfactual.prompt


def select_pairs(
    subject: Subject,
    experiment: Experiment,
    n: int,
    seed: int,
    stream: str = "test",
    excluding: Collection[Pair] = (),
) -> Selection:
    """The first `n` pairs whose two prompts the subject answers correctly without any patch.

    The search also stops if the first round has aligned pairs and none of them is solved.
    """
    selection, taken = Selection(), set(map(prompts_of, excluding))
    draws = islice(experiment.task.draws(subject, stream, seed), max(DRAWS_PER_PAIR * n, ROUND))
    while len(selection.pairs) < n and (batch := list(islice(draws, ROUND))):
        candidates: list[Pair | str] = []
        for draw in batch:
            try:
                pair = experiment.pair(subject, draw)
            except AlignmentError as error:
                candidates.append(str(error))
                continue
            if prompts_of(pair) not in taken:
                taken.add(prompts_of(pair))
                candidates.append(pair)
        solved = _solved(subject, experiment, [c for c in candidates if isinstance(c, Pair)])
        for candidate in candidates:
            if len(selection.pairs) == n:
                break
            if isinstance(candidate, str):
                selection.unaligned.append(candidate)
            elif candidate in solved:
                selection.pairs.append(candidate)
            else:
                selection.unsolved += 1
        if selection.unsolved >= ROUND and not selection.pairs:
            break
    return selection


def _solved(subject: Subject, experiment: Experiment, pairs: list[Pair]) -> list[Pair]:
    """The pairs whose two prompts the subject answers correctly."""
    for side in ("original", "counterfactual"):
        asked = [getattr(pair, side) for pair in pairs]
        prompts, options = [a.prompt for a in asked], [a.question.options for a in asked]
        scores = score(subject.model, prompts, options, label="Choosing pairs")
        pairs = [
            pair
            for pair, encoded, said in zip(
                pairs, asked, map(experiment.task.said, scores), strict=True
            )
            # A question with no right answer must not give the expected one before the patch.
            if (
                said != pair.expected
                if encoded.question.answer is None
                else said == encoded.question.answer
            )
        ]
    return pairs
