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
    sentence_lists = [tuple(sentences(checked_text(text))) for text in texts]
    if not all(sentence_lists):
        raise TomutilsError("There is no question to read in an empty text.")
    for text in texts:
        schema.rooms_grammar(text)  # so that a text of another world is refused before any reading
    backend = LocalBackend(model if isinstance(model, LanguageModel) else load_model(model))
    longest = Request(0, LESSONS["facts"] + 3 * max(texts, key=len, default=""))
    backend.check_room(longest, MOST_TOKENS)
    width, readings = backend.side_by_side(longest), []
    with progress("Reading", len(texts)) as bar:
        for first in range(0, len(texts), width):
            readings += _read_together(batch := sentence_lists[first : first + width], backend)
            bar.update(len(batch))
    return readings


def _read_together(sentence_lists: list[tuple[str, ...]], backend: LocalBackend) -> list[Reading]:
    def ask(lead: str, prompts: dict[int, tuple[str, str]]) -> list[str]:
        requests = [
            Request(i, text, lead, (), MOST_TOKENS, r"\n", grammar=grammar)
            for i, (text, grammar) in prompts.items()
        ]
        return [reply.text.strip() for reply in backend.ask(requests)]

    def next_sentence(i: int) -> tuple[str, str]:
        read_so_far = "".join(
            f"{s}\nFacts: {r}\n" for s, r in zip(sentence_lists[i], replies[i], strict=False)
        )
        sentence = sentence_lists[i][len(replies[i])]
        text = f"{LESSONS['facts']}\nRooms: {rooms[i]}\n{read_so_far}{sentence}"
        return text, schema.facts_grammar(sentence, texts[i], rooms[i])

    def goes_on(i: int) -> bool:
        is_usable = rooms[i].endswith(".") and not any(map(schema.fault_of, replies[i]))
        return is_usable and len(replies[i]) < len(sentence_lists[i])

    texts, replies = list(map(" ".join, sentence_lists)), [list[str]() for _ in sentence_lists]
    stories = [(f"{LESSONS['rooms']}\nStory: {text}", schema.rooms_grammar(text)) for text in texts]
    rooms = ask("Rooms:", dict(enumerate(stories)))
    backend.forget()
    while prompts := {i: next_sentence(i) for i in range(len(sentence_lists)) if goes_on(i)}:
        for i, reply in zip(prompts, ask("Facts:", prompts), strict=True):
            replies[i].append(reply)
    backend.forget()
    return list(map(Reading, sentence_lists, rooms, map(tuple, replies)))
