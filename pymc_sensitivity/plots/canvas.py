"""The set-up that every plot shares: a `PlotCollection` whose panels draw named visuals."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import xarray as xr
from arviz_base import rcParams
from arviz_plots import PlotCollection
from numpy.typing import ArrayLike

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.plots.backends import ColorScale, backend_named
from pymc_sensitivity.plots.labels import DELIBERATE_DOLLAR
from pymc_sensitivity.results.selection import match_names

#: From a visual's name to keyword arguments for it, or to False to leave it out.
Visuals = Mapping[str, Mapping[str, Any] | bool] | None

#: The variable under which `PlotCollection.viz` holds the artists.
VARIABLE = "sensitivity"
UNRELIABLE = "#d62728"
#: The style of a point whose estimate is unreliable.
DOUBTED: dict[str, Any] = {"color": UNRELIABLE, "facecolor": "B0", "label": "unreliable estimate"}
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_TEXT_VISUALS = ("title", "xlabel", "ylabel", "legend", "caption")


class Canvas:
    """A figure under construction.

    `facets` maps each of at most two dimensions to its values: two make rows and columns, one
    wraps after `col_wrap` panels, none gives a single panel. `names` lists the plot's visuals
    beside "title", "xlabel", "ylabel", "legend" and "caption". `panel_size` is in inches. The
    remaining arguments are the user's, as in arviz-plots.
    """

    def __init__(
        self,
        facets: Mapping[str, Sequence[Any] | np.ndarray],
        names: Sequence[str],
        *,
        panel_size: tuple[float, float] = (3.4, 2.6),
        plot_collection: PlotCollection | None = None,
        backend: str | None = None,
        visuals: Visuals = None,
        **pc_kwargs: Any,
    ) -> None:
        self.visuals = dict(visuals or {})
        if self.visuals:
            match_names(list(self.visuals), [*names, *_TEXT_VISUALS], argument="visuals")
        if plot_collection is not None:
            backend = plot_collection.backend
        self.backend = backend_named(backend or rcParams["plot.backend"])
        coords = {dim: list(values) for dim, values in facets.items()} or {"panel": [0]}
        self._template = xr.DataArray(
            np.full([len(values) for values in coords.values()], None), coords, list(coords)
        )
        self._artists: dict[str, xr.DataArray] = {}
        self._keys: dict[str, Any] = {}
        self._targets: list[Any] = []
        self.collection = plot_collection or self._new_collection(panel_size, pc_kwargs)

    def _new_collection(
        self, panel_size: tuple[float, float], pc_kwargs: dict[str, Any]
    ) -> PlotCollection:
        dims, count = self._template.dims, self._template.size
        most = rcParams["plot.max_subplots"]
        if count == 0:
            raise SensitivityError("There is nothing to plot: no row of the result is selected.")
        if most is not None and count > most:
            raise SensitivityError(
                f"The plot would have {count} panels. Select fewer, or raise "
                f"arviz_base.rcParams['plot.max_subplots'], which is {most}."
            )
        make: Callable[..., PlotCollection]
        if len(dims) == 2:
            rows, columns = self._template.shape
            make, layout = PlotCollection.grid, {"rows": [dims[0]], "cols": [dims[1]]}
        else:
            columns = min(count, pc_kwargs.setdefault("col_wrap", 2 if count == 4 else 3))
            rows = math.ceil(count / columns)
            make, layout = PlotCollection.wrap, {"cols": [dims[0]]}
        figure_kwargs = dict(pc_kwargs.pop("figure_kwargs", {}))
        size = (max(columns * panel_size[0], 5), rows * panel_size[1] + 0.6)
        defaults = self.backend.figure_kwargs(*size)
        if "figsize" in figure_kwargs:
            defaults.pop("figsize_units", None)
        return make(
            xr.zeros_like(self._template, dtype=float).to_dataset(name=VARIABLE),
            backend=self.backend.name,
            figure_kwargs=defaults | figure_kwargs,
            **(layout | pc_kwargs),
        )

    def panel(self, **selection: Any) -> "Panel":
        """Return the panel at one value of each facet."""
        selection = selection or {"panel": 0}
        try:
            target = self.collection.get_target(VARIABLE, selection)
        except KeyError as error:
            raise SensitivityError(f"plot_collection has no panel for {selection}.") from error
        if not any(target is seen for seen in self._targets):
            self._targets.append(target)
            self.backend.draw.ticklabel_props(target, size=self.backend.font_size(8))
        return Panel(self, target, selection)

    def plain(self, text: Any) -> str:
        """Escape text so that the back end shows it as it is."""
        printable = _CONTROL_CHARACTERS.sub("?", str(text))
        return self.backend.plain(printable).replace(DELIBERATE_DOLLAR, "$")

    def keep(self, name: str, selection: Mapping[Any, Any], artist: Any, label: str) -> None:
        """File an artist under its visual's name and, if it has a label, in the legend."""
        if name not in self._artists:
            self._artists[name] = self._template.copy()
        where = tuple(self._template.indexes[d].get_loc(selection[d]) for d in self._template.dims)
        self._artists[name].values[where] = artist
        if label:
            self._keys.setdefault(self.plain(label), artist)

    def finish(self, caption: str = "") -> PlotCollection:
        """Add the legend and a line about the whole figure, and return the collection."""
        for name, artists in self._artists.items():
            self.collection.viz[name] = xr.DataTree(artists.to_dataset(name=VARIABLE))
        self.backend.finish(
            self.collection.viz["figure"].item(),
            self._targets,
            {} if self.visuals.get("legend") is False else self._keys,
            "" if self.visuals.get("caption") is False else self.plain(caption),
        )
        return self.collection


