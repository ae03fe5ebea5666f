"""What the plots of worst cases, contamination bounds and tipping points share.

Each has a row for a prior and a quantity: the priors on the left, and their effect on the right.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.plots.canvas import Canvas, Panel
from pymc_sensitivity.plots.labels import row_labels
from pymc_sensitivity.results.analyses import ANALYSES, Analysis
from pymc_sensitivity.results.migrate import read_as
from pymc_sensitivity.results.schema import Kind
from pymc_sensitivity.results.selection import select
from pymc_sensitivity.stats.arrays import Floats

NOMINAL = "B1"
_COLOURS = {"lower": "C0", "upper": "C1"}
_LEGENDS = {"lower": "lowers it most", "upper": "raises it most"}
_NOISE = {"noise": "standardised noise of ", "score": "normal score of "}


@dataclass
class Pair:
    """One row of a figure."""

    data: xr.Dataset
    left: Panel
    right: Panel
    prior: str
    quantity: str
    limits: tuple[float, float] = (0, 1)

    def __getitem__(self, name: str) -> Any:
        return self.data[name].values

    @property
    def discrete(self) -> bool:
        return bool(self["measure"] == "discrete")

    @property
    def subject(self) -> str:
        kind = "probability" if self["quantity_kind"] == "probability" else "mean"
        return f"{kind} of {self.quantity}"

    def frame(self, posteriors: Sequence[Floats] = (), places: Sequence[float] = ()) -> None:
        """Show these posteriors and places, and as much of the prior as leaves them legible."""
        spans = [self._span(mass, 0.002) for mass in (self["posterior_mass"], *posteriors)]
        low, high = np.min(spans), np.max(spans)
        width = high - low
        near = np.clip([p for p in places if np.isfinite(p)], low - 8 * width, high + 8 * width)
        bulk = np.clip(self._span(self["prior_mass"], 0.01), low - width / 2, high + width / 2)
        low, high = (end(np.r_[low, high, near, bulk]) for end in (np.min, np.max))
        margin = 0.04 * (high - low)
        self.limits = (low - margin, high + margin)
        axis = _NOISE.get(self["perturbed"].item(), "") + self.prior
        for panel in (self.left, self.right):
            panel.limits("x", *self.limits)
            panel.label(x=axis)

    def _span(self, mass: Floats, tail: float) -> Floats:
        below = np.nancumsum(mass) / np.nansum(mass)
        first, last = np.searchsorted(below, [tail, 1 - tail])
        return np.array([self["z_lower"][first], self["z_upper"][last]])

    def curve(self, panel: Panel, name: str, y: Floats, x: Any = None, **style: Any) -> Floats:
        """Draw the part of a curve that is in the frame, and return that part."""
        x = self["z"] if x is None else x
        inside = (x >= self.limits[0]) & (x <= self.limits[1])
        shown = np.convolve(inside, [1, 1, 1])[1:-1] > 0
        panel.line(name, x[shown], y[shown], **style)
        if self.discrete:
            panel.points(name, x[inside], y[inside], color=style["color"], size=3)
        return np.asarray(y[inside])

    def densities(self, panel: Panel, nominal: Floats, changed: Sequence["Changed"]) -> float:
        """Draw a nominal density and changed ones, and return the height of the panel."""
        drawn = [self.curve(panel, "nominal", nominal, color=NOMINAL, label="nominal")]
        drawn += [self.curve(panel, "changed", c.density, c.z, **c.style) for c in changed]
        # A pole would flatten every other curve.
        peak, usual = np.nanpercentile(np.nan_to_num(np.concatenate(drawn), posinf=0), [100, 60])
        pole = not self.discrete and np.nan_to_num(drawn[0])[[0, -1]].max() > 20 * np.median(
            drawn[0]
        )
        top = 1.1 * (min(peak, 5 * usual) if pole else peak) or 1
        panel.limits("y", 0, top)
        panel.label(y="probability" if self.discrete else "density")
        return float(top)

    def contaminated(self, epsilon: float, ends: Sequence[tuple[float, dict[str, Any]]]) -> None:
        """The nominal prior, and that with each contaminant: a point mass or a uniform."""
        z, rest, mode = self["z"], (1 - epsilon) * self["prior_density"], float(self["mode"])
        changed, spikes = [], []
        for end, style in ends:
            low, high = np.sort([end if np.isnan(mode) else mode, end])
            if self.discrete:
                block = epsilon * ((z >= low) & (z <= high)) / (high - low + 1)
                changed.append(Changed(rest + block, style))
            elif high - low < 0.01 * np.ptp(self.limits):
                changed.append(Changed(rest, style))
                spikes.append((end, style))
            else:
                at = np.sort(
                    np.r_[
                        z[np.isfinite(z)], low, high, np.nextafter([low, high], [-np.inf, np.inf])
                    ]
                )
                block = epsilon * ((at >= low) & (at <= high)) / (high - low)
                known = np.isfinite(z)
                changed.append(Changed(np.interp(at, z[known], rest[known]) + block, style, at))
        top = self.densities(self.left, self["prior_density"], changed)
        for end, style in spikes:
            self.left.line("changed", end, [0, 0.94 * top], **style)
            self.left.points("changed", end, 0.94 * top, color=style["color"])

    def blank(self) -> None:
        self.left.text("note", 0.5, 0.5, "not computed")
        self.left.label(title=f"prior of {self.prior}")
        self.right.label(title=self.subject)


@dataclass(frozen=True)
class Changed:
    density: Floats
    style: dict[str, Any]
    z: Floats | None = None


def style_of(reliable: Any, colour: str, label: str) -> dict[str, Any]:
    """Dashed where unreliable, which then stays out of the legend's samples."""
    if reliable:
        return {"color": colour, "label": label}
    return {"color": colour, "linestyle": "C1", "label": f"{label} (unreliable)"}


