"""The supplement's table, whose pandas writers give something fit to paste."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any, Self

import pandas as pd

from pymc_sensitivity.results.table_writer import Cell, as_html, as_text

_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?(e[-+]?\d+)?")
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # At the start of a row, LaTeX would read these as part of the line break before it.
    **{character: f"{{{character}}}" for character in "[]*"},
    **{character: f"${character}$" for character in "<>|"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"$\sim$",
    "±": r"$\pm$",
    "≥": r"$\geq$",
    "≤": r"$\leq$",
}
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
# In characters: a column's text wraps beyond the first, and its padding takes the second.
_WRAPS_AT, _PADDING = 22, 2
_ROWS_ON_A_PAGE = 20


class SupplementTable(pd.DataFrame):
    """An ordinary DataFrame, but its writers escape each cell and leave out the row numbers."""

    @property
    def _constructor(self) -> type[Self]:
        return type(self)

    def to_latex(self, buf: Any = None, **kwargs: Any) -> Any:
        """As wide as the line. It needs the packages array, booktabs and longtable."""
        table = self.without_repeats()._escaped(_for_latex if kwargs.pop("escape", True) else str)
        defaults: dict[str, Any] = {"index": self._is_labelled()}
        defaults["longtable"] = len(self) > _ROWS_ON_A_PAGE
        if not (kwargs.get("index", defaults["index"]) or "columns" in kwargs):
            defaults["column_format"] = self._latex_columns()
        return table.to_latex(buf, **(defaults | kwargs), escape=False)

    def to_markdown(self, buf: Any = None, **kwargs: Any) -> Any:
        # Left to itself, tabulate would drop the zeros that show a number's precision.
        defaults = {"index": self._is_labelled(), "disable_numparse": True}
        table = self.without_repeats()._escaped(_for_markdown)
        return table.to_markdown(buf, **(defaults | kwargs))

    def to_csv(self, path_or_buf: Any = None, **kwargs: Any) -> Any:
        defaults = {"index": self._is_labelled()}
        return self._escaped(for_spreadsheets).to_csv(path_or_buf, **(defaults | kwargs))

    def without_repeats(self) -> Self:
        """As in print: a quantity heads its rows, and an analysis gives its prior once."""
        table = self.copy()
        if "Quantity" in self:
            table["Quantity"] = self["Quantity"].mask(
                self["Quantity"] == self["Quantity"].shift(), ""
            )
        if "Analysis" in self and "Prior" in self:
            table["Prior"] = self["Prior"].mask(self.duplicated(["Analysis", "Prior"]), "")
        return table

    def cells(self) -> list[list[Cell]]:
        """The header, and then each row."""
        table = self.reset_index() if self._is_labelled() else self
        roles: Any = ["number" if _is_numeric(column) else "words" for _, column in table.items()]
        rows = [table.columns, *table.itertuples(index=False)]
        return [list(map(Cell, map(str, row), roles)) for row in rows]

    def __repr__(self) -> str:
        return as_text(self.cells(), [""] * len(self), ())

    def _repr_html_(self) -> str:
        styles = {"table": 'class="dataframe"', "words": 'style="text-align:left"'}
        table = as_html(self.without_repeats().cells(), styles)
        return f'<div class="tex2jax_ignore mathjax_ignore">{table}</div>'

    def _is_labelled(self) -> bool:
        return not pd.api.types.is_integer_dtype(self.index.dtype)

    def _escaped(self, escape: Callable[[str], str]) -> pd.DataFrame:
        def cell(value: Any) -> Any:
            return escape(" ".join(value.split())) if isinstance(value, str) else value

        return pd.DataFrame(self).map(cell).rename(index=cell, columns=cell)

    def _latex_columns(self) -> str:
        widths, sides = [], []
        for name, column in self.items():
            texts = list(map(str, column))
            longest = max(map(len, texts), default=0)
            word = max(map(len, " ".join([str(name), *texts, "-"]).split()))
            whole = longest if _is_numeric(column) else min(longest, _WRAPS_AT) * 0.75
            widths.append(max(word, whole) + _PADDING)
            sides.append("raggedleft" if _is_numeric(column) else "raggedright")
        columns = (
            rf">{{\footnotesize\{side}\arraybackslash}}"
            rf"p{{\dimexpr {width / sum(widths) - 0.0005:.3f}\linewidth-6pt}}"
            for side, width in zip(sides, widths, strict=True)
        )
        return "@{}" + r"@{\hspace{6pt}}".join(columns) + "@{}"


def _is_numeric(column: pd.Series) -> bool:
    """Whether it holds only numbers and intervals, beside the word for one that is withheld."""
    parts = re.split(r"[\s(),<>]+", " ".join(map(str, column)))
    return all(_NUMBER.fullmatch(part) for part in parts if part not in ("", "withheld"))


def _for_latex(text: str) -> str:
    def written(character: str) -> str:
        if character not in _GREEK:
            return _LATEX.get(character, character)
        name = unicodedata.name(character).split()[-1].replace("LAMDA", "LAMBDA")
        return f"$\\{name.title() if character.isupper() else name.lower()}$"

    return re.sub(r"(?<![\w}$])-(?=\d)", "$-$", "".join(map(written, text)))


def _for_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|$~&^@]", r"\\\g<0>", text)


def for_spreadsheets(text: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running the text as a formula."""
    is_formula = isinstance(text, str) and text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if is_formula and not _NUMBER.fullmatch(text) else text
