"""Boxes and menus with which a reader patches one token between two stories of their own."""

from collections.abc import Callable
from html import escape

import ipywidgets as widgets

from tomutils import engine
from tomutils.errors import TomutilsError
from tomutils.report.display import show_widget

# From the original, the donor, the layer and the two tokens, to whole answers by their names.
Answers = Callable[[engine.Prompt, engine.Prompt, int, int, int], dict[str, str]]


def try_a_patch(
    model: engine.LanguageModel, answers: Answers, original: str, donor: str, layer: int
) -> None:
    """Show two stories to edit, a token of each and a layer to choose, and a button."""
    wide = {"width": "95%"}
    boxes = [
        widgets.Textarea(story, description=name, rows=5, layout=wide)
        for name, story in {"Original": original, "Donor": donor}.items()
    ]
    tokens = [widgets.Dropdown(description=name) for name in ("Into token", "From token")]
    depth = widgets.IntSlider(layer, 0, model.n_layers - 1, description="Layer")
    button, result = widgets.Button(description="Patch"), widgets.HTML()

    def list_tokens(side: int) -> None:
        story = boxes[side].value.strip()
        pieces = engine.encode(model, story).pieces if story else []
        tokens[side].options = [(f"{at}: {piece!r}", at) for at, piece in enumerate(pieces)]
        tokens[side].value = len(pieces) - 1 if pieces else None

    def clicked(_: widgets.Button) -> None:
        result.value = "Running …"
        try:
            if not all(box.value.strip() for box in boxes):
                raise TomutilsError("Type a story in each box.")
            first, second = (engine.encode(model, box.value.strip()) for box in boxes)
            said = answers(first, second, depth.value, tokens[0].value, tokens[1].value)
            lines = [f"{name}: “{answer.strip()}”" for name, answer in said.items()]
        except TomutilsError as error:
            lines = [str(error)]
        result.value = f'<div class="mathjax_ignore">{"<br>".join(map(escape, lines))}</div>'

    for side, box in enumerate(boxes):
        list_tokens(side)
        box.observe(lambda _, side=side: list_tokens(side), "value")
    for control in (*boxes, *tokens, depth):  # an answer never outlives its question
        control.observe(lambda _: setattr(result, "value", ""), "value")
    button.on_click(clicked)
    show_widget(widgets.VBox([boxes[0], tokens[0], boxes[1], tokens[1], depth, button, result]))
