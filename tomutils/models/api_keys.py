"""A key goes only to the server that it was given for."""

import os
from urllib.parse import urlsplit

KEY, ITS_ADDRESS = "OPENAI_API_KEY", "OPENAI_BASE_URL"
OPENAI = "https://api.openai.com/v1"


def key_for(base_url: str) -> str:
    """The key, if `base_url` is on the server that it is for: OpenAI's, unless another is named."""
    is_its_server = _server(base_url) == _server(os.environ.get(ITS_ADDRESS) or OPENAI)
    return os.environ.get(KEY, "") if is_its_server else ""


def _server(url: str) -> tuple[str, str]:
    """The scheme, and the host with any unusual port."""
    parts = urlsplit(url.strip().lower())
    return parts.scheme, parts.netloc.removesuffix(":443" if parts.scheme == "https" else ":80")
