"""DataFrames that print without cutting their sentences short."""

import html
import shutil
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, Self

import pandas as pd

from pymc_sensitivity.results.numbers import four_digits, or_blank
from pymc_sensitivity.stats.doubts import joined

_SHOWN = ["norm", "norm_mcse", "shift_sds"]
_SENTENCES = ("statement", "note", "reason")
_COLOURS = {"sensitive": "#d55e00", "unreliable": "#b8860b", "robust": "#009e73"}


class _Noted(pd.DataFrame):
    """An ordinary DataFrame in all but its display."""

    _internal_names_set = pd.DataFrame._internal_names_set | {"notes"}
    #: Sentences printed beneath the table. A table derived from this one has none.
    notes: tuple[str, ...] = ()

    @property
    def _constructor(self) -> type[Self]:
        return type(self)

    def _shown(self) -> tuple[Self, list[str]]:
        """As many rows as pandas would print, and the sentences beneath them."""
        shown = self.head(pd.get_option("display.max_rows") or len(self))
        hidden = [f"[{len(self) - len(shown):,} more rows]"] if len(self) > len(shown) else []
        return shown, [*hidden, *self.notes]


class WordyTable(_Noted):
    """Prints every column, with each row's sentences beneath it."""

    def __repr__(self) -> str:
        if self.empty or not self.columns.is_unique or self.columns.nlevels > 1:
            return super().__repr__()
        shown, notes = self._shown()
        columns = [shown.index.get_level_values(level) for level in range(shown.index.nlevels)]
        columns += [column for name, column in shown.items() if name not in _SENTENCES]
        cells = [
            ["" if column.name is None else str(column.name), *map(_cell, column)]
            for column in columns
        ]
        sides = [">" if column.dtype.kind in "iuf" else "<" for column in columns]
        return _printed(zip(*cells, strict=True), sides, ["", *_sentences(shown)], notes)

    def _repr_html_(self) -> str | None:
        with pd.option_context("display.max_colwidth", None):
            table: str | None = super()._repr_html_()
        return table and table + "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)


class SummaryTable(_Noted):
    """Prints each pair's verdict, with its grounds beneath it."""

    def _is_intact(self) -> bool:
        columns = list(self.columns)
        own = all(columns.count(name) == 1 for name in [*_SHOWN, "diagnosis"])
        return (
            own
            and columns[-1] == "diagnosis"
            and list(self.index.names) == ["prior", "quantity"]
            and all(pd.api.types.is_float_dtype(self[name]) for name in _SHOWN)
        )

    def _cells(self) -> tuple[list[list[str]], list[str]]:
        """The header and rows as text, each ending in a verdict and its grounds; and the notes."""
        shown, notes = self._shown()
        cells = [["prior", "quantity", *_SHOWN, "diagnosis", ""]]
        for pair, *numbers, diagnosis in shown[[*_SHOWN, "diagnosis"]].itertuples():
            verdict, _, grounds = str(diagnosis).partition(": ")
            texts = map(or_blank, numbers, (".3g", ".2g", "+z.2f"))
            cells.append([*map(str, pair), *texts, verdict, "" if verdict == "robust" else grounds])
        return cells, notes

    def __repr__(self) -> str:
        if not self._is_intact():
            return super().__repr__()
        cells, notes = self._cells()
        grounds = ["" if verdict == "not assessed singly" else why for *_, verdict, why in cells]
        return _printed((row[:-1] for row in cells), "<<>>><", grounds, notes)

    def _repr_html_(self) -> str | None:
        if not self._is_intact():
            return super()._repr_html_()  # type: ignore[no-any-return]
        cells, notes = self._cells()
        left = ' style="text-align:left"'
        rows: list[str] = []
        for row in cells:
            prior, quantity, *numbers, verdict, grounds = map(html.escape, row)
            tag = "td" if rows else "th"
            colour = _COLOURS.get(verdict, "inherit")
            words = f'<b style="color:{colour}">{verdict}</b>{": " if grounds else ""}{grounds}'
            rows.append(
                f"<tr><th{left}>{prior}</th><th{left}>{quantity}</th>"
                + "".join(f"<{tag}>{number}</{tag}>" for number in numbers)
                + f"<{tag}{left}>{words}</{tag}></tr>"
            )
        return (
            '<div class="tex2jax_ignore mathjax_ignore"><table class="dataframe">'
            f"<thead>{rows[0]}</thead><tbody>{''.join(rows[1:])}</tbody></table>"
            f"<p>{'<br>'.join(map(html.escape, notes))}</p></div>"
        )


def _printed(
    rows: Iterable[Sequence[str]], sides: Sequence[str], beneath: Sequence[str], notes: list[str]
) -> str:
    """Aligned rows, each followed by its own wrapped text, and then the notes."""
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    width = min(max(shutil.get_terminal_size().columns, 60), 120)
    lines = []
    for row, text in zip(rows, beneath, strict=True):
        padded = (f"{cell:{side}{n}}" for cell, side, n in zip(row, sides, widths, strict=True))
        lines.append("  ".join(padded).rstrip())
        lines += textwrap.wrap(text, width, initial_indent="    ", subsequent_indent="    ")
    lines += [""] * bool(notes) + [textwrap.fill(note, width) for note in notes]
    # Names come from the user's data, and a terminal would obey control characters in them.
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in "\n".join(lines))


def _sentences(table: pd.DataFrame) -> list[str]:
    """Each row's sentences. A statement already ends in the reason, if there is one."""
    texts = [table[name].fillna("").astype(str) for name in _SENTENCES if name in table]
    if "statement" in table:
        return list(texts[0])
    return [joined(*row) for row in zip(*texts, [""] * len(table), strict=True)]


def _cell(value: Any) -> str:
    return four_digits(value) if isinstance(value, float) else str(value)
