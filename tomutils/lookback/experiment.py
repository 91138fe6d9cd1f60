"""An interchange intervention, stated as a pair of inputs and a guess at where variables live."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tomutils.engine import Run, Scores, Subspace, encode
from tomutils.errors import TomutilsError
from tomutils.lessons import generated
from tomutils.lookback.spans import AlignmentError, Encoded, align
from tomutils.lookback.stories import UNKNOWN, Question
from tomutils.lookback.subjects import Subject
from tomutils.lookback.tasks import CausalToM, Task

Site = tuple[int, str]  # a layer and a token group


@dataclass(frozen=True, eq=False)
class Pair:
    """Two prompts for one subject, and the answer that the hypothesis predicts after the patch."""

    original: Encoded
    counterfactual: Encoded
    expected: str
    aligned: dict[str, tuple[list[int], list[int]]]  # group: (positions, donor positions)
    control: "Pair | None" = None  # with a donor that should not lead to `expected`

    @property
    def options(self) -> list[str]:
        both = (*self.original.question.options, *self.counterfactual.question.options)
        return list(dict.fromkeys([*both, self.expected]))

    @property
    def patched(self) -> tuple[list[int], list[int]]:
        """The patched positions of all groups: in the original, and in the donor."""
        targets, sources = (
            [at for both in self.aligned.values() for at in both[k]] for k in (0, 1)
        )
        return targets, sources


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """An interchange intervention: two prompts, the tokens to patch, and what they should hold.

    `patch`, `frozen` and `frozen_below` map token groups to the variables said to live there.
    The tokens define the intervention on the network, and the variables the same intervention
    on the causal model, which gives the expected answer unless `expected` is set. A prompt is a
    `Question`, or a `TextStory` with choices, whose groups are STORY, QUES and LAST.
    """

    original: Callable[[Any], Any]  # from one of the task's draws to a question
    counterfactual: Callable[[Any], Any]
    patch: Mapping[str, str]
    control: Callable[[Any], Any] | None = None  # a donor in which the variables are unchanged
    cumulative: bool = False  # patch every layer up to L, not L alone
    frozen: Mapping[str, str] = field(default_factory=dict)  # at every layer
    frozen_below: Mapping[str, str] = field(default_factory=dict)  # up to L
    whole: Sequence[str] = ()  # patched groups that never get a subspace
    from_end: bool = False  # match spans of unequal length from their ends, not drop the pair
    penalty: float | None = None  # the L1 weight when learning a mask; the paper's if None
    expected: Callable[[Any], str] | None = None
    task: Task = field(default_factory=CausalToM)
    # The causal model and the patches. A study puts its notebook's in place of the generated ones.
    lesson: Any = field(default_factory=lambda: generated("lookback"), compare=False, repr=False)

    def predict(self, draw: Any) -> str:
        """The answer that the hypothesis predicts for `draw` after the patch."""
        if self.expected is not None:
            return self.expected(draw)
        held = [*self.frozen.values(), *self.frozen_below.values()]
        original, counterfactual = self.original(draw), self.counterfactual(draw)
        if not (isinstance(original, Question) and isinstance(counterfactual, Question)):
            raise TomutilsError("The causal model reads no free text, so give `expected`.")
        return self.lesson.interchange(original, counterfactual, self.patch.values(), held)

    def pair(self, subject: Subject, draw: Any) -> Pair:
        """The pair of prompts for `draw`, encoded for the subject.

        Raises `AlignmentError` if the patched tokens of the two prompts cannot be matched.
        """
        subject = self.task.prompted(subject)
        original = subject.encode(self.original(draw))

        def with_donor(question: Any, control: Pair | None = None) -> Pair:
            donor = subject.encode(question)
            aligned = {g: align(original, donor, g, from_end=self.from_end) for g in self.patch}
            return Pair(original, donor, self.predict(draw), aligned, control)

        control = None
        with suppress(AlignmentError):  # a pair is still useful without its control
            control = with_donor(self.control(draw)) if self.control else None
        return with_donor(self.counterfactual(draw), control)

    def patched_layers(self, layer: int) -> range:
        return range(0 if self.cumulative else layer, layer + 1)

    def sites(self, layer: int) -> list[Site]:
        """The sites at which the experiment at `layer` has a subspace to learn."""
        groups = [group for group in self.patch if group not in self.whole]
        if not groups:
            raise TomutilsError("This experiment patches no token group that can have a subspace.")
        return [(at, group) for at in self.patched_layers(layer) for group in groups]

    def run(
        self,
        pair: Pair,
        layer: int,
        n_layers: int,
        subspaces: Mapping[Site, Subspace] | None = None,
    ) -> Run:
        """The pair's original prompt patched at `layer`, within `subspaces` if they are given."""
        return self.lesson.patched_run(self, pair, layer, n_layers, subspaces)


MakeRun = Callable[[Pair, int], Run | None]  # from a pair and a layer; None skips that layer
Series = Mapping[str, MakeRun]  # by the name of the curve

TEXTS = ["original_text", "counterfactual_text"]
TRIAL_COLUMNS = [
    "series", "pair", "layer", "original", "counterfactual", "expected", "said", "top_token",
    "expected_logp", "hit", *TEXTS, "expected_place", "said_place",
]  # fmt: skip


def described(subject: Subject, task: Task, pair: Pair, scores: Scores) -> dict[str, Any]:
    """A trial's columns: the pair's texts and answers, and what the patched model `said`."""
    said = _option_begun_by(task.said(scores), subject, pair)
    return {
        "original": pair.original.question.answer,
        "counterfactual": pair.counterfactual.question.answer,
        "expected": pair.expected,
        "said": said,
        "top_token": scores.top_token,
        "expected_logp": scores.logp[pair.expected],
        "original_text": pair.original.text,
        "counterfactual_text": pair.counterfactual.text,
        "expected_place": _place_of(pair.expected, pair),
        "said_place": _place_of(said, pair),
    }


def _option_begun_by(said: str, subject: Subject, pair: Pair) -> str:
    """The only option whose first token is `said`, or `said` itself if there is no such option.

    A patch decides the next token only. Requiring the rest of "lemon|ade" would penalise a
    tokenizer for splitting the word.
    """
    prompt, options = pair.original.prompt, pair.options
    if not said or said in options:
        return said
    longer = [option for option in options if option.lower().startswith(said)]
    if len(longer) != 1:
        return said
    pieces = encode(subject.model, f"{prompt.text} {longer[0]}").pieces
    return longer[0] if pieces[len(prompt.ids)].strip().lower() == said else said


def _place_of(answer: str, pair: Pair) -> str | None:
    """The answer's place, such as "option 2", in the original or else the donor, or None."""
    for side in (pair.original, pair.counterfactual):
        if answer in side.question.options:
            return (
                answer if answer == UNKNOWN else f"option {side.question.options.index(answer) + 1}"
            )
    return None