def side_styles(pair: Pair) -> list[dict[str, Any]]:
    """The styles of the priors that lower and raise a mean most."""
    return [
        style_of(reliable, _COLOURS[side], _LEGENDS[side])
        for side, reliable in zip(pair["side"], pair["reliable"], strict=True)
    ]


def lay_out(
    result: Any,
    kind: Kind,
    names: Sequence[str],
    top: int,
    selection: dict[str, Any],
    labeller: Any,
    **options: Any,
) -> tuple[Canvas, list[Pair], str]:
    """A figure with these visuals, its rows that have something to draw, and what it leaves out."""
    analysis = ANALYSES[kind]
    result = read_as(result, kind, *analysis.needs, "prior_mass")
    chosen, omitted = _largest_pairs(result, analysis, top, selection)
    facets: dict[str, list[Any]] = {"pair": list(range(len(chosen))), "view": ["priors", "effect"]}
    visuals = ("nominal", "changed", "note", *names)
    canvas = Canvas(facets, visuals, panel_size=(4.2, 2.4), **options)
    pairs = []
    for at, data in enumerate(chosen):
        [prior], [quantity] = (
            row_labels(data, dim, labeller).values() for dim in ("prior", "quantity")
        )
        left, right = (canvas.panel(pair=at, view=view) for view in facets["view"])
        pair = Pair(data.isel(prior=0, quantity=0), left, right, prior, quantity)
        if np.isfinite(pair["prior_mass"]).any():
            pairs.append(pair)
        else:
            pair.blank()
    return canvas, pairs, omitted


def _largest_pairs(
    result: xr.Dataset, analysis: Analysis, top: int, selection: dict[str, Any]
) -> tuple[list[xr.Dataset], str]:
    if not isinstance(top, int) or top < 1:
        raise SensitivityError(f"top must be a positive whole number, not {top!r}.")
    for dim in ("quantity", "prior"):
        if dim not in result.dims:
            scalars = {n: (dim, [c.item()]) for n, c in result.coords.items() if _on(str(n), dim)}
            result = result.expand_dims(dim).assign_coords(scalars)
    result = select(result, **selection)
    sizes = analysis.size(result).fillna(-np.inf).transpose("prior", "quantity", ...).values
    if sizes.ndim > 2:
        sizes = sizes.max(axis=2)
    order = np.argsort(-sizes.ravel(), kind="stable")[:top]
    pairs = [
        result.isel(prior=[p], quantity=[q])
        for p, q in zip(*np.unravel_index(order, sizes.shape), strict=True)
    ]
    return pairs, f" Showing {top} of {sizes.size} pairs." if sizes.size > top else ""


def _on(name: str, dim: str) -> bool:
    return name in (f"{dim}_variable", f"{dim}_index")


def range_title(pair: Pair) -> str:
    """Such as "mean of x: 2.26 to ≥ 4.03"."""
    digits = int(
        np.clip(np.log10(1 + np.abs(pair["mean"]).max() / (np.ptp(pair["mean"]) or 1)), 1, 9)
    )
    lower, upper = (
        f"{sign if is_open else ''}{mean:.{digits + 2}g}"
        for mean, is_open, sign in zip(
            pair["mean"], pair["is_lower_bound"], ("≤ ", "≥ "), strict=True
        )
    )
    return f"{pair.subject}: {lower} to {upper}"
