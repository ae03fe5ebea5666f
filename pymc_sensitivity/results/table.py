"""A DataFrame of verdicts that prints without cutting its diagnoses short."""

import html
import shutil
import textwrap

import pandas as pd

_SHOWN = ["norm", "norm_mcse", "shift_sds"]
_COLOURS = {"sensitive": "#d55e00", "unreliable": "#b8860b", "robust": "#009e73"}


class SummaryTable(pd.DataFrame):
    """An ordinary DataFrame in all but its display."""

    _internal_names_set = pd.DataFrame._internal_names_set | {"notes"}
    #: Sentences printed beneath the table. A table derived from this one has none.
    notes: tuple[str, ...] = ()

    @property
    def _constructor(self) -> type["SummaryTable"]:
        return SummaryTable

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
        shown = self.head(pd.get_option("display.max_rows") or len(self))
        cells = [["prior", "quantity", *_SHOWN, "diagnosis", ""]]
        for pair, *numbers, diagnosis in shown[[*_SHOWN, "diagnosis"]].itertuples():
            verdict, _, grounds = str(diagnosis).partition(": ")
            texts = map(_number, numbers, (".3g", ".2g", "+z.2f"))
            cells.append([*map(str, pair), *texts, verdict, "" if verdict == "robust" else grounds])
        hidden = [f"[{len(self) - len(shown):,} more rows]"] if len(self) > len(shown) else []
        return cells, [*hidden, *self.notes]

    def __repr__(self) -> str:
        if not self._is_intact():
            return super().__repr__()
        cells, notes = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        width = min(max(shutil.get_terminal_size().columns, 60), 120)
        lines = []
        for *row, verdict, grounds in cells:
            padded = (f"{cell:{a}{w}}" for cell, a, w in zip(row, "<<>>>", widths, strict=False))
            lines.append("  ".join([*padded, verdict]))
            if verdict != "not assessed singly":
                lines += textwrap.wrap(
                    grounds, width, initial_indent="    ", subsequent_indent="    "
                )
        lines += [""] * bool(notes) + [textwrap.fill(note, width) for note in notes]
        # Names come from the user's data, and a terminal would obey control characters in them.
        return "".join(c if c.isprintable() or c == "\n" else "?" for c in "\n".join(lines))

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


def _number(value: float, style: str) -> str:
    return "" if pd.isna(value) else format(value, style)
