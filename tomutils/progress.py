"""One progress bar for terminals, notebooks and papermill."""

from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm
from transformers.utils.logging import set_tqdm_hook

STOPPED = "Stopped. Run the cell again to go on: finished work is kept, unless use_cache is False."
QUIET = {"delay": 2, "mininterval": 1, "leave": False}


@contextmanager
def progress(label: str, total: int, initial: int = 0) -> Iterator[tqdm]:
    """A text bar on stderr that appears only once the work has taken two seconds."""
    try:
        with tqdm(desc=label, total=total, initial=initial, **QUIET) as bar:
            yield bar
    except KeyboardInterrupt as stop:
        vars(stop)["_render_traceback_"] = lambda: [STOPPED]  # IPython shows no more than this
        raise


@contextmanager
def text_bars() -> Iterator[None]:
    """Give transformers such bars too. Its own are widgets, which break in a saved notebook."""
    earlier = set_tqdm_hook(lambda _, args, options: tqdm(*args, **options | QUIET))
    try:
        yield
    finally:
        set_tqdm_hook(earlier)
