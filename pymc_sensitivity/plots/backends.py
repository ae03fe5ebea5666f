"""What arviz-plots' back ends lack: plain text, log axes, colour scales and legends."""

import html
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any
from unicodedata import east_asian_width

import matplotlib as mpl
import numpy as np
from matplotlib import font_manager
from matplotlib.colors import Normalize, to_hex
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.stats.arrays import Floats

_DOTS_PER_INCH = 100
# Matplotlib's own font has no Chinese, Japanese or Korean.
_WIDE_FONTS = ("Noto Sans CJK JP", "WenQuanYi Zen Hei", "Arial Unicode MS", "Microsoft YaHei")


@dataclass(frozen=True)
class ColorScale:
    """A Matplotlib colour map stretched between two values."""

    low: float
    high: float
    label: str = ""
    cmap: str = "viridis"

    def palette(self) -> list[str]:
        return [to_hex(color) for color in mpl.colormaps[self.cmap](np.linspace(0, 1, 64))]


class Matplotlib:
    name = "matplotlib"

    def __init__(self) -> None:
        self.draw = import_module(f"arviz_plots.backend.{self.name}")

    def figure_kwargs(self, width: float, height: float) -> dict[str, Any]:
        return {"figsize": (width, height), "layout": "constrained"}

    def plain(self, text: str) -> str:
        return text.replace("$", r"\$")

    def font_size(self, points: float) -> Any:
        return points

    def marker_size(self, diameter: float) -> float:
        return diameter**2

    def vertical_center(self) -> str:
        return "center"

    def log_axis(self, target: Any, axis: str) -> None:
        target.set(**{f"{axis}scale": "log"})
        ticks = getattr(target, f"{axis}axis")
        ticks.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        low, high = getattr(target, f"get_{axis}lim")()
        if high < 1000 * low:
            ticks.set_major_locator(LogLocator(subs=(1, 3) if high > 30 * low else (1, 2, 5)))
        if high < 7 * low:
            ticks.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10]))
        ticks.set_minor_formatter(NullFormatter())

    def beside(self, target: Any, y: list[float], texts: list[str]) -> None:
        axis = target.secondary_yaxis("right")
        axis.set_yticks(y, texts, size=8)
        axis.tick_params(length=0)
        axis.spines["right"].set_visible(False)

    def cells(self, target: Any, x: Floats, y: Floats, values: Floats, scale: ColorScale) -> Any:
        norm = Normalize(scale.low, scale.high)
        return target.pcolormesh(x, y, values, norm=norm, cmap=scale.cmap, shading="flat")

    def dots(
        self, target: Any, x: Floats, y: Floats, values: Floats, scale: ColorScale, size: float
    ) -> Any:
        norm = Normalize(scale.low, scale.high)
        return target.scatter(x, y, c=values, s=size**2, norm=norm, cmap=scale.cmap, linewidths=0)

    def color_bar(self, target: Any, artist: Any, label: str) -> None:
        bar = target.figure.colorbar(artist, ax=target, fraction=0.08, aspect=25)
        bar.set_label(label, size=9)
        bar.ax.tick_params(labelsize=8)

    def finish(
        self, figure: Any, targets: list[Any], keys: Mapping[str, Any], caption: str
    ) -> None:
        for target in targets:
            target.spines[["top", "right"]].set_visible(False)
            for line in target.lines:
                line.set_solid_capstyle("butt")  # So that a bar ends where its data do.
            target.xaxis.get_offset_text().set_size(8)
            target.yaxis.get_offset_text().set_size(8)
        if keys:
            inches = [0.6 + 0.07 * len(label) for label in keys]
            room = figure.get_figwidth()
            figure.legend(
                list(keys.values()),
                list(keys),
                loc="outside lower center",
                ncols=len(keys) if sum(inches) < room else max(1, int(room / max(inches))),
                fontsize=9,
                frameon=False,
            )
        if caption:
            figure.suptitle(caption, size=9, weight="normal", wrap=True)
        for text in figure.findobj(mpl.text.Text):
            if any(east_asian_width(letter) in "WF" for letter in text.get_text()):
                text.set_fontfamily([*text.get_fontfamily(), *_installed_wide_fonts()])


