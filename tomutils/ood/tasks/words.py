"""Word lists for the generated prompts."""

import tomllib
from functools import cache
from typing import Any

from tomutils.storage.files import DATA


@cache
def words() -> dict[str, Any]:
    return tomllib.loads((DATA / "ood_words.toml").read_text(encoding="utf-8"))
