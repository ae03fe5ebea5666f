"""DataFrames that print without cutting their sentences short."""

import html
from typing import Self

import pandas as pd

from pymc_sensitivity.results.diagnosis import JUDGED_BY_FAMILY, Diagnosis
from pymc_sensitivity.results.numbers import four_digits, or_blank
from pymc_sensitivity.results.table_writer import Cell, as_html, as_text
from pymc_sensitivity.results.verdict import ROBUST, SENSITIVE, UNRELIABLE, VERDICTS
from pymc_sensitivity.stats.doubts import joined

_SHOWN = ["norm", "norm_mcse", "shift_sds"]
_FORMATS = (".3g", ".2g", "+z.2f")
_SENTENCES = ("statement", "note", "reason")
_COLOURS = {SENSITIVE: "#d55e00", UNRELIABLE: "#b8860b", ROBUST: "#009e73"}
# A notebook has no style sheet of ours.
_NOTEBOOK_STYLE = {
    "table": 'class="dataframe"',
    **dict.fromkeys(("label", "words"), 'style="text-align:left"'),
    **{VERDICTS[code]: f'style="color:{colour}"' for code, colour in _COLOURS.items()},
}


class _Noted(pd.DataFrame):
    """An ordinary DataFrame in all but its display."""

    _internal_names_set = pd.DataFrame._internal_names_set | {"lead", "notes"}
    #: Sentences printed above and beneath the table. A table derived from this one has none.
    lead: tuple[str, ...] = ()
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
        rows = list(zip(*map(_cells, columns), strict=True))
        return as_text(rows, _sentences(shown), notes, self.lead)

    def _repr_html_(self) -> str | None:
        with pd.option_context("display.max_colwidth", None):
            table: str | None = super()._repr_html_()
        return table and _paragraphs(self.lead) + table + _paragraphs(self.notes)


class SummaryTable(_Noted):
    """Prints each pair's verdict, with its grounds beneath it."""

    def _is_intact(self) -> bool:
        columns = list(self.columns)
        own = all(columns.count(name) == 1 for name in [*_SHOWN, "statistic", "diagnosis"])
        return (
            own
            and columns[-1] == "diagnosis"
            and list(self.index.names) == ["prior", "quantity"]
            and all(pd.api.types.is_float_dtype(self[name]) for name in _SHOWN)
        )

    def _rows(self) -> tuple[list[list[Cell]], list[Diagnosis]]:
        """The header and rows, and their diagnoses. A robust pair needs no grounds."""
        names = [Cell(name, "label") for name in self.index.names]
        numeric = [Cell(name, "number") for name in _SHOWN]
        rows = [[*names, *numeric, Cell("statistic"), Cell("diagnosis")]]
        diagnoses = []
        for pair, *numbers, moved, entry in self[[*_SHOWN, "statistic", "diagnosis"]].itertuples():
            verdict, grounds = Diagnosis.from_column(entry)
            labels = [Cell(str(label), "label") for label in pair]
            figures = [Cell(text, "number") for text in map(or_blank, numbers, _FORMATS)]
            rows.append([*labels, *figures, Cell(str(moved)), Cell("", verdict=verdict)])
            diagnoses.append(Diagnosis(verdict, "" if verdict == VERDICTS[ROBUST] else grounds))
        return rows, diagnoses

    def __repr__(self) -> str:
        if not self._is_intact():
            return super().__repr__()
        shown, notes = self._shown()
        rows, diagnoses = shown._rows()
        grounds = ["" if verdict == JUDGED_BY_FAMILY else why for verdict, why in diagnoses]
        return as_text(rows, grounds, notes, self.lead)

    def _repr_html_(self) -> str | None:
        if not self._is_intact():
            return super()._repr_html_()  # type: ignore[no-any-return]
        shown, notes = self._shown()
        rows, diagnoses = shown._rows()
        for row, (verdict, grounds) in zip(rows[1:], diagnoses, strict=True):
            if grounds:
                row[-1] = Cell(f": {grounds}", verdict=verdict)
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{_paragraphs(self.lead)}'
            f"{as_html(rows, _NOTEBOOK_STYLE)}"
            f"<p>{'<br>'.join(map(html.escape, notes))}</p></div>"
        )


def _paragraphs(texts: tuple[str, ...]) -> str:
    return "".join(f"<p>{html.escape(text)}</p>" for text in texts).replace("\n", "<br>")


def _sentences(table: pd.DataFrame) -> list[str]:
    """Each row's sentences. A statement already ends in the reason, if there is one."""
    texts = [table[name].fillna("").astype(str) for name in _SENTENCES if name in table]
    if "statement" in table:
        return list(texts[0])
    return [joined(*row) for row in zip(*texts, [""] * len(table), strict=True)]


def _cells(column: pd.Series | pd.Index) -> list[Cell]:
    """A column's heading and values."""
    texts = ["" if column.name is None else str(column.name)]
    texts += [four_digits(value) if isinstance(value, float) else str(value) for value in column]
    return [Cell(text, "number" if column.dtype.kind in "iuf" else "words") for text in texts]
