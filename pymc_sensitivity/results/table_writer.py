"""Rows of cells as text for a terminal, or as HTML. A user's text stays text in both."""

import shutil
import textwrap
from collections.abc import Mapping, Sequence
from html import escape
from typing import Literal, NamedTuple


class Cell(NamedTuple):
    text: str
    role: Literal["label", "number", "words"] = "words"
    #: Written before the text, and in HTML in its colour.
    verdict: str = ""

    def __str__(self) -> str:
        return self.verdict + self.text


#: The header comes first.
Rows = Sequence[Sequence[Cell]]


def as_text(
    rows: Rows, beneath: Sequence[str], notes: Sequence[str], lead: Sequence[str] = ()
) -> str:
    """The lead, aligned rows that are each followed by their own text, and then the notes."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    width = min(max(shutil.get_terminal_size().columns, 60), 120)
    lines = [
        textwrap.fill(line, width, subsequent_indent="  " if line.startswith("•") else "")
        for text in lead
        for line in (*text.split("\n"), "")
    ]
    for row, text in zip(rows, ["", *beneath], strict=True):
        lines.append("  ".join(map(_padded, row, widths)).rstrip())
        lines += textwrap.wrap(text, width, initial_indent="    ", subsequent_indent="    ")
    if notes:
        lines += ["", *(textwrap.fill(note, width) for note in notes)]
    # Names come from the user's data, and a terminal would obey control characters in them.
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in "\n".join(lines))


def _padded(cell: Cell, width: int) -> str:
    return str(cell).rjust(width) if cell.role == "number" else str(cell).ljust(width)


def as_html(rows: Rows, attributes: Mapping[str, str]) -> str:
    """A table. `attributes` maps "table", a role or a verdict to the attribute of its tag."""

    def element(tag: str, key: str, content: str) -> str:
        opening = f"{tag} {attributes[key]}" if key in attributes else tag
        return f"<{opening}>{content}</{tag}>"

    def written(cell: Cell, is_header: bool) -> str:
        verdict = element("b", cell.verdict, escape(cell.verdict)) if cell.verdict else ""
        tag = "th" if is_header or cell.role == "label" else "td"
        return element(tag, cell.role, verdict + escape(cell.text))

    head, *body = (
        f"<tr>{''.join(written(cell, at == 0) for cell in row)}</tr>" for at, row in enumerate(rows)
    )
    lines = "\n".join(body)
    return element("table", "table", f"\n<thead>{head}</thead>\n<tbody>\n{lines}\n</tbody>")
