"""A language model reads ordinary English: first the rooms, and then each sentence's facts."""

import os
from collections.abc import Sequence

from tomutils.bip import schema
from tomutils.bip.parser import checked_text
from tomutils.bip.schema import LESSONS, Reading
from tomutils.engine import LanguageModel, load_model
from tomutils.errors import TomutilsError
from tomutils.household.words import sentences
from tomutils.models.backends import LocalBackend, Request
from tomutils.progress import progress

MOST_TOKENS = 160  # for the rooms, and for one sentence's facts


def read(texts: Sequence[str], model: LanguageModel | str | os.PathLike) -> list[Reading]:
    """What `model` understands of each text. The texts are read side by side."""
    if isinstance(texts, str):
        raise TomutilsError("Give a list of texts, even if there is only one.")
    split = [tuple(sentences(checked_text(text))) for text in texts]
    if not all(split):
        raise TomutilsError("There is no question to read in an empty text.")
    for text in texts:
        schema.rooms_grammar(text)  # so that a text of another world is refused before any reading
    backend = LocalBackend(model if isinstance(model, LanguageModel) else load_model(model))
    longest = Request(0, LESSONS["facts"] + 3 * max(texts, key=len, default=""))
    backend.check_room(longest, MOST_TOKENS)
    width, readings = backend.side_by_side(longest), []
    with progress("Reading", len(texts)) as bar:
        for first in range(0, len(texts), width):
            readings += _read_together(batch := split[first : first + width], backend)
            bar.update(len(batch))
    return readings


def _read_together(split: list[tuple[str, ...]], backend: LocalBackend) -> list[Reading]:
    def answered(lead: str, asked: dict[int, tuple[str, str]]) -> list[str]:
        requests = [
            Request(i, text, lead, (), MOST_TOKENS, r"\n", grammar=grammar)
            for i, (text, grammar) in asked.items()
        ]
        return [reply.text.strip() for reply in backend.ask(requests)]

    def next_sentence(i: int) -> tuple[str, str]:
        done = "".join(f"{s}\nFacts: {r}\n" for s, r in zip(split[i], replies[i], strict=False))
        sentence = split[i][len(replies[i])]
        text = f"{LESSONS['facts']}\nRooms: {rooms[i]}\n{done}{sentence}"
        return text, schema.facts_grammar(sentence, texts[i], rooms[i])

    def goes_on(i: int) -> bool:
        is_usable = rooms[i].endswith(".") and not any(map(schema.fault_of, replies[i]))
        return is_usable and len(replies[i]) < len(split[i])

    texts, replies = list(map(" ".join, split)), [list[str]() for _ in split]
    stories = [(f"{LESSONS['rooms']}\nStory: {text}", schema.rooms_grammar(text)) for text in texts]
    rooms = answered("Rooms:", dict(enumerate(stories)))
    backend.forget()
    while asked := {i: next_sentence(i) for i in range(len(split)) if goes_on(i)}:
        for i, reply in zip(asked, answered("Facts:", asked), strict=True):
            replies[i].append(reply)
    backend.forget()
    return list(map(Reading, split, rooms, map(tuple, replies)))
