"""Showing things in a notebook. Text that is shown stays text, never markup."""

import re
from collections.abc import Callable, Collection, Mapping
from html import escape
from typing import Any
from urllib.parse import quote

import ipywidgets as widgets
import pandas as pd
from IPython.display import HTML, Image, display
from matplotlib.figure import Figure

from tomutils.engine import Prompt
from tomutils.report.plots import ORANGE, SKY, effect_map, png_of
from tomutils.storage.captions import template


def _show_html(html: str) -> None:
    """Show `html` with MathJax switched off, so that a "$" stays a "$"."""
    display(HTML(f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'))


def say(*sentences: str) -> None:
    """Show computed sentences as a paragraph each."""
    _show_html("".join(f"<p>{escape(sentence)}</p>" for sentence in sentences if sentence))


def show_folded(texts: Mapping[str, str]) -> None:
    """Show each text folded under its name, to be opened with a click."""
    parts = "".join(
        f'<details><summary>{escape(name)}</summary><pre style="white-space:pre-wrap">'
        f"{escape(text)}</pre></details>"
        for name, text in texts.items()
    )
    _show_html(parts)


def show_table(table: pd.DataFrame) -> None:
    """Show a table with its long texts whole, and without its index."""
    html = table.to_html(index=False, na_rep="", float_format="{:,.1f}".format, border=0)
    _show_html(re.sub("<(t[dh])>", r'<\1 style="text-align:left">', html))


def show_figure(figure: Figure, png: bytes | None = None, alt: str = "") -> None:
    """Show a figure under any backend. Pass its `png` if that is already rendered."""
    shown_as = {"width": round(figure.get_figwidth() * 90), "alt": alt or figure.get_suptitle()}
    display(Image(png or png_of(figure), metadata=shown_as))


def show_title(title: str, anchor: str) -> None:
    """Show an exhibit's title, as the target of links to `anchor`."""
    _show_html(f'<p class="exhibit" id="{escape(anchor)}"><b>{escape(title)}</b></p>')


def show_caption(texts: Mapping[str, Any]) -> None:
    """Show what `captions.described` says of an exhibit."""
    _show_html(template("exhibit").module.caption(texts))  # type: ignore[attr-defined]


def show_link(words: str, address: str) -> None:
    """Show a link to a file, by its `address` relative to the notebook."""
    _show_html(f'<p class="index"><a href="{quote(address)}">{escape(words)}</a></p>')


def show_widget(widget: widgets.Widget) -> None:
    """Show a widget under a line that explains its absence, as a saved notebook keeps none."""
    _show_html("<p><i>This needs a running notebook. If you see no controls, run it.</i></p>")
    display(widget)


def show_map(table: pd.DataFrame, title: str = "Effect of each patch") -> None:
    """Show a table from `engine.patch_map` or `engine.map_pairs` as a heat map."""
    show_figure(effect_map(table, title))


def show_tokens(
    prompt: Prompt, marked: Collection[int] = (), title: str = "", underlined: Collection[int] = ()
) -> None:
    """Show each token that the model is sent: `marked` ones in orange, `underlined` in blue."""
    boxes = []
    for position, piece in enumerate(prompt.pieces):
        text = escape(piece or "[BOS]").replace("\n", "↵<br>")
        style, tag = ("background:#8882", "span") if position % 2 else ("", "span")
        if position in marked:
            style, tag = f"background:{ORANGE};color:black", "b"
        elif position in underlined:
            style, tag = f"background:{SKY};color:black", "u"
        boxes.append(f'<{tag} style="{style}" title="token {position}">{text}</{tag}>')
    tokens = f'<div style="font-family:monospace;white-space:pre-wrap">{"".join(boxes)}</div>'
    _show_html(f"<i>{escape(title)}</i>{tokens}")


def try_it(answer: Callable[[str], object], example: str) -> None:
    """A text box, with a button that gives its text to `answer`. Nothing waits for a click."""
    rows = min(12, 1 + example.count("\n") + len(example) // 90)
    box = widgets.Textarea(example, rows=rows, layout={"width": "95%"})
    button, output = widgets.Button(description="Try it"), widgets.Output()

    def clicked(_: widgets.Button) -> None:
        output.clear_output(wait=True)
        with output:  # which also shows an error, and lets the reader try again
            if text := box.value.strip():
                answer(text)
            else:
                print("The box is empty.")

    button.on_click(clicked)
    box.observe(lambda _: output.clear_output(), "value")  # an answer never outlives its question
    show_widget(widgets.VBox([box, button, output]))
