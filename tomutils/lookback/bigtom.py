"""BigToM (Gandhi, Fränken, Gerstenberg and Goodman, 2023): natural stories in two versions."""

import csv
import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import pandas as pd

from tomutils.engine import Scores
from tomutils.lookback.behaviour import score_questions
from tomutils.lookback.curves import FULL
from tomutils.lookback.spans import Askable, Marked, Part, flatten, framed
from tomutils.lookback.story_sets import bigtom_situation
from tomutils.lookback.subjects import Subject
from tomutils.lookback.sweeps import Sweep
from tomutils.storage.downloads import fetch

ARRIVED = 0.25  # the IIA from which the last token is taken to hold the answer pointer
INSTRUCTION = "Instruction: Follow what the character believes, and give the shortest answer."

# Our own stories in BigToM's form: (situation, last sentence, question, answer).
EXAMPLES = [
    (
        "Ida leaves a pot of hot soup on the stove. The flame goes out and the soup turns cold.",
        "Ida does not notice the flame going out.",
        "Does Ida believe the soup is hot or cold?",
        "hot",
    ),
    (
        "Olu parks his bicycle by the gate. A guard moves the bicycle into the shed.",
        "Olu watches the guard move it.",
        "Does Olu believe the bicycle is by the gate or in the shed?",
        "in the shed",
    ),
]


@dataclass(frozen=True)
class BigQuestion:
    """One version of a BigToM story, with the question about its character's belief."""

    situation: str
    percept: str  # the last sentence, which says whether the character saw the change
    question: str
    name: str
    options: tuple[str, ...]
    answer: str | None

    @property
    def parts(self) -> list[Part]:
        before, asked, after = re.split(
            rf"\b({re.escape(self.name)}\b\S*\s\S+)", self.question, maxsplit=1
        )
        story: list[Part] = [f"{self.situation} ", Marked("VIS", "", [self.percept])]
        return framed(story, [before, Marked("QCHAR", "", [asked]), after])

    @property
    def text(self) -> str:
        return flatten(self.parts)[0]

    def asked_of(self, name: str) -> "BigQuestion":
        """The same question about somebody who is not in the story. It has no right answer."""
        question = re.sub(rf"\b{re.escape(self.name)}\b", lambda _: name, self.question)
        return replace(self, question=question, name=name, answer=None)


@dataclass(frozen=True)
class BigStory:
    """A BigToM story in its true-belief and false-belief versions."""

    tb: BigQuestion  # true belief: the character sees the change
    fb: BigQuestion  # false belief: the character misses it


@dataclass(frozen=True)
class BigDraw:
    """Two stories whose characters and answers differ."""

    a: BigStory
    b: BigStory


def parse(rows: Sequence[Sequence[str]]) -> list[BigStory]:
    """The stories in the rows of bigtom.csv."""
    stories = []
    for row in rows:
        situation = bigtom_situation(row[0])
        true, false = (row[column].strip().rstrip(".").split() for column in (8, 11))
        shared = next(k for k, (a, b) in enumerate(zip(true, false, strict=False)) if a != b)
        options = " ".join(true[shared:]), " ".join(false[shared:])
        name = situation.split()[0].rstrip(",")
        versions = [
            BigQuestion(situation, percept.strip(), row[5].strip(), name, options, answer)
            for percept, answer in zip(row[1:3], options, strict=True)
        ]
        stories.append(BigStory(*versions))
    return stories


def read_bigtom() -> list[BigStory]:
    """All 200 stories. Raises `MissingDownloadError` without a connection or a mirror."""
    with fetch("bigtom").open(encoding="utf-8", newline="") as file:
        return parse(list(csv.reader(file, delimiter=";")))


@dataclass(frozen=True)
class BigToM:
    """The BigToM task. Pairs come from stories whose two versions the subject answers correctly."""

    stories: Sequence[BigStory] = field(repr=False)
    first_token: bool = False  # whether an answer counts as said once the top token begins it
    epochs = 2

    def prompted(self, subject: Subject) -> Subject:
        examples = [
            f"{flatten(framed([situation, ' ', percept], [question]))[0]} {answer}"
            for situation, percept, question, answer in EXAMPLES[: subject.shots]
        ]
        label = subject.label.replace(f", {subject.shots}-shot", f", {len(examples)}-shot")
        return replace(subject, label=label, preamble="\n\n".join([INSTRUCTION, *examples, ""]))

    def said(self, scores: Scores) -> str:
        """The likeliest whole answer. Few models repeat these phrases word for word."""
        if not self.first_token:
            return scores.best
        begun = [answer for answer in scores.logp if _begins(scores.top_token, answer)]
        return max(begun, key=scores.logp.__getitem__, default=scores.top_token)

    def corpus(self, n: int, seed: int) -> Sequence[Askable]:
        return [version for story in self.stories for version in (story.tb, story.fb)][:n]

    def accuracy(self, subject: Subject) -> pd.DataFrame:
        """For each story, whether the subject gets each version right, and both."""
        questions = self.corpus(2 * len(self.stories), 0)
        scores = score_questions(self.prompted(subject), questions)
        right = [self.said(s) == q.answer for s, q in zip(scores, questions, strict=True)]
        table = pd.DataFrame({"true belief": right[::2], "false belief": right[1::2]})
        return table.assign(both=table.all(axis=1))

    def draws(self, subject: Subject, stream: str, seed: int) -> Iterator[BigDraw]:
        """Draws of two stories. Each story is `a` once, so trials are about different stories.

        The first 80 solved stories are the test stories, and masks train on all the others.
        """
        both = BigToM(self.stories).accuracy(subject).both
        solved = [story for story, ok in zip(self.stories, both, strict=True) if ok]
        random.Random(seed).shuffle(solved)
        test = solved[:80]
        pool = test if stream == "test" else [s for s in self.stories if s not in test]
        for k, a in enumerate(pool):
            for b in pool[k + 1 :] + pool[:k]:
                if a.tb.name != b.tb.name and not set(a.tb.options) & set(b.tb.options):
                    yield BigDraw(a, b)
                    break


def _begins(token: str, answer: str) -> bool:
    return bool(start := token.strip().lower()) and answer.lower().startswith(start)


def before_the_pointer(sweep: Sweep, pointer: Sweep) -> Sweep:
    """The sweep with the `pointer`'s curve beside its own, judged only below where that rises.

    From there on, a patch that includes the last token copies the donor's pointer or its answer.
    """
    curve = pointer.curve()
    arrives = min(curve.layer[curve.iia >= ARRIVED], default=sweep.n_layers)
    sweep = sweep.joined(pointer, {FULL: "the answer pointer, for comparison"})
    caveat = "it may be copying the answer" * (not pointer.n)
    return replace(sweep.judged_at(range(arrives)), caveat=caveat)


def with_first_token(sweep: Sweep) -> Sweep:
    """The sweep with a series for the paper's measure: the top token begins the expected answer."""
    full = sweep.trials[sweep.trials.series == FULL]
    begins = list(map(_begins, full.top_token, full.expected))
    lenient = full.assign(series="full residual, first token only", hit=begins)
    return replace(sweep, trials=pd.concat([sweep.trials, lenient], ignore_index=True))
