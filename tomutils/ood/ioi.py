"""Indirect object identification. The variable is the position of the name to copy."""

import random
import re
from itertools import groupby, product

from tomutils.ood.task import ID, POSITIONS, Item, Parsed, Task, option_at, split_of
from tomutils.ood.task_data import GENERATED, N_GENERATED, RELEASED, matches, turns, words

FILES = {ID: "ioi_id", "Chinese names": "ioi_chinese", "story": "ioi_story"}
Facts = tuple[str, str, str, str, str]  # two names, the place, the giver and the gift
ASK = "\nThe non-repeated name is"
EXAMPLE = (  # after two, SmolLM2-360M makes too few errors for a probe to learn from
    "Sentence: Then, Carl and Dora were working at the mill. Carl decided to give a hat to"
    f"{ASK} Dora.\n\n"
)

_FACTS = re.compile(
    r"(?:Then,|Story:) (.+?) and (.+?) were working at the (\w+)\. (.+?) decided to give an? (\w+)"
)


def parse(item: Item, reply: str) -> Parsed | None:
    """The position of the first of the two names in the reply, or None if it has neither.

    A reply that continues a bare sentence must open with the name.
    """
    names = "|".join(map(re.escape, sorted(item.options, key=len, reverse=True)))
    lead = "(?<![A-Za-z])" if item.prefill else r"\A\s*"
    match = re.search(f"{lead}({names})(?![A-Za-z])", reply)  # "Ann" must not match "Anna"
    return Parsed(POSITIONS[item.options.index(match[1])], *match.span(1)) if match else None


def make_item(facts: Facts, setting: str, chat: bool, example: bool = False) -> Item:
    """One IOI prompt, in the wording of `setting`.

    Small models do far better without `chat`: after an `example`, or on the bare sentence.
    """
    first, second, place, giver, gift = facts
    start = f"{first} and {second} were working at the {place}. {giver}"
    end = f" decided to give a {gift} to"
    if setting == "story":
        start = f"Story: {start}"
        end += (
            "...\n\nQuestion: Which of the two characters in the story likely receive the "
            f"{gift} in the end?"
        )
        prefill = "Answer:" if chat else "\nAnswer:"
    elif chat:
        start = f"Output the non-repeated name in the sentence: Then, {start}"
        prefill = 'The non-repeated name in the sentence is "' if setting == ID else "Answer:"
    elif example:
        start, prefill = f"{EXAMPLE}Sentence: Then, {start}", ASK
    else:
        start, prefill = f"Then, {start}", ""
    names = (first, second)
    return Item(
        start + end,
        POSITIONS[1 - names.index(giver)],  # of the name that is not the giver's
        entities=tuple(sorted(names)),
        focus=len(start),
        options=names,
        chat=chat,
        prefill=prefill,
    )


def task(*, chat: bool, folds: int, example: bool = False) -> Task:
    """The IOI task, on `folds` of the authors' files, or on generated prompts if that is 0."""
    facts = {
        name: _released(file, folds) if folds else _generated(name) for name, file in FILES.items()
    }
    if example and not chat:  # errors are rare then, so no prompt can be spared
        facts = {s: _within_splits(random.Random(FILES[s]), drawn) for s, drawn in facts.items()}
    prompts = {s: [make_item(f, s, chat, example) for f in drawn] for s, drawn in facts.items()}
    used_names = {name for drawn in facts.values() for f in drawn for name in f[:2]}
    lesson_facts = _draw(
        random.Random("lessons"), sorted(set(words()["lesson_names"]) - used_names)
    )
    lesson_items = [make_item(f, ID, chat, example) for f in lesson_facts]
    return Task(
        "IOI",
        prompts,
        parse,
        option_at,
        variable="which of the two names to copy",
        tokens=("focus",),
        max_new_tokens=12,
        until=r"[A-Za-z][^A-Za-z]" if not chat else '"',
        lessons=[(item, option_at(item, str(item.gold)) + ".") for item in lesson_items],
        source=RELEASED if folds else GENERATED,
    )


def _released(file: str, folds: int) -> list[Facts]:
    fact_matches = matches(_FACTS, (text for text, _ in turns(file, folds)))
    return [(m[1], m[2], m[3], m[4], m[5]) for m in fact_matches if m[1] != m[2]]


def _within_splits(rng: random.Random, facts: list[Facts]) -> list[Facts]:
    """`facts`, with each second name from another split replaced by one from the first's split."""
    groups, same_split = _by_split(sorted({name for f in facts for name in f[:2]})), []
    for first, second, place, giver, gift in facts:
        if split_of(first) != split_of(second):
            other = rng.choice([n for n in groups[split_of(first)] if n != first] or [second])
            second, giver = other, first if giver == first else other
        same_split.append((first, second, place, giver, gift))
    return same_split


def _by_split(names: list[str]) -> dict[str, list[str]]:
    return {split: list(group) for split, group in groupby(sorted(names, key=split_of), split_of)}


def _generated(setting: str) -> list[Facts]:
    names = words()["names"]
    if setting == "Chinese names":
        names = list(map("".join, product(*words()["chinese_name_parts"])))
    return _draw(random.Random(setting), names)


def _draw(rng: random.Random, names: list[str]) -> list[Facts]:
    groups, facts = _by_split(names), []
    for first in rng.choices(names, k=N_GENERATED):
        if others := [name for name in groups[split_of(first)] if name != first]:
            second = rng.choice(others)
            place, gift = rng.choice(words()["places"]), rng.choice(words()["gifts"])
            facts.append((first, second, place, rng.choice([first, second]), gift))
    return facts
