"""One progress bar for terminals, notebooks and papermill."""

import sys
from typing import Any

from tqdm import tqdm


def progress(label: str, total: int, initial: int = 0) -> tqdm:
    """A text bar that appears only once the work has taken two seconds, and leaves no trace."""
    return tqdm(desc=label, total=total, initial=initial, **bar_options())


def bar_options() -> dict[str, Any]:
    """tqdm's options for such a bar. It goes to stderr, except in a notebook that someone has open.

    There, text on stderr would leave an empty pink strip.
    """
    options = {"delay": 2, "mininterval": 1, "leave": False}
    if not type(sys.stderr).__module__.startswith("ipykernel"):
        return options
    from tomutils.storage.runs import running_notebook  # pandas is slow to import

    return options if running_notebook() else options | {"file": _CellOutput(), "position": 0}


class _CellOutput:
    """A file whose last line is shown as an output of the running cell."""

    encoding = "utf-8"

    def __init__(self) -> None:
        self._handle: Any = None

    def write(self, text: str) -> None:
        from IPython.display import display

        shown = {"text/plain": text.strip()} if text.strip() else {"text/html": ""}
        if self._handle:
            self._handle.update(shown, raw=True)
        elif text.strip():
            self._handle = display(shown, raw=True, display_id=True)
