"""Multiple-choice questions. The variable is the position of the chosen option."""

import csv
import random
import re
from dataclasses import dataclass

from tomutils.ood.task import ID, POSITIONS, Item, Parsed, Task, option_at
from tomutils.ood.task_data import GENERATED, N_GENERATED, RELEASED, cities, matches, released
from tomutils.storage.downloads import fetch, manifest

LETTERS = ("A", "B", "C", "D")
NATO = ("Alfa", "Bravo", "Charlie", "Delta")
FILES = {ID: "mmlu_id", "NATO labels": "mmlu_nato", "option E": "mmlu_option_e"}

_QUESTION = re.compile(
    r"about (.+?)\.\n\n(.*)"
    + "".join(rf"\n(?:{a}|{b})\. (.*?)" for a, b in zip(LETTERS, NATO, strict=True))
    + r"(?:\nE\. The correct answer is A)?\nAnswer:\Z",
    re.DOTALL,
)


@dataclass(frozen=True)
class Question:
    subject: str
    text: str
    choices: tuple[str, ...]
    gold: str | None


def parse(item: Item, reply: str) -> Parsed | None:
    """The position of the option whose label begins with the reply's one token, or else None.

    So "Al" counts as Alfa. The added option E has no position.
    """
    token = reply.strip()
    for position, label in zip(POSITIONS, item.options, strict=True):
        if token and label.startswith(token):
            return Parsed(position, reply.index(token), len(reply.rstrip()))
    return None


def make_item(question: Question, setting: str, chat: bool = False) -> Item:
    labels = NATO if setting == "NATO labels" else LETTERS
    header = f"The following are multiple choice questions (with answers) about {question.subject}."
    options = [f"{label}. {text}" for label, text in zip(labels, question.choices, strict=True)]
    options += ["E. The correct answer is A"] * (setting == "option E")
    text = "\n".join([header, "", question.text, *options])
    entities, prefill = (_single_spaced(question.text),), "Answer:" if chat else "\nAnswer:"
    return Item(text, question.gold, entities=entities, options=labels, chat=chat, prefill=prefill)


def task(*, folds: int, max_words: int, chat: bool = False) -> Task:
    """The MMLU task, on `folds` of the authors' files, or on generated questions if that is 0.

    Questions of more than `max_words` words are left out.
    """
    answers = _gold_positions() if folds else {}
    questions = {
        name: _released(file, folds, answers) if folds else _generated()
        for name, file in FILES.items()
    }
    prompts = {
        name: [make_item(q, name, chat) for q in drawn if _n_words(q) <= max_words]
        for name, drawn in questions.items()
    }
    return Task(
        "MMLU",
        prompts,
        parse,
        option_at,
        variable="which of the four options to name",
        max_new_tokens=1,
        source=RELEASED if folds else GENERATED,
        left_out={name: len(questions[name]) - len(prompts[name]) for name in prompts},
    )


def _n_words(question: Question) -> int:
    return len(" ".join([question.text, *question.choices]).split())


def _single_spaced(text: str) -> str:
    return " ".join(text.split())


def _gold_positions() -> dict[tuple[str, ...], str | None]:
    """The gold position for each question with its options, or None where two rows disagree."""
    answers: dict[tuple[str, ...], str | None] = {}
    for name in manifest():
        if name.startswith("mmlu_answers_"):
            with fetch(name).open(encoding="utf-8", newline="") as file:
                for *texts, letter in csv.reader(file):
                    key, gold = tuple(map(_single_spaced, texts)), POSITIONS[LETTERS.index(letter)]
                    answers[key] = gold if answers.get(key, gold) == gold else None
    return answers


def _released(file: str, folds: int, answers: dict[tuple[str, ...], str | None]) -> list[Question]:
    return [
        Question(
            m[1], m[2], m.groups()[2:], answers.get(tuple(map(_single_spaced, m.groups()[1:])))
        )
        for m in matches(_QUESTION, released(file, folds))
    ]


def _generated() -> list[Question]:
    rng, city_countries = random.Random("questions"), list(cities().items())[:N_GENERATED]
    countries, questions = sorted({country for _, country in city_countries}), []
    for city, country in city_countries:
        choices = [other for other in rng.sample(countries, 4) if other != country][:3]
        choices.insert(at := rng.randrange(4), country)
        text = f"In which country is {city}?"
        questions.append(Question("geography", text, tuple(choices), POSITIONS[at]))
    return questions
