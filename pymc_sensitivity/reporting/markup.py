"""Pieces of a page. Each takes plain text and escapes it."""

import base64
import io
import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape
from importlib.resources import files
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from arviz_plots import PlotCollection

from pymc_sensitivity.results.numbers import with_error
from pymc_sensitivity.results.table_writer import Cell, as_html
from pymc_sensitivity.results.verdict import VERDICTS

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_CLASSES = {name: f'class="{name.replace(" ", "-")}"' for name in ("number", *VERDICTS)}


def document(title: str, parts: Iterable[str]) -> str:
    style = files(__package__).joinpath("style.css").read_text(encoding="utf-8")
    body = "\n".join(parts)
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        f"<title>{escape(title)}</title>\n<style>\n{style}</style>\n</head>\n"
        f"<body>\n<main>\n<h1>{escape(title)}</h1>\n{body}\n</main>\n</body>\n</html>\n"
    )


def heading(text: str) -> str:
    return f"<h2>{escape(text)}</h2>"


def paragraph(text: str, kind: str = "text") -> str:
    return f'<p class="{kind}">{escape(text)}</p>'


def table(columns: Mapping[str, Sequence[Any] | np.ndarray], most: int | None = None) -> str:
    """Tabulate the first `most` rows of the columns that are not blank, and count the rest."""
    total = max(map(len, columns.values()), default=0)
    shown = {name: list(cells[:most]) for name, cells in columns.items()}
    shown = {name: cells for name, cells in shown.items() if any(map(str, cells))}
    if not shown:
        return ""
    cells = [[_cell(value) for value in column] for column in shown.values()]
    header = [Cell(name, column[0].role) for name, column in zip(shown, cells, strict=True)]
    rows = list(zip(*cells, strict=True))
    written = f'<div class="scroll">{as_html([header, *rows], _CLASSES)}</div>'
    if len(rows) < total:
        written += paragraph(f"Showing {len(rows):,} of {total:,} rows.", "note")
    return written


def _cell(value: Any) -> Cell:
    if isinstance(value, Cell):
        return value
    return Cell(str(value), "number" if isinstance(value, int) else "words")


def number(value: float, mcse: float = math.nan) -> Cell:
    return Cell(with_error(value, mcse), "number")


def judgement(code: int, text: str) -> Cell:
    """Text that starts with the name of this verdict, which is shown in its colour."""
    return Cell(text.removeprefix(VERDICTS[code]), verdict=VERDICTS[code])


def figure(plot: Callable[..., PlotCollection], result: Any, caption: str, **kwargs: Any) -> str:
    """Draw a result as an image inside the page."""
    image = io.BytesIO()
    # Text is left to the browser, which has fonts for scripts that Matplotlib's lacks.
    settings: dict[Any, Any] = {"svg.fonttype": "none", "svg.hashsalt": "report"}
    with plt.ioff(), plt.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "Glyph .* missing from font|Matplotlib currently does not"
        )
        drawn = plot(result, backend="matplotlib", **kwargs).viz["figure"].item()
        try:
            drawn.savefig(image, format="svg", metadata={"Date": None})
        finally:
            plt.close(drawn)
    source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
    return (
        f'<figure><img src="{source}" alt="{escape(caption)}">'
        f"<figcaption>{escape(caption)}</figcaption></figure>"
    )