@cache
def _installed_wide_fonts() -> list[str]:
    return [name for name in _WIDE_FONTS if name in font_manager.get_font_names()]


class Bokeh(Matplotlib):
    name = "bokeh"

    def figure_kwargs(self, width: float, height: float) -> dict[str, Any]:
        dots = (width * _DOTS_PER_INCH, height * _DOTS_PER_INCH)
        return {"figsize": dots, "figsize_units": "dots"}

    def plain(self, text: str) -> str:
        # A zero-width space breaks the delimiters that would start MathJax.
        return re.sub(r"(\$(?=\$)|\\(?=[\[(]))", "\\1\u200b", text)

    def font_size(self, points: float) -> Any:
        return f"{points}pt"

    def marker_size(self, diameter: float) -> float:
        return 1.4 * diameter

    def vertical_center(self) -> str:
        return "middle"

    def log_axis(self, target: Any, axis: str) -> None:
        from bokeh.models import LogScale, LogTicker, PrintfTickFormatter

        target.update(**{f"{axis}_scale": LogScale()})
        for ticks in getattr(target, f"{axis}axis"):
            ticks.update(ticker=LogTicker(), formatter=PrintfTickFormatter(format="%.6g"))

    def beside(self, target: Any, y: list[float], texts: list[str]) -> None:
        from bokeh.models import FixedTicker, LinearAxis

        axis = LinearAxis(axis_line_color=None, major_tick_line_color=None)
        labels = dict(zip(y, texts, strict=True))
        axis.update(ticker=FixedTicker(ticks=y), major_label_overrides=labels)
        target.add_layout(axis, "right")

    def cells(self, target: Any, x: Floats, y: Floats, values: Floats, scale: ColorScale) -> Any:
        left, bottom = (edges.ravel() for edges in np.meshgrid(x[:-1], y[:-1]))
        right, top = (edges.ravel() for edges in np.meshgrid(x[1:], y[1:]))
        source = {"left": left, "right": right, "bottom": bottom, "top": top}
        return target.quad(
            **{side: side for side in source},
            source=source | {"value": values.ravel()},
            fill_color=self._colors(scale),
            line_color=None,
        )

    def dots(
        self, target: Any, x: Floats, y: Floats, values: Floats, scale: ColorScale, size: float
    ) -> Any:
        source = {"x": x, "y": y, "value": values}
        colors, size = self._colors(scale), self.marker_size(size)
        return target.scatter("x", "y", source=source, fill_color=colors, line_width=0, size=size)

    def _colors(self, scale: ColorScale) -> Any:
        from bokeh.transform import linear_cmap

        return linear_cmap("value", scale.palette(), scale.low, scale.high, nan_color="#ffffff00")

    def color_bar(self, target: Any, artist: Any, label: str) -> None:
        target.add_layout(artist.construct_color_bar(title=label, width=12), "right")

    def finish(
        self, figure: Any, targets: list[Any], keys: Mapping[str, Any], caption: str
    ) -> None:
        from bokeh.models import Plot
        from bokeh.models.annotations.legends import Legend, LegendItem
        from bokeh.models.widgets.markups import Div

        rows = [row for _, row, *_ in figure.children]
        columns = 1 + max(column for _, _, column, *_ in figure.children)
        if keys:
            # A legend can only show glyphs of its own plot, so an empty strip holds copies.
            shown = {label: key.clone(visible=False) for label, key in keys.items()}
            items = [LegendItem(label=label, renderers=[key]) for label, key in shown.items()]
            width = sum(target.width for target in targets[:columns])
            ncols = max(1, width // (50 + 7 * max(map(len, keys))))
            strip = Plot(
                width=width,
                height=30 + 24 * -(-len(keys) // ncols),
                renderers=list(shown.values()),
                outline_line_color=None,
                toolbar_location=None,
            )
            legend = Legend(ncols=ncols, location="center", inactive_fill_alpha=0)
            legend.update(items=items)
            strip.add_layout(legend)
            figure.children.append((strip, max(rows) + 1, 0, 1, columns))
        if caption:
            note = Div(text=caption, render_as_text=True, disable_math=True)
            figure.children.append((note, max(rows) + 2, 0, 1, columns))


class Plotly(Matplotlib):
    name = "plotly"

    def figure_kwargs(self, width: float, height: float) -> dict[str, Any]:
        dots = (width * _DOTS_PER_INCH + 120, height * _DOTS_PER_INCH + 160)
        return {"figsize": dots, "figsize_units": "dots"}

    def plain(self, text: str) -> str:
        return html.escape(text, quote=False).replace("$", "&#36;")

    def font_size(self, points: float) -> Any:
        return round(1.3 * points)

    def marker_size(self, diameter: float) -> float:
        return (1.4 * diameter) ** 2

    def vertical_center(self) -> str:
        return "middle"

    def log_axis(self, target: Any, axis: str) -> None:
        getattr(target, f"update_{axis}axes")(type="log")

    def beside(self, target: Any, y: list[float], texts: list[str]) -> None:
        axis = target.figure.get_subplot(target.row, target.col).xaxis
        left, right = axis.domain
        axis.domain = left, left + 0.62 * (right - left)
        place = {"x": 1.02, "xref": "x domain", "xanchor": "left", "showarrow": False}
        for at, text in zip(y, texts, strict=True):
            target.add_annotation(y=at, text=text, font_size=self.font_size(8), **place)

    def cells(self, target: Any, x: Floats, y: Floats, values: Floats, scale: ColorScale) -> Any:
        colors = {"zmin": scale.low, "zmax": scale.high, "colorscale": scale.palette()}
        target.add_heatmap(x=x, y=y, z=values, showscale=False, **colors)
        return target.figure.data[-1]

    def dots(
        self, target: Any, x: Floats, y: Floats, values: Floats, scale: ColorScale, size: float
    ) -> Any:
        colors = {"cmin": scale.low, "cmax": scale.high, "colorscale": scale.palette()}
        marker = {"color": values, "size": 1.4 * size, **colors}
        target.add_scatter(x=x, y=y, mode="markers", marker=marker, showlegend=False)
        return target.figure.data[-1]

    def color_bar(self, target: Any, artist: Any, label: str) -> None:
        frame = target.figure.get_subplot(target.row, target.col)
        (_, right), (bottom, top) = frame.xaxis.domain, frame.yaxis.domain
        place = {"x": right, "y": (bottom + top) / 2, "len": top - bottom, "thickness": 12}
        colored = artist if artist.type == "heatmap" else artist.marker
        colored.update(showscale=True, colorbar={"title": {"text": label, "side": "right"}} | place)

    def finish(
        self, figure: Any, targets: list[Any], keys: Mapping[str, Any], caption: str
    ) -> None:
        for label, trace in keys.items():
            key = trace.to_plotly_json() | {"x": [None], "y": [None]}
            figure.add_trace(key | {"name": label, "showlegend": True})
        figure.update_layout(
            title={"text": caption.replace("\n", "<br>"), "font_size": 12},
            legend_traceorder="normal",
            legend={"orientation": "h", "yref": "container", "y": 0, "yanchor": "bottom"},
            margin={"t": 80, "r": 30},
        )


Backend = Matplotlib
_BACKENDS = {backend.name: backend for backend in (Matplotlib, Bokeh, Plotly)}


def backend_named(name: str) -> Backend:
    """Load a back end, or say why it cannot be used."""
    if name not in _BACKENDS:
        raise SensitivityError(f"backend must be one of {list(_BACKENDS)}, not {name!r}.")
    try:
        return _BACKENDS[name]()
    except ImportError as error:
        raise SensitivityError(
            f"This back end needs `pip install 'arviz-plots[{name}]'`."
        ) from error
