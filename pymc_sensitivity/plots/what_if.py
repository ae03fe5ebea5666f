"""The posterior under alternative priors: a forest plot or an overlay of densities."""

import json
from collections import defaultdict
from collections.abc import Mapping
from numbers import Real
from typing import Any, Literal

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection

from pymc_sensitivity.arguments import checked
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.plots.canvas import Canvas, Panel, Visuals
from pymc_sensitivity.plots.labels import row_labels, shortened, wrapped
from pymc_sensitivity.plots.prior_curves import colour_of, draw_priors
from pymc_sensitivity.results.comparison import (
    Comparison,
    Outcome,
    comparisons,
    interval_name,
    leading,
    ratio_labels,
    read_compared,
)
from pymc_sensitivity.results.schema import Kind
from pymc_sensitivity.results.selection import Coords, FilterVars, Names, match_names, select

_CURVES = ("draws", "nominal", "alternative")
_VISUALS = (*_CURVES, "reference", "threshold", "interval", "mean", "figures")
_MOST_PRIORS, _USUAL_QUANTITIES, _MOST_QUANTITIES, _MOST_REASONS = 4, 6, 24, 3


@checked
def plot_what_if(
    result: xr.Dataset,
    *,
    kind: Literal["forest", "density"] = "forest",
    priors: bool = True,
    ratios: Names = None,
    log: bool | None = None,
    reference: float | Mapping[str, float] | None = None,
    var_names: Names = None,
    filter_vars: FilterVars = None,
    coords: Coords = None,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    labeller: Any = None,
    visuals: Visuals = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Draw each quantity under the nominal prior and under each alternative.

    Parameters
    ----------
    result : Dataset
        From `what_if`.
    kind : "forest" or "density"
        Estimates with their intervals, or the posterior densities of continuous quantities.
    priors : bool, default True
        Whether to start with a panel for each changed prior.
    ratios : str or list of str, optional
        Quantities on a log scale, such as a log odds ratio, to show exponentiated.
    log : bool, optional
        Whether positive quantities get a logarithmic axis. By default only `ratios` do.
    reference : float or dict, optional
        Where to draw a line, for all quantities but probabilities, or by name. By default at 1 for
        `ratios`, and otherwise at 0 if that is near.
    var_names, filter_vars, coords : optional
        Select quantities, as in ArviZ. By default the decisions and the quantities that `what_if`
        was asked for, or six: those of each variable that move most.
    plot_collection, backend, labeller, **pc_kwargs : optional
        As in arviz-plots.
    visuals : dict, optional
        Styles, or False, for "draws", "nominal", "alternative", "reference", "threshold",
        "interval" and "mean". False for "figures" leaves out the numbers beside a forest plot.

    Examples
    --------
    >>> result = pms.what_if(idata, {"tau": pm.HalfNormal.dist(1)}, model=model)
    >>> forest = pms.plot_what_if(result, var_names="tau", priors=False, log=True)
    >>> overlay = pms.plot_what_if(result, kind="density")
    """
    if kind not in ("forest", "density"):
        raise SensitivityError(f'kind must be "forest" or "density", not {kind!r}.')
    result = read_compared(result, Kind.WHAT_IF)
    if "priors" not in result.attrs:
        raise SensitivityError("Pass the result that what_if returns, with its attributes.")
    as_ratios, lines = ratio_labels(result, ratios), references(result, reference)
    result = select(result, var_names=var_names, filter_vars=filter_vars, coords=coords)
    total = result.sizes["quantity"]
    if kind == "density":
        total = int((result["quantity_kind"] == "continuous").sum())
        result = _with_densities(result)
    if var_names is None:
        result = leading(result, _USUAL_QUANTITIES, _MOST_QUANTITIES)
    compared, labels = comparisons(result, as_ratios), row_labels(result, "quantity", labeller)
    names = result["alternative"].values.tolist()
    stored = json.loads(result.attrs["priors"])
    keys = list(dict.fromkeys(key for name in names for key in stored[name])) if priors else []
    titles = {f"prior of {key}": key for key in keys[:_MOST_PRIORS]}
    size = (4.2, 2.6)
    if kind == "forest":
        size = (5.6 if titles else 7, max(2.2 if titles else 0, 1.1 + 0.24 * len(names)))
        pc_kwargs.setdefault("col_wrap", 2 if titles or len(labels) > _USUAL_QUANTITIES else 1)
    canvas = Canvas(
        {"panel": [*titles, *labels]},
        _VISUALS,
        panel_size=size,
        plot_collection=plot_collection,
        backend=backend,
        visuals=visuals,
        **pc_kwargs,
    )
    for title, key in titles.items():
        panel = canvas.panel(panel=title)
        draw_priors(
            panel, {at: stored[n][key] for at, n in enumerate(names, 1) if key in stored[n]}
        )
        panel.label(title=shortened(title), y="density")
    for one in compared:
        panel = canvas.panel(panel=one.quantity)
        is_positive = _ends(one).size > 0 and _ends(one).min() > 0
        on_log = is_positive and (one.is_ratio if log is None else log)
        on_log = on_log and one.statistic != "probability"
        if kind == "forest":
            forest(panel, one, interval_name(result), coloured=bool(titles))
        else:
            _overlay(panel, one, json.loads(result.attrs["densities"]), on_log)
        reference_line(panel, one, lines.get(one.quantity), on_log)
        if on_log:
            panel.log_axis()
        panel.label(title=one.title(labels[one.quantity]))
    notes = withheld(compared)
    if len(compared) < total:
        notes.append(f"Showing {len(compared)} of {total:,} quantities.")
    if len(keys) > _MOST_PRIORS:
        notes.append(f"Showing {_MOST_PRIORS} of the {len(keys)} changed priors.")
    return canvas.finish("\n".join(wrapped(note, 100) for note in notes))


def _with_densities(result: xr.Dataset) -> xr.Dataset:
    kept = np.isin(result["quantity"], list(json.loads(result.attrs.get("densities", "{}"))))
    if not kept.any():
        raise SensitivityError(
            "The result holds no density of these quantities. what_if keeps those of up to 40 "
            "continuous ones: run it again, with the ones to draw in var_names."
        )
    return result.isel(quantity=kept)


def references(result: xr.Dataset, reference: Any) -> dict[str, float]:
    labels, variables = result["quantity"].values, result["quantity_variable"].values
    if reference is None:
        return {}
    if not isinstance(reference, Mapping):
        reference = dict.fromkeys(labels[result["quantity_kind"] != "probability"], reference)
    elif reference:
        match_names(list(reference), [*{*variables, *labels}], argument="reference")
    if not all(isinstance(at, Real) and np.isfinite(float(at)) for at in reference.values()):
        raise SensitivityError("reference must be a number, or a dict from names to numbers.")
    pairs = zip(labels, variables, strict=True)
    return {label: reference.get(label, reference.get(variable)) for label, variable in pairs}


def _ends(one: Comparison) -> np.ndarray:
    ends = np.array([(row.lower, row.estimate, row.upper) for row in one.rows])
    return np.asarray(ends[np.isfinite(ends)])


def reference_line(panel: Panel, one: Comparison, at: float | None, on_log: bool) -> None:
    ends = _ends(one)
    if not ends.size:
        return
    if at is None and one.statistic != "probability":
        # A far line would squeeze the intervals.
        is_near = max(ends.min(), -ends.max()) <= np.ptp(ends)
        at = 1 if one.is_ratio else 0 if is_near else None
    if at is not None and (at > 0 or not on_log):
        panel.rule("reference", at, color="B1")
    if np.isfinite(one.required):
        panel.rule("threshold", one.required, color="B1", linestyle="C1", width=1.2)


def forest(panel: Panel, one: Comparison, interval: str, coloured: bool, height: int = 0) -> None:
    """With room for `height` rows, if it has fewer."""
    is_event, figures = one.statistic == "probability", []
    for at, row in enumerate(one.rows):
        if row.reason:
            figures.append("withheld")
            continue
        colour, ends = colour_of(at if coloured else 0), [row.lower, row.upper]
        if is_event:
            ends = list(np.clip([row.estimate - 2 * row.mcse, row.estimate + 2 * row.mcse], 0, 1))
        panel.line("interval", ends, -at, color=colour)
        panel.points("mean", row.estimate, -at, color=colour, size=5 if at else 7)
        said = "" if row.outcome is Outcome.NONE else f", {row.outcome}"
        figures.append(one.written(row) + said)
    if not one.rows[0].reason:
        panel.vline("nominal", one.rows[0].estimate, linestyle="C2")
    places = -np.arange(len(one.rows))
    panel.ticks("y", places, [shortened(row.name, 30) for row in one.rows])
    panel.limits("y", 0.4 - max(len(places), height), 0.6)
    panel.beside("figures", places, figures)
    if not is_event:
        panel.label(x=f"{one.estimand} and {interval} interval")
    else:
        errors = " ± 2 MC errors" if any(row.mcse >= 0 for row in one.rows) else ""
        needs = f"; dashed: the {one.required:g} needed" if np.isfinite(one.required) else ""
        panel.label(x=f"probability{errors}{needs}")


def _overlay(panel: Panel, one: Comparison, stored: dict[str, Any], on_log: bool) -> None:
    own, top = stored[one.quantity], 0.0
    curves = [own["nominal"], *(own["alternatives"][row.name] for row in one.rows[1:])]
    for at, (row, curve) in enumerate(zip(one.rows, curves, strict=True)):
        if row.reason or curve is None:
            continue
        x = np.linspace(*curve["ends"], num=len(curve["heights"]))  # type: ignore[call-overload]
        density = np.array(curve["heights"]) * curve["peak"] / 1000
        if one.is_ratio:
            x = np.exp(x)
            density = density / x
        if on_log:  # So that area is still probability.
            x, density = x[x > 0], (density * x)[x > 0]
        style = {"color": colour_of(at), "label": shortened(row.name, 30)}
        if at:
            panel.line("alternative", x, density, width=1.3, **style)
        else:
            panel.line("nominal", x, density, width=2.4, **style)
        top = max(top, density.max())
    panel.limits("y", 0, 1.05 * top or 1)
    panel.label(y="density of the logarithm" if on_log else "posterior density")


def withheld(compared: list[Comparison]) -> list[str]:
    names = defaultdict[str, dict[str, None]](dict)
    for one in compared:
        for row in one.rows:
            if row.reason:
                names[row.reason][shortened(row.name, 30)] = None
    notes = [f"Withheld ({', '.join(own)}): {reason}." for reason, own in names.items()]
    if len(notes) > _MOST_REASONS:
        return [*notes[:_MOST_REASONS], "The table gives the other reasons."]
    return notes
