"""MuMA-ToM (Shi et al., 2025): two people, one of whom helps or hinders the other."""

import json
import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tomutils.bip.benchmark import split_of
from tomutils.errors import TomutilsError
from tomutils.household.words import sentences
from tomutils.storage.downloads import fetch

LETTERS = "ABC"
Likelihood = Callable[[Sequence[tuple[str, str]]], Sequence[float]]  # of (prompt, act) pairs


@dataclass(frozen=True)
class Item:
    """A MuMA-ToM question, with its story and the letter of its right answer."""

    episode: int
    number: int
    type: str
    answer: str
    story: str
    question: str  # with its options, a line each

    @property
    def text(self) -> str:
        return f"{self.story}\n\n{self.question}"

    @property
    def asking(self) -> str:
        """The question's first line, without the options."""
        return self.question.strip().splitlines()[0]

    @property
    def options(self) -> list[str]:
        _, *lines = filter(str.strip, self.question.splitlines())
        if len(lines) != len(LETTERS):
            raise TomutilsError(f"Cannot read three options in {self.question!r}.")
        return [re.sub(r"^[ABC]\) *", "", line).strip(" .") for line in lines]

    def best_letters(self, scores: Sequence[float]) -> str:
        """The letters with the best score: the lowest if the question asks for the least likely."""
        best = min(scores) if "LEAST" in self.question else max(scores)
        return "".join(k for k, score in zip(LETTERS, scores, strict=True) if score == best)

    def hypotheses(self) -> list[tuple[str, str]]:
        """A (prompt, act to be explained) pair for each option.

        The prompt is the story without that act, followed by the option.
        """
        asking, options = self.asking, self.options
        condition = re.search(r"interaction, (?:if|assuming that) (.+), which", asking)
        premise = f"{condition[1]}. " if condition else ""
        if reply := _reply(self.story) if condition else None:
            rest = f"{self.story[: reply.start()]}[...]{self.story[reply.end() :]}"
            lead, act = "So the reply was:", reply[0]
        else:
            rest, act = _split_at_second_person(self.story, options[0].split()[0])
            lead = "So this happened:"
            # "...: she moved it to the desk to help him" would state the very act to be explained.
            options = [
                re.sub(r": (s?he) .* to (help|hinder)", r": \1 wants to \2", o) for o in options
            ]
        return [(f"{rest}\n\n{premise}{option}. {lead}", act) for option in options]


def _reply(story: str) -> re.Match[str] | None:
    """The story's first quotation that is not a question, or None."""
    quotes = re.finditer(r'["“][^"“”]+["”]', story)
    return next((quote for quote in quotes if "?" not in quote[0]), None)


def _split_at_second_person(story: str, name: str) -> tuple[str, str]:
    """The story before `name` acts, and the rest. Failing that, the rest is the last sentence."""
    parts = sentences(story)
    cut = next((i for i, s in enumerate(parts) if i and name in s), len(parts) - 1)
    return " ".join(parts[:cut]), " ".join(parts[cut:])


def load(episodes: int, seed: int) -> list[Item]:
    """The four questions of each of `episodes` random episodes, a third of them of each type."""
    records, stories = (json.loads(fetch(n).read_bytes()) for n in ("muma_questions", "muma_texts"))
    order = random.Random(seed).sample(sorted(records), len(records))
    silent = [key for key in order if "belief_of_goal" in records[key]["labels"].values()]
    spoken = [key for key in order if key not in silent]
    n_silent = round(episodes / 3)
    items = []
    for key in spoken[: episodes - n_silent] + silent[:n_silent]:
        record, story = records[key], " ".join(stories[key].split())
        for n, question in record["questions"].items():
            answer = record["answers"][n].strip()[0]
            items.append(Item(int(key), int(n), record["labels"][n], answer, story, question))
    return items


def with_video(items: Sequence[Item]) -> list[Item]:
    """The items, with a model's description of the video in place of the true deeds.

    What was said stays, as do the first person's deeds in an episode without speech.
    """
    described, filmed = json.loads(fetch("muma_videos").read_bytes()), []
    for item in items:
        if reply := _reply(item.story):
            asker = re.search(r"helps? (\w+)|(?:hinder|prevent) (\w+)", item.question)
            kept = f"{asker[1] or asker[2] if asker else 'Someone'} asked. The reply: {reply[0]}"
        else:
            kept, _ = _split_at_second_person(item.story, item.options[0].split()[0])
        video = described.get(str(item.episode), {}).get("action", "")
        filmed.append(replace(item, story=f"{kept} {video}"))
    return filmed


def plan(items: Sequence[Item], likelihood: Likelihood) -> list[str]:
    """The letter of each item's option under which the act is likeliest (least, if so asked)."""
    logp = np.reshape(
        likelihood([pair for i in items for pair in i.hypotheses()]), (len(items), -1)
    )
    return [item.best_letters(row)[0] for item, row in zip(items, logp.tolist(), strict=True)]


def trials(label: str, items: Sequence[Item], letters: Sequence[str]) -> pd.DataFrame:
    """A row per item, with the credit that its answer in `letters` earns.

    Letters that tie share the credit. An unreadable answer, which is "", scores chance.
    """
    rows = [
        (label, i.number, i.episode, i.type, choice, (i.answer in tied) / len(tied), i.answer)
        for i, choice in zip(items, letters, strict=True)
        for tied in [choice or LETTERS]
    ]
    columns = ["policy", "question", "episode", "type", "choice", "correct", "answer"]
    table = pd.DataFrame(rows, columns=columns)
    return table.assign(unreadable=table.choice == "", split=table.episode.map(split_of))
