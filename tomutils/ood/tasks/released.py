"""The authors' prompts, without Llama 3's chat markers and without its right/wrong labels."""

import json
import re
from collections.abc import Iterable

from tomutils.errors import TomutilsError
from tomutils.storage.downloads import fetch

RELEASED = "the authors' prompts"
GENERATED = "generated prompts (stand-in)"
N_GENERATED = 4096  # as many as one released file holds

_CHAT = re.compile(
    r"<\|start_header_id\|>user<\|end_header_id\|>\n\n(.*)"
    r"<\|eot_id\|><\|start_header_id\|>assistant<\|end_header_id\|>\n\n(.*)",
    re.DOTALL,
)


def released(name: str, folds: int) -> list[str]:
    """The distinct prompts of the first `folds` files, in an order that hides their labels."""
    files = [json.loads(fetch(f"{name}_{fold}").read_bytes()) for fold in range(folds)]
    groups = [group for file in files for split in file.values() for group in split.values()]
    return sorted({prompt for group in groups for prompt in group})


def turns(name: str, folds: int) -> list[tuple[str, str]]:
    """Each prompt as the user's text and the opening of the reply."""
    return [(match[1], match[2]) for match in matches(_CHAT, released(name, folds))]


def matches(pattern: re.Pattern[str], texts: Iterable[str]) -> list[re.Match[str]]:
    found = []
    for text in texts:
        if not (match := pattern.search(text)):
            raise TomutilsError(f"A released prompt has an unexpected form: {text[:200]!r}.")
        found.append(match)
    return found
