"""Which server gets the API key, and what a failure calls for: wait, drop a setting, or stop."""

import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit

KEY, ITS_ADDRESS = "OPENAI_API_KEY", "OPENAI_BASE_URL"
OPENAI = "https://api.openai.com/v1"


def key_for(base_url: str) -> str:
    """The API key if `base_url` is on its server (OPENAI_BASE_URL, or else OpenAI's), or ""."""
    is_its_server = _server(base_url) == _server(os.environ.get(ITS_ADDRESS) or OPENAI)
    return os.environ.get(KEY, "") if is_its_server else ""


def _server(url: str) -> tuple[str, str]:
    """The scheme, and the host with any unusual port."""
    parts = urlsplit(url.strip().lower())
    return parts.scheme, parts.netloc.removesuffix(":443" if parts.scheme == "https" else ":80")


LONGEST_WAIT = 120  # seconds
# With these, a server samples as a local model does. Left out, they may be the checkpoint's own.
NEUTRAL = {
    "top_p": 1, "top_k": -1, "min_p": 0, "frequency_penalty": 0, "presence_penalty": 0,
    "repetition_penalty": 1, "repeat_penalty": 1,
}  # fmt: skip
OPTIONAL = ("logprobs", "temperature", "seed", "max_tokens")  # what else a server may refuse
LEAST_LIMIT = 16  # every server takes a limit of this many tokens
SHORT_LIMIT = f"a limit under {LEAST_LIMIT} tokens"
TOO_LONG = r"context.(?:length|size|window)|(?:prompt|input) is too long|max(?:imum)?.model.len"
UNPAID = r"insufficient.(?:quota|credit|balance)|credit balance|billing_"


@dataclass(frozen=True)
class Failure:
    """A request that gave no completion, with what the server said."""

    status: int  # 0 if no connection was made or kept, and 200 for a body that is no completion
    said: str
    headers: Mapping[str, str] = field(default_factory=dict)

    def _says(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.said, re.IGNORECASE))

    def refused(self, sent: Mapping[str, Any]) -> set[str]:
        """The settings to leave out of the next try. Those that change the reply least go first."""
        if self.status not in (400, 403, 422) or self._says(TOO_LONG):
            return set()
        named = {name for name in (*NEUTRAL, *OPTIONAL) if name in sent and self._says(name)}
        limit = sent.get("max_tokens") or sent["max_completion_tokens"]
        if neutral := named & NEUTRAL.keys():
            return neutral
        if limit < LEAST_LIMIT and self._says(r"max\w*tokens|\b16\b"):
            return {SHORT_LIMIT}
        # Some servers do not say which setting they do not know.
        return named or (set() if self.status == 403 else NEUTRAL.keys() & sent.keys())

    @property
    def asked_wait(self) -> float | None:
        """The seconds that the server asks us to wait, or None if it does not say."""
        with suppress(KeyError, ValueError):
            return float(self.headers["retry-after-ms"]) / 1000
        with suppress(KeyError, ValueError):
            return float(self.headers["retry-after"])
        with suppress(KeyError, ValueError):
            return parsedate_to_datetime(self.headers["retry-after"]).timestamp() - time.time()
        return None

    @property
    def crowded(self) -> bool:
        """Whether the requests under way overflowed a context that they share, as in llama.cpp.

        It answers a prompt that is too long by itself with HTTP 400.
        """
        return self.status == 500 and self._says("context size has been exceeded")

    @property
    def may_pass(self) -> bool:
        """Whether the same request may succeed after a wait."""
        passing = self.status < 300 or self.status in (408, 409, 429) or self.status >= 500
        lasting = self._says(f"{TOO_LONG}|{UNPAID}") or (self.asked_wait or 0) > LONGEST_WAIT
        return self.crowded or (passing and not lasting)

    def explained(self, model: str, waits: int) -> str:
        """The cause and remedy, worded to follow the server's address in an error message."""
        said = f"HTTP {self.status}: {' '.join(self.said.split())[:400] or 'an empty body'}"
        tried = f" after {waits} retries" * bool(waits)
        if not self.status:
            return f"{self.said}{tried}. Check base_url, and that the server is running"
        if self.crowded:
            remedy = "Raise its context length, or stop its other clients"
            return f"has no room for one request at a time{tried} ({said}). {remedy}"
        if self._says(TOO_LONG) or self.status == 413:
            return f"finds the prompt too long ({said}). Shorten it, or set a window"
        if self._says(UNPAID) or self.status == 402:
            return f"says that the quota or credit is used up ({said}). Check the account's billing"
        if (wait := self.asked_wait or 0) > LONGEST_WAIT:
            return f"asks for a wait of {wait:.0f} seconds ({said}). Rerun after that"
        if self.status == 429:
            return f"still limits the rate{tried} ({said}). Rerun later"
        if self.status == 401 or (self.status == 403 and self._says(r"api.?key|auth")):
            remedy = (
                f"Set the environment variables {KEY} to its key and {ITS_ADDRESS} to its address"
            )
            return f"refused the key ({said}). {remedy}"
        if self.status < 300:
            hint = "" if self._says("error") else ". Does base_url lack /v1?"
            return f"sends no chat completion for model {model!r}{tried} ({said}){hint}"
        remedy = "See the server's log" if self.status >= 500 else "Check base_url and the model"
        return f"failed for model {model!r}{tried} ({said}). {remedy}"
