"""A place in a notebook for the reader's own input."""

from collections.abc import Callable

import ipywidgets as widgets
from IPython.display import display


def try_it(answer: Callable[[str], object], example: str) -> None:
    """A text box, with a button that gives its text to `answer`. Nothing waits for a click."""
    rows = min(12, 1 + example.count("\n") + len(example) // 90)
    box = widgets.Textarea(example, rows=rows, layout={"width": "95%"})
    button, shown = widgets.Button(description="Try it"), widgets.Output()

    def clicked(_: widgets.Button) -> None:
        shown.clear_output(wait=True)
        with shown:  # which also shows an error, and lets the reader try again
            if text := box.value.strip():
                answer(text)
            else:
                print("The box is empty.")

    button.on_click(clicked)
    display(widgets.VBox([box, button, shown]))