class Panel:
    """One set of axes. Each drawing method takes first the name of the visual that it draws.

    Styles are arviz-plots' portable ones: `color` ("C0" to "C9", or "B1" to "B3" for greys),
    `alpha`, `width`, and `linestyle` or `marker` ("C0" to "C3"). A `label` goes in the legend.
    """

    def __init__(self, canvas: Canvas, target: Any, selection: Mapping[str, Any]) -> None:
        self.canvas = canvas
        self.target = target
        self.selection = selection
        self._backend = canvas.backend
        self._draw = canvas.backend.draw

    def _visual(self, name: str, draw: Callable[..., Any], *args: Any, **style: Any) -> Any:
        asked = self.canvas.visuals.get(name, True)
        if asked is False:
            return None
        label = style.pop("label", "")
        collection = self.canvas.collection
        if style.get("color") == "C0" and "color" in collection.aes_set:
            style |= collection.get_aes_kwargs(["color"], VARIABLE, self.selection)
        artist = draw(*args, self.target, **(style | ({} if asked is True else dict(asked))))
        self.canvas.keep(name, self.selection, artist, label)
        return artist

    def line(self, name: str, x: ArrayLike, y: ArrayLike, **style: Any) -> None:
        self._visual(name, self._draw.line, *_arrays(x, y), **{"color": "C0", "width": 1.6} | style)

    def band(self, name: str, x: ArrayLike, low: ArrayLike, high: ArrayLike, **style: Any) -> None:
        style = {"color": "C0", "alpha": 0.25} | style
        self._visual(name, self._draw.fill_between_y, *_arrays(x, low, high), **style)

    def segments(
        self, name: str, x0: ArrayLike, x1: ArrayLike, y0: ArrayLike, y1: ArrayLike, **style: Any
    ) -> None:
        """Join each (x0, y0) to its (x1, y1): error bars, stems."""
        x0, x1, y0, y1 = _arrays(x0, x1, y0, y1)
        gap = np.full(x0.shape, np.nan)
        self.line(name, np.c_[x0, x1, gap].ravel(), np.c_[y0, y1, gap].ravel(), **style)

    def points(
        self, name: str, x: ArrayLike, y: ArrayLike, *, size: float = 5, **style: Any
    ) -> None:
        """Draw markers `size` points across; `facecolor="B0"` makes them hollow."""
        style = {"color": "C0", "width": 1, "size": self._backend.marker_size(size)} | style
        self._visual(name, self._draw.scatter, *_arrays(x, y), **style)

    def hline(self, name: str, y: float, **style: Any) -> None:
        """Rule across the panel. Plotly shows it only if something is already drawn there."""
        self._visual(name, self._draw.hline, y, **{"color": "B3", "width": 0.8} | style)

    def vline(self, name: str, x: float, **style: Any) -> None:
        self._visual(name, self._draw.vline, x, **{"color": "B3", "width": 0.8} | style)

    def rule(self, name: str, x: float, **style: Any) -> None:
        """A `vline` that the axis widens to show."""
        self._draw.scatter(*_arrays(x, 0), self.target, alpha=0)
        self.vline(name, x, **style)

    def beside(self, name: str, y: ArrayLike, texts: Sequence[str]) -> None:
        """Write a column of text to the right of the panel."""
        if self.canvas.visuals.get(name) is not False:
            plain = list(map(self.canvas.plain, texts))
            self._backend.beside(self.target, np.asarray(y).tolist(), plain)

    def text(
        self,
        name: str,
        x: float,
        y: float,
        text: str,
        *,
        size: float = 8,
        align: Literal["left", "center", "right"] = "center",
        **style: Any,
    ) -> None:
        place = {"horizontal_align": align, "vertical_align": self._backend.vertical_center()}
        style = {"color": "B1", "size": self._backend.font_size(size)} | place | style
        self._visual(name, self._draw.text, x, y, self.canvas.plain(text), **style)

    def cells(
        self,
        name: str,
        x_edges: ArrayLike,
        y_edges: ArrayLike,
        values: ArrayLike,
        scale: ColorScale,
    ) -> None:
        """Colour a grid of `values`, shaped (y, x). The scale's label asks for a colour bar."""
        arrays = (np.asarray(array, dtype=float) for array in (x_edges, y_edges, values))
        self._colored(name, self._backend.cells, scale, *arrays)

    def dots(
        self,
        name: str,
        x: ArrayLike,
        y: ArrayLike,
        values: ArrayLike,
        scale: ColorScale,
        size: float = 7,
    ) -> None:
        """Draw markers coloured by `values`. The scale's label asks for a colour bar."""
        self._colored(name, self._backend.dots, scale, *_arrays(x, y, values), size=size)

    def _colored(
        self, name: str, draw: Callable[..., Any], scale: ColorScale, *args: Any, **style: Any
    ) -> None:
        def with_scale(target: Any, cmap: str = scale.cmap, **kwargs: Any) -> Any:
            return draw(target, *args, ColorScale(scale.low, scale.high, cmap=cmap), **kwargs)

        artist = self._visual(name, with_scale, **style)
        if artist is not None and scale.label:
            self._backend.color_bar(self.target, artist, self.canvas.plain(scale.label))

    def label(self, *, title: str = "", x: str = "", y: str = "") -> None:
        """Set the title and the axes' labels."""
        for name, text, size in (("title", title, 10), ("xlabel", x, 9), ("ylabel", y, 9)):
            if text:
                draw, font_size = getattr(self._draw, name), self._backend.font_size(size)
                self._visual(name, draw, self.canvas.plain(text), size=font_size)

    def ticks(
        self, axis: Literal["x", "y"], at: ArrayLike, labels: Sequence[str], **style: Any
    ) -> None:
        texts = [self.canvas.plain(label) for label in labels]
        getattr(self._draw, f"{axis}ticks")(np.asarray(at).tolist(), texts, self.target, **style)

    def limits(self, axis: Literal["x", "y"], low: float, high: float) -> None:
        """Fix the range of a linear axis."""
        getattr(self._draw, f"{axis}lim")((float(low), float(high)), self.target)

    def log_axis(self, axis: Literal["x", "y"] = "x") -> None:
        """Make an axis logarithmic, once its data are drawn."""
        self._backend.log_axis(self.target, axis)


def _arrays(*values: ArrayLike) -> list[np.ndarray]:
    arrays = (np.atleast_1d(np.asarray(value, dtype=float)) for value in values)
    return [np.where(np.isfinite(array), array, np.nan) for array in np.broadcast_arrays(*arrays)]
