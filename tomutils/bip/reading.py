"""A language model reads a story in ordinary English twice, and the two readings must agree."""

import json
import os
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd
from pydantic import ValidationError

from tomutils.bip.benchmark import HELD_OUT
from tomutils.bip.episode import Episode, differences
from tomutils.bip.parser import checked_text
from tomutils.engine import LanguageModel, load_model
from tomutils.errors import TomutilsError
from tomutils.household.apartment import Question
from tomutils.models.backends import Backend, LocalBackend, Request, replies_to
from tomutils.storage.files import DATA

Reader = Backend | LanguageModel | str | os.PathLike

PROMPTS = tomllib.loads((DATA / "bip_reading.toml").read_text(encoding="utf-8"))
_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_SCHEMA = json.dumps(Episode.model_json_schema() | {"x-guidance": _SPACING})
GRAMMAR = f"start: %json {_SCHEMA}"


@dataclass(frozen=True)
class Reading:
    """What a model wrote for one story, under each of the two prompts."""

    replies: tuple[str, ...]

    def __str__(self) -> str:
        return "\n".join(f"Reading {n}: {reply}" for n, reply in enumerate(self.replies, 1))

    @cached_property
    def episode(self) -> Episode:
        """The episode on which the replies agree. If there is none, an error says why."""
        first, second = map(_episode_in, self.replies)
        if parts := differences(first.checked(), second.checked()):
            raise TomutilsError(
                f"Two readings of the story differ in {' and in '.join(parts)}. Reword that, or "
                "use a larger reader."
            )
        return first

    @property
    def question(self) -> Question:
        return self.episode.checked()


def _episode_in(reply: str) -> Episode:
    try:
        return Episode.model_validate_json(reply[reply.find("{") : reply.rfind("}") + 1])
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"]))
        raise TomutilsError(
            f"The reader wrote no whole episode. {where}{': ' * bool(where)}{fault['msg']}."
        ) from None


def read(texts: Sequence[str], model: Reader) -> list[Reading]:
    """What `model` understands of each text. It is a model, its name, or an `Endpoint`."""
    if isinstance(texts, str):
        raise TomutilsError("Give a list of texts, even if there is only one.")
    stories = [" ".join(checked_text(text).split()) for text in texts]
    if not all(stories):
        raise TomutilsError("There is no question to read in an empty text.")
    model = load_model(model) if isinstance(model, str | os.PathLike) else model
    backend = LocalBackend(model) if isinstance(model, LanguageModel) else model
    replies = []
    for name, prompt in PROMPTS.items():
        requests = [_request(story, **prompt) for story in stories]
        for request in requests:
            backend.check_room(request, 0)
        replies.append([r.text.strip() for r in replies_to(backend, requests, f"Reading, {name}")])
    return list(map(Reading, zip(*replies, strict=True)))


def _request(story: str, task: str, examples: list[list[str]]) -> Request:
    """The request for one reading. A local model is held to the schema, and a server asked."""
    (first, episode), *others = examples
    earlier = ((f"{task}\n{first}", episode), *((text, reply) for text, reply in others))
    most_tokens = 150 + len(story) // 2
    return Request(0, story, "", (), most_tokens, grammar=GRAMMAR, in_chat=True, earlier=earlier)


def stories(n: int, split: str = HELD_OUT) -> pd.DataFrame:
    """Our first `n` model-written stories: each `text`, and its `facts` or what is `unreadable`."""
    table = pd.read_json(DATA / "bip_stories.jsonl", lines=True, dtype=False)
    return table[table.split == split].head(n).reset_index(drop=True)
