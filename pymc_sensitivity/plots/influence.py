"""Influence functions: Figure 1 of Gustafson (1996)."""

from typing import Any

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection

from pymc_sensitivity.arguments import checked
from pymc_sensitivity.plots.canvas import UNRELIABLE, Canvas, Panel, Visuals
from pymc_sensitivity.plots.labels import row_labels, wrapped
from pymc_sensitivity.plots.ranking import first_view, left_off, most_pressing
from pymc_sensitivity.results.schema import WHOLE
from pymc_sensitivity.results.selection import Coords, FilterVars, Names, select
from pymc_sensitivity.results.trace import read_result
from pymc_sensitivity.stats.arrays import Floats

_VISUALS = ("influence", "band", "prior_density", "posterior_density", "zero", "note")
_AXIS_NOTES = {"noise": "standardised noise", "score": "normal score"}


@checked
def plot_influence(
    dt: Any,
    *,
    var_names: Names = None,
    filter_vars: FilterVars = None,
    coords: Coords = None,
    prior_var_names: Names = None,
    prior_coords: Coords = None,
    top: int | None = 5,
    max_quantities: int | None = 4,
    sharey: bool = False,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    labeller: Any = None,
    visuals: Visuals = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot where each prior matters: a row for each prior, a column for each quantity.

    Adding prior mass where a curve is positive raises the quantity's posterior mean. The band is
    two Monte Carlo errors wide on each side, and an unreliable curve is dashed and red. The prior
    and posterior densities lie behind, on a common scale.

    Parameters
    ----------
    dt : InferenceData, DataTree, Dataset or path
        A trace that has been through `compute_sensitivity`, or its `sensitivity` group.
    var_names, filter_vars, coords : optional
        Select quantities, as in ArviZ.
    prior_var_names, prior_coords : optional
        Select priors.
    top, max_quantities : int or None
        The most priors and quantities to draw; the most sensitive are kept. None draws all.
    sharey : bool
        Whether a column's panels share their vertical scale, so that priors compare by eye.
    visuals : mapping, optional
        From "influence", "band", "prior_density", "posterior_density", "zero", "note", "title",
        "xlabel" or "ylabel" to its keyword arguments or False; False also drops "legend" or
        "caption".
    plot_collection, backend, labeller, **pc_kwargs : optional
        As in arviz-plots.

    Examples
    --------
    >>> figure = pms.plot_influence(idata, var_names=["g1", "g3"], prior_var_names="tau")
    """
    whole = select(
        read_result(dt),
        var_names=var_names,
        filter_vars=filter_vars,
        coords=coords,
        prior_var_names=prior_var_names,
        prior_coords=prior_coords,
    )
    counts = top, max_quantities
    view = first_view(whole, counts, (prior_var_names, prior_coords), (var_names, coords))
    curved = view[0] & (whole["role"].values != WHOLE)
    group = most_pressing(whole, (curved, view[1]) if curved.any() else view, top, max_quantities)
    priors, quantities = (row_labels(group, dim, labeller) for dim in ("prior", "quantity"))
    canvas = Canvas(
        {"prior": list(priors), "quantity": list(quantities)},
        _VISUALS,
        panel_size=(2.6, 1.8) if max(len(priors), len(quantities)) > 2 else (3.2, 2.4),
        plot_collection=plot_collection,
        backend=backend,
        visuals=visuals,
        **pc_kwargs,
    )
    for row, prior in enumerate(priors):
        for column, quantity in enumerate(quantities):
            pair = group.isel(prior=row, quantity=column)
            panel = canvas.panel(prior=prior, quantity=quantity)
            _draw_pair(panel, pair, _range(group.isel(quantity=column) if sharey else pair))
            panel.label(
                title=wrapped(quantities[quantity], 26) if row == 0 else "",
                x=wrapped(_axis_label(pair, priors[prior]), 30),
                y=wrapped(f"influence of {priors[prior]}", 20) if column == 0 else "",
            )
    return canvas.finish(left_off(view, prior=len(priors), quantity=len(quantities)))


def _axis_label(pair: xr.Dataset, name: str) -> str:
    notes = [
        "pooled" if pair["role"].item().startswith("pooled") else "",
        _AXIS_NOTES.get(pair["perturbed"].item(), ""),
    ]
    if pair["constraint"].item() != "none":
        notes.append(f"{pair['constraint'].item().partition(' by ')[0]} held")
    return f"{name} ({', '.join(filter(None, notes))})" if any(notes) else name


def _draw_pair(panel: Panel, pair: xr.Dataset, limits: tuple[float, float]) -> None:
    known = np.isfinite(pair["z"].values)
    z, curve, error, prior, posterior = (
        pair[name].values[known]
        for name in ("z", "influence", "influence_mcse", "prior_density", "posterior_density")
    )
    if not np.isfinite(curve).any():
        absent = "no curve" if pair["role"].item() == WHOLE else "no estimate"
        panel.text("note", 0.5, 0.5, absent, color=UNRELIABLE)
        for axis in ("x", "y"):
            panel.limits(axis, 0, 1)
            panel.ticks(axis, [], [])
        return

    discrete = pair["measure"].item() == "discrete"
    logarithmic = not discrete and is_skewed_positive(z, posterior)
    if logarithmic:
        prior, posterior = prior * z, posterior * z
    low, high = curve - 2 * error, curve + 2 * error
    bottom, top = limits
    prior, posterior = _behind(np.array([prior, posterior]), bottom, top)
    style: dict[str, Any] = {"color": "C0", "label": "influence ± 2 MCSE"}
    if not pair["reliable"].item():
        style = {"color": UNRELIABLE, "label": "unreliable estimate"}

    if discrete:
        step = 0.12 * (np.diff(z).min() if z.size > 1 else 1)
        bar = {"width": min(7, 50 / z.size), "alpha": 0.35}
        panel.segments(
            "prior_density", z - step, z - step, bottom, prior, color="C1", label="prior", **bar
        )
        at = z + step
        panel.segments(
            "posterior_density", at, at, bottom, posterior, color="B3", label="posterior", **bar
        )
        panel.segments("band", z, z, low, high, color=style["color"], width=1)
        hollow = {} if pair["reliable"].item() else {"facecolor": "B0"}
        panel.points("influence", z, curve, size=4, **style, **hollow)
        if z.size <= 10:
            panel.ticks("x", z, [f"{value:g}" for value in z])
    else:
        panel.band(
            "posterior_density", z, bottom, posterior, color="B3", alpha=0.2, label="posterior"
        )
        panel.line("prior_density", z, prior, color="C1", alpha=0.6, width=1.1, label="prior")
        panel.band("band", z, low, high, color=style["color"])
        panel.line("influence", z, curve, linestyle="C0" if pair["reliable"] else "C1", **style)
    panel.hline("zero", 0)
    panel.limits("y", bottom, top)
    if logarithmic:
        panel.log_axis("x")


def is_skewed_positive(z: Floats, density: Floats) -> bool:
    """Tell whether a linear axis would press most of a density against its left edge."""
    if z[0] <= 0 or z[-1] < 30 * z[0]:
        return False
    mass = np.cumsum(np.nan_to_num(density, posinf=0) * np.gradient(z))
    return bool(z[np.searchsorted(mass, mass[-1] / 2)] < 0.1 * z[-1])


def _range(pairs: xr.Dataset) -> tuple[float, float]:
    """Cover zero, the curve and as much of its band as does not flatten the curve."""
    curve, error = pairs["influence"].values, pairs["influence_mcse"].values
    low, high = curve - 2 * error, curve + 2 * error
    finite = np.append(curve[np.isfinite(curve)], 0)
    span = np.ptp(finite) or 1
    bottom = max(np.fmin.reduce(np.append(low, finite)), finite.min() - span)
    top = min(np.fmax.reduce(np.append(high, finite)), finite.max() + span)
    return bottom - 0.06 * span, top + 0.06 * span


def _behind(densities: Floats, bottom: float, top: float) -> Floats:
    """Scale densities to the panel, letting a spike at a bound run off its top."""
    densities = np.nan_to_num(densities, posinf=0)
    tallest = min(densities.max(), 3 * densities[1].max() or np.inf) or 1
    return bottom + 0.9 * (top - bottom) * densities / tallest
