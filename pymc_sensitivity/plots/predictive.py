"""Where predictions change: by observation, on a map, or as densities."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection
from numpy.typing import ArrayLike

from pymc_sensitivity.arguments import checked
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.plots.backends import ColorScale
from pymc_sensitivity.plots.canvas import DOUBTED, UNRELIABLE, Canvas, Panel, Visuals
from pymc_sensitivity.plots.influence import is_skewed_positive
from pymc_sensitivity.plots.labels import row_labels, shortened, wrapped
from pymc_sensitivity.plots.ranking import check_count
from pymc_sensitivity.results.predictive import ranked_observations, select_observations
from pymc_sensitivity.results.schema import PREDICTIVE_GROUP
from pymc_sensitivity.results.selection import Coords, FilterVars, Names, match_names
from pymc_sensitivity.results.trace import read_result
from pymc_sensitivity.stats.arrays import Floats

NewCanvas = Callable[[dict[str, list[str]], tuple[float, float]], Canvas]

_VISUALS = (
    *("distance", "error", "bound"),
    *("map", "doubt", "sites"),
    *("nominal", "other", "gap", "curve"),
)
_NAMES = {"l1": "L1 distance", "sup": "largest difference in density", "kl": "KL divergence"}
_MOST_TICKS = 24
_MOST_ERROR_BARS = 150
# Densities are drawn where either is at least this share of its peak.
_VISIBLE = 2e-3


@checked
def plot_predictive(
    dt: Any,
    *,
    kind: Literal["distance", "map", "density", "influence"] | None = None,
    statistic: Literal["l1", "sup", "kl"] = "l1",
    var_names: Names = None,
    filter_vars: FilterVars = None,
    coords: Coords = None,
    top: int | None = 6,
    sites: ArrayLike | None = None,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    labeller: Any = None,
    visuals: Visuals = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot how much each prediction changes under each alternative.

    Parameters
    ----------
    dt : InferenceData, DataTree, Dataset or path
        A trace that has been through `compute_predictive_sensitivity`, or its group.
    kind : {"distance", "map", "density", "influence"}, optional
        The distance at each observation; the same in colour over two-dimensional ``locations``;
        the predictive densities; or the priors' influence functions on them. The default is a map
        where there can be one, and the densities where all observations share one.
    statistic : {"l1", "sup", "kl"}
        The distance to draw, and to rank observations by.
    var_names, filter_vars, coords : optional
        Select observations, as in ArviZ. ``coords={"alternative": ...}`` selects alternatives.
    top : int or None
        The most densities, or priors, to draw; those that matter most are kept.
    sites : array_like, optional
        Points to mark on a map, such as where the data were observed, shaped (site, 2).
    visuals : mapping, optional
        From "distance", "error", "bound", "map", "doubt", "sites", "nominal", "other", "gap",
        "curve", "title", "xlabel" or "ylabel" to its keyword arguments or False.
    plot_collection, backend, labeller, **pc_kwargs : optional
        As in arviz-plots.

    Examples
    --------
    >>> result = pms.compute_predictive_sensitivity(
    ...     idata, {"tau": pm.HalfNormal.dist(1)}, model=model, extend_inferencedata=False
    ... )
    >>> figure = pms.plot_predictive(result, kind="density", top=3)
    """
    group = select_observations(read_result(dt, PREDICTIVE_GROUP), var_names, filter_vars, coords)
    match_names([statistic], list(_NAMES), argument="statistic")
    check_count("top", top)

    def new_canvas(facets: dict[str, list[str]], size: tuple[float, float]) -> Canvas:
        options: dict[str, Any] = {
            "plot_collection": plot_collection,
            "backend": backend,
            "visuals": visuals,
        }
        return Canvas(facets, _VISUALS, panel_size=size, **options, **pc_kwargs)

    kind = kind or _default_kind(group)
    match_names([kind], ["distance", "map", "density", "influence"], argument="kind")
    if kind == "map":
        return _maps(new_canvas, group, statistic, sites)
    if kind == "influence":
        return _influences(new_canvas, group, top)
    if kind == "density":
        return _densities(new_canvas, group, statistic, top, labeller)
    return _distances(new_canvas, group, statistic, labeller)


def _default_kind(group: xr.Dataset) -> Literal["distance", "map", "density"]:
    if group.sizes.get("axis") == 2:
        return "map"
    return "density" if "z" in group and len(ranked_observations(group, "l1")) == 1 else "distance"


def _alternative_panels(
    new_canvas: NewCanvas, group: xr.Dataset, size: tuple[float, float]
) -> tuple[Canvas, list[tuple[Panel, xr.Dataset]]]:
    names = group["alternative"].values.tolist()
    canvas = new_canvas({"alternative": names}, size if len(names) > 1 else (6.0, size[1] * 1.2))
    panels = [(canvas.panel(alternative=name), group.sel(alternative=name)) for name in names]
    for name, (panel, _) in zip(names, panels, strict=True):
        panel.label(title=wrapped(shortened(name, 90), 45))
    return canvas, panels


