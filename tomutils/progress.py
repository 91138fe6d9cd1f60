"""One progress bar for terminals, notebooks and papermill."""

from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm
from transformers.utils.logging import set_tqdm_hook

QUIET = {"delay": 2, "mininterval": 1, "leave": False}


def progress(label: str, total: int, initial: int = 0) -> tqdm:
    """A text bar on stderr that appears only once the work has taken two seconds."""
    return tqdm(desc=label, total=total, initial=initial, **QUIET)


@contextmanager
def text_bars() -> Iterator[None]:
    """Give transformers such bars too. Its own are widgets, which break in a saved notebook."""
    earlier = set_tqdm_hook(lambda _, args, options: tqdm(*args, **options | QUIET))
    try:
        yield
    finally:
        set_tqdm_hook(earlier)
