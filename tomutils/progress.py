"""One progress bar for terminals, notebooks and papermill."""

from tqdm import tqdm

QUIET = {"delay": 2, "mininterval": 1, "leave": False}


def progress(label: str, total: int, initial: int = 0) -> tqdm:
    """A text bar on stderr that appears only once the work has taken two seconds."""
    return tqdm(desc=label, total=total, initial=initial, **QUIET)
