"""Checks of a reading against the words of its text. They need no model, and can only refuse."""

import re
import tomllib
from collections.abc import Iterator, Sequence

from tomutils.bip.furniture import furniture_in, is_furniture, kind_of, place, words_of
from tomutils.household.words import NUMBERS, ORDINALS, singular
from tomutils.storage.files import DATA

Call = tuple[str, list[str]]  # such as ("is_in", ["tape", "locker"])
MARK, DENIAL = re.compile(r"(?i)(?<![^\s(])[ab]\)"), re.compile(r"\b(?:not|no)\b|n['\u2019]t\b")
_WORDS = {
    name: re.compile(rf"(?i)\b(?:{'|'.join(listed.split())})\b")
    for name, listed in tomllib.loads((DATA / "bip_doubts.toml").read_text("utf-8")).items()
}
_ACTIONS = ("walks", "opens", "closes")


def item_of(name: str) -> str:
    return " ".join(_WORDS["measures"].sub("", name).split()) or name


def doubts(sentences: Sequence[str], facts: Sequence[list[Call]]) -> dict[str, str]:
    """Each sentence whose facts may not be what it says, and why."""
    wanted = {_key(names[0]) for calls in facts for kind, names in calls if "option" in kind}
    found, last = {}, ""  # `last` is the place that "it" may mean
    for sentence, calls in zip(sentences, facts, strict=False):
        if sentence.endswith("?") or any(kind.startswith(("option", "if")) for kind, _ in calls):
            causes = [*_of_question(sentence, calls)]
        else:
            causes = [*_of_items(sentence, calls, wanted), *_of_actions(sentence, calls, last)]
            if word := _WORDS["beyond"].search(sentence) or DENIAL.search(sentence):
                causes.insert(0, f'the planner has no place for what "{word[0]}" adds')
        if causes:
            found[sentence] = causes[0]
        last = [last, *(names[0] for kind, names in calls if kind in _ACTIONS)][-1]
    return found


def _of_question(sentence: str, calls: list[Call]) -> Iterator[str]:
    lead, *marked = MARK.split(sentence)
    kinds = [kind for kind, _ in calls]
    options = [kind for kind in kinds if kind.startswith("option")]
    if DENIAL.search(lead) and (marked or not options) and "if_not_in" not in kinds:
        yield "the reader passed over what it denies"
    for said, kind in zip(marked, options, strict=False):
        if kind != "option_wants" and bool(DENIAL.search(said)) != (kind == "option_not_in"):
            yield 'one option should say "not", and the reader may have taken it for the other'


def _of_items(sentence: str, calls: list[Call], wanted: set[frozenset[str]]) -> Iterator[str]:
    """Only the options' items can change the answer."""
    placed = {_key(names[0]) for kind, names in calls if kind == "is_in"}
    words = words_of(sentence)
    for item in sorted(wanted, key=sorted):
        if item in placed and not item & words:
            yield "the reader found an item that it does not name"
        elif item <= words and furniture_in(sentence) and not any(item <= own for own in placed):
            yield "the reader passed over an item in it"


def _of_actions(sentence: str, calls: list[Call], last: str) -> Iterator[str]:
    visited = [names[0] for kind, names in calls if kind in _ACTIONS and is_furniture(names[0])]
    named = {singular(noun) for noun in furniture_in(sentence) if " " not in noun}
    numbers = words_of(sentence) & {*ORDINALS, *NUMBERS}
    for name in visited:
        is_counted = numbers and name.split()[0] in ORDINALS
        if named and kind_of(name) not in named and name != last and not is_counted:
            yield f"it does not name the {name}"
    if _WORDS["opening"].search(sentence) and not {"opens", "closes"} & {k for k, _ in calls}:
        yield "the reader passed over what is opened"
    if visited and not _WORDS["describing"].search(sentence):
        used = {kind_of(name) for _, names in calls for name in names}
        for noun in sorted(named - used):
            if place(noun, "").is_container:
                yield f"the reader passed over the {noun}"


def _key(item: str) -> frozenset[str]:
    return frozenset(map(singular, item_of(item).split()))