def _distances(
    new_canvas: NewCanvas, group: xr.Dataset, statistic: str, labeller: Any
) -> PlotCollection:
    count, located = group.sizes["observation"], group.sizes.get("axis") == 1
    x = group["location"].values[:, 0] if located else np.arange(count)
    named = not located and count <= _MOST_TICKS
    canvas, panels = _alternative_panels(new_canvas, group, (3.8, 3.2 if named else 2.6))
    for panel, own in panels:
        y, error, reliable = (own[n].values for n in (statistic, f"{statistic}_mcse", "reliable"))
        size = 5 if count <= _MOST_TICKS else 3 if count <= _MOST_ERROR_BARS else 1.5
        label = "distance ± 2 MCSE" if count <= _MOST_ERROR_BARS else "distance"
        for chosen, style in ((reliable, {"color": "C0", "label": label}), (~reliable, DOUBTED)):
            if chosen.any() and count <= _MOST_ERROR_BARS:
                ends = np.maximum([y - 2 * error, y + 2 * error], 0)[:, chosen]
                panel.segments("error", x[chosen], x[chosen], *ends, color=style["color"], width=1)
            if chosen.any():
                panel.points("distance", x[chosen], y[chosen], size=size, **style)
        highest = _highest(y + 2 * np.nan_to_num(error))
        # A bound far above every distance would flatten them, and says little.
        if (
            statistic != "kl"
            and _highest(bound := own[f"{statistic}_bound"].values, np.inf) < 4 * highest
        ):
            order = np.argsort(x)
            panel.line("bound", x[order], bound[order], color="B2", width=1, label="upper bound")
            highest = max(highest, _highest(bound))
        panel.limits("y", 0, 1.08 * highest)
        if named:
            panel.ticks(
                "x", x, list(row_labels(group, "observation", labeller).values()), rotation=90
            )
        panel.label(
            x="" if named else "location" if located else "observation", y=_NAMES[statistic]
        )
    return canvas.finish(_unbounded(group, statistic))


def _maps(
    new_canvas: NewCanvas, group: xr.Dataset, statistic: str, sites: ArrayLike | None
) -> PlotCollection:
    if group.sizes.get("axis") != 2:
        raise SensitivityError(
            "A map needs two coordinates for each observation. Pass them to "
            "compute_predictive_sensitivity as locations."
        )
    marked = np.empty((0, 2)) if sites is None else np.asarray(sites)
    if marked.ndim != 2 or marked.shape[1] != 2 or marked.dtype.kind not in "iuf":
        raise SensitivityError(f"sites must be numbers shaped (site, 2), not {marked.shape}.")
    x, y = group["location"].values.T
    (xs, column), (ys, row) = (np.unique(along, return_inverse=True) for along in (x, y))
    on_grid = min(len(xs), len(ys)) > 1 and len(xs) * len(ys) <= 2 * len(x)
    canvas, panels = _alternative_panels(new_canvas, group, (4.2, 3.7))
    for panel, own in panels:
        values = own[statistic].values
        scale = ColorScale(0, _highest(values), _NAMES[statistic])
        if on_grid:
            cells = np.full((len(ys), len(xs)), np.nan)
            cells[row, column] = values
            panel.cells("map", _cell_edges(xs), _cell_edges(ys), cells, scale)
        else:
            panel.dots("map", x, y, values, scale, size=np.clip(130 / np.sqrt(len(x)), 2, 10))
        if (doubted := ~own["reliable"].values).any():
            panel.points("doubt", x[doubted], y[doubted], size=3, **DOUBTED)
        if len(marked):
            panel.points("sites", *marked.T, size=4, color="B1", facecolor="B0", label="sites")
    return canvas.finish(_unbounded(group, statistic))


