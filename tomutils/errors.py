"""The errors that users are meant to read."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

MOST_LISTED = 12  # a longer list of choices would bury the suggestion


class TomutilsError(Exception):
    """Bad input or a missing resource. The message names the cause and the remedy."""

    def _render_traceback_(self) -> list[str]:
        """What IPython shows in place of a traceback."""
        return [f"TomutilsError: {self}"]


def unknown(kind: str, name: object, known: Iterable[str]) -> TomutilsError:
    """An error for a name that does not exist, with the nearest one that does."""
    choices = list(known)
    nearest = _nearest(str(name), choices)
    hint = f" Did you mean {nearest!r}?" if nearest else ""
    if not nearest or len(choices) <= MOST_LISTED:
        hint += f" Choose from: {', '.join(choices)}."
    return TomutilsError(f"Unknown {kind} {name!r}.{hint}")


def _nearest(name: str, choices: list[str]) -> str | None:
    """The choice most like `name` or one of its words, as `model` is for `modle_name`, or None."""
    plain = {str(choice).casefold(): choice for choice in choices}
    whole = name.casefold()
    words = [(word, 0.8) for word in re.findall(r"[^\W_]{3,}", whole)]
    for text, cutoff in [(whole, 0.75), *words, (whole, 0.6)]:
        for match in get_close_matches(text, plain, n=1, cutoff=cutoff):
            return plain[match]
    return None


class MissingDownloadError(TomutilsError):
    """The file is neither on this machine nor reachable. Notebooks carry on without it."""
