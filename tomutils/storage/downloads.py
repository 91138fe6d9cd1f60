"""Public data sets, pinned by commit and checked by SHA-256."""

import os
from pathlib import Path

from tomutils.errors import MissingDownloadError, TomutilsError, unknown
from tomutils.storage.files import cache_dir, data_rows, writing_to

GITHUB = "https://raw.githubusercontent.com"
# Without one of these downloads an exhibit is left out. For any other, generated items stand in.
OPTIONAL = ("bigtom", "mmtom_closeness", "muma_questions", "muma_texts")
needed: set[str] = set()  # the downloads outside OPTIONAL that this process has asked for


def manifest() -> dict[str, dict[str, str]]:
    """The rows of data/downloads.csv, by name."""
    return {row["name"]: row for row in data_rows("downloads.csv")}


def fetch(name: str) -> Path:
    """The path of a file in data/downloads.csv: from TOMUTILS_MIRROR, the cache or else GitHub."""
    import pooch  # imported here, so that the engine runs without pooch and requests
    import requests

    entries = manifest()
    if name not in entries:
        raise unknown("download", name, entries)
    if name not in OPTIONAL:
        needed.add(name)
    entry = entries[name]
    relative = f"{entry['repository']}/{entry['commit']}/{entry['path']}"
    mirror = os.environ.get("TOMUTILS_MIRROR")
    if mirror and (copy := Path(mirror).expanduser() / relative).is_file():
        if pooch.file_hash(str(copy)) != entry["sha256"]:
            raise TomutilsError(f"{copy} differs from the pinned file. Replace or delete it.")
        return copy

    target = cache_dir() / "downloads" / relative
    pooch.get_logger().setLevel("WARNING")
    with writing_to(target.parent, "TOMUTILS_CACHE"):
        try:
            pooch.retrieve(f"{GITHUB}/{relative}", entry["sha256"], target.name, target.parent)
        except requests.RequestException as error:
            raise MissingDownloadError(
                f"Could not download {name} from GitHub. Connect and rerun, or set "
                f"TOMUTILS_MIRROR to a folder that holds {relative}."
            ) from error
        except ValueError as error:
            raise MissingDownloadError(
                f"The download of {name} differs from the pinned file and was discarded. Rerun, "
                f"or set TOMUTILS_MIRROR to a folder that holds {relative}."
            ) from error
    return target