def _densities(
    new_canvas: NewCanvas, group: xr.Dataset, statistic: str, top: int | None, labeller: Any
) -> PlotCollection:
    if "z" not in group:
        raise SensitivityError("The densities were not stored. Compute them with curves=True.")
    ranked = ranked_observations(group, statistic)
    shown = group.isel(observation=ranked[:top])
    labels = row_labels(shown, "observation", labeller)
    canvas = new_canvas({"observation": list(labels)}, (3.0, 2.2) if len(labels) > 1 else (5, 2.8))
    for label, title in labels.items():
        panel, own = canvas.panel(observation=label), shown.sel(observation=label)
        curves = np.vstack([own["nominal_density"].values, own["alternative_density"].values])
        discrete = own["measure"].item() == "discrete"
        visible = _visible(own["z"].values, curves, discrete)
        z, (nominal, *others) = own["z"].values[visible], curves[:, visible]
        if discrete:
            panel.segments("nominal", z, z, 0, nominal, color="B3", width=1)
            hollow: dict[str, Any] = {
                "color": "B1",
                "facecolor": "B0",
                "size": 7 if len(z) < 30 else 3,
            }
            panel.points("nominal", z, nominal, label="nominal", **hollow)
            if len(z) <= 10:
                panel.ticks("x", z, [f"{value:g}" for value in z])
        else:
            panel.line("nominal", z, nominal, color="B1", label="nominal")
        for at, (name, curve) in enumerate(zip(own["alternative"].values, others, strict=True)):
            reliable = own["reliable"].values[at]
            style = {"color": f"C{at % 9 + (at % 9 >= 3)}", "label": shortened(str(name), 50)}
            if not reliable:
                style = {"color": UNRELIABLE, "label": f"{style['label']} (unreliable)"}
            if discrete:
                panel.points("other", z, curve, size=4 if len(z) < 30 else 2, **style)
            else:
                panel.band("gap", z, nominal, curve, color=style["color"], alpha=0.2)
                panel.line("other", z, curve, linestyle="C0" if reliable else "C1", **style)
        panel.label(
            title=wrapped(title, 30), x="outcome", y="probability" if discrete else "density"
        )
    total = group.sizes["observation"]
    if len(ranked) == 1 and total > 1:
        return canvas.finish(f"All {total:,} observations have this predictive")
    return canvas.finish(
        f"The {len(labels)} of {total:,} predictions that change most"
        if len(labels) < total
        else ""
    )


def _influences(new_canvas: NewCanvas, group: xr.Dataset, top: int | None) -> PlotCollection:
    if "influence" not in group:
        raise SensitivityError(
            "No influence function was stored. Pass prior_var_names to "
            "compute_predictive_sensitivity."
        )
    watched = [w for w in group["watched"].values.tolist() if w in group.indexes["observation"]]
    priors = group["prior"].values.tolist()[:top]
    canvas = new_canvas({"prior": priors, "watched": watched}, (3.3, 2.5))
    for prior in priors:
        for label in watched:
            panel = canvas.panel(prior=prior, watched=label)
            discrete = group["measure"].sel(observation=label).item() == "discrete"
            _draw_influence(panel, group.sel(prior=prior, watched=label), discrete)
    return canvas.finish("Prior mass added at a value makes the red outcomes likelier")


def _draw_influence(panel: Panel, pair: xr.Dataset, discrete: bool) -> None:
    pair = pair.isel(
        prior_point=np.isfinite(pair["prior_z"].values),
        outcome_point=np.isfinite(pair["outcome_z"].values),
    )
    x, y, curves = (pair[name].values for name in ("prior_z", "outcome_z", "influence"))
    logarithmic = is_skewed_positive(x, pair["posterior_density"].values)
    edges = np.exp(_cell_edges(np.log(x))) if logarithmic else _cell_edges(x)
    reach = _highest(np.abs(curves))
    scale = ColorScale(-reach, reach, "influence on the density", "RdBu_r")
    panel.cells("curve", edges, _cell_edges(y), curves, scale)
    if logarithmic:
        panel.log_axis("x")
    elif (seen := np.flatnonzero((np.abs(curves) > 0.01 * reach).any(axis=0))).size:
        panel.limits("x", edges[seen[0]], edges[seen[-1] + 1])
    if discrete and len(y) <= 10:
        panel.ticks("y", y, [f"{value:g}" for value in y])
    prior, kind = pair["prior"].item(), pair["perturbed"].item()
    panel.label(
        title="" if pair["influence_reliable"].all() else "unreliable in part",
        x=f"{shortened(prior)} ({kind})" if kind in ("noise", "score") else shortened(prior),
        y=shortened(pair["watched"].item()),
    )


def _visible(z: Floats, curves: Floats, discrete: bool) -> slice:
    """The run of nodes that holds what the eye can see of any curve."""
    known = np.isfinite(z)
    curves = np.nan_to_num(curves[:, known], posinf=0)
    mass = curves * (1 if discrete or known.sum() < 2 else np.gradient(z[known]))
    inner = np.minimum(mass.cumsum(axis=1), mass[:, ::-1].cumsum(axis=1)[:, ::-1]) >= _VISIBLE / 2
    seen = np.flatnonzero(inner.any(axis=0))
    return slice(seen[0], seen[-1] + 1) if len(seen) else slice(known.sum())


def _cell_edges(centres: Floats) -> Floats:
    if len(centres) == 1:
        return centres + np.array([-0.5, 0.5])
    middles = (centres[1:] + centres[:-1]) / 2
    return np.concatenate([2 * centres[:1] - middles[:1], middles, 2 * centres[-1:] - middles[-1:]])


def _highest(values: Floats, otherwise: float = 1.0) -> float:
    return float(values[np.isfinite(values)].max(initial=0)) or otherwise


def _unbounded(group: xr.Dataset, statistic: str) -> str:
    count = int((~np.isfinite(group[statistic])).sum())
    return f"{count:,} distances are infinite or undefined, and are not drawn" if count else ""
