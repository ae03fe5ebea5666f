"""The smallest change of a prior that carries a quantity across a threshold."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import xarray as xr

from pymc_sensitivity.bounds import result as rows
from pymc_sensitivity.bounds.extremes import (
    Contaminants,
    Extreme,
    distance_of_shift,
    nearest_reaching,
)
from pymc_sensitivity.bounds.response import Response, estimate, sampling_error
from pymc_sensitivity.bounds.responses import Finding, Survey, named
from pymc_sensitivity.bounds.tail_checks import level_is_out_of_reach
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.influence.compute import Method
from pymc_sensitivity.influence.estimators.functionals import Statistic, read_statistics
from pymc_sensitivity.results.builder import Kind
from pymc_sensitivity.results.selection import Coords, FilterVars, Names
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.doubts import joined

Change = Literal["chi-square", "contamination", "unimodal"]

_UNCHECKED = "one may lie in a tail that could not be followed, or within Monte Carlo error"
_BARELY = "the threshold is barely within reach, so Monte Carlo error could decide whether it is"
_ON_THRESHOLD = "the nominal value is itself within Monte Carlo error of the threshold"
_OPEN = "the change rests on a tail that could not be followed, where a smaller one may lie"
_EVERY: rows.Layout = {
    "outcome": ((), "unknown"),
    "reason": ((), ""),
    **rows.with_errors(["log_bayes_factor"], ()),
    "conditional_mean": (("point",), np.nan),
}
_CHI_SQUARE: rows.Layout = {
    **rows.with_errors(("distance", "equivalent_shift"), ()),
    "density_ratio": (("point",), np.nan),
    "changed_density": (("point",), np.nan),
}
_MIXTURE: rows.Layout = {**rows.with_errors(("epsilon", "contaminant"), ()), "mode": ((), np.nan)}


def tipping_point(
    idata: Any,
    threshold: float | Mapping[str, float],
    *,
    statistic: Statistic = "mean",
    change: Change = "chi-square",
    model: Any = None,
    var_names: Names = None,
    filter_vars: FilterVars = None,
    coords: Coords = None,
    prior_var_names: Names = None,
    prior_coords: Coords = None,
    quantities: Mapping[str, Any] | None = None,
    method: Method = "auto",
    progressbar: bool = True,
) -> xr.Dataset:
    """Find the smallest change of each prior that carries a quantity across a threshold.

    Parameters
    ----------
    idata : InferenceData or DataTree
    threshold : float or dict
        One for all quantities, or one for each variable or label. Without `var_names`, a dict
        also chooses the quantities.
    statistic : str or float, default "mean"
        What must cross: "mean" (the probability, for an event), "median", "lower" or "upper" (the
        ends of the 95% interval), or the quantile at any probability.
    change : {"chi-square", "contamination", "unimodal"}
        How a change is measured: by the distance of `worst_case`, or by the `epsilon` of
        `contamination_bounds`, unrestricted or unimodal.
    model, var_names, filter_vars, coords, prior_var_names, prior_coords, quantities : optional
        As in `worst_case`.
    method, progressbar : optional
        As in `worst_case`.

    Returns
    -------
    Dataset
        Over `(prior, quantity)`: the `outcome` ("tips", "none" or "unknown"), a `statement`,
        `reliable`, `reason` and the tipping prior's `log_bayes_factor`. For "chi-square", its
        `distance`, the `equivalent_shift` of a normal prior in sds, and its `changed_density` at
        `z`; otherwise `epsilon` and where the `contaminant` lies or ends. The size of the change is
        infinite for "none" and NaN for "unknown". Each figure has an `_mcse`.

    Examples
    --------
    >>> most = {"most are cured": model["g1"] > 0.5}
    >>> result = pms.tipping_point(idata, 0.5, quantities=most, model=model)
    >>> result["outcome"].sel(prior="mu[0]").item()
    'tips'
    """
    if change not in get_args(Change):
        raise SensitivityError(f"change must be one of {get_args(Change)}, not {change!r}.")
    probability = _probability(statistic)
    only = None
    if isinstance(threshold, Mapping) and var_names is None:
        own = quantities if isinstance(quantities, Mapping) else {}
        only = list(threshold)
        variables = dict.fromkeys(str(name).partition("[")[0] for name in only)
        var_names = [name for name in variables if name not in own] or None
    survey = Survey(
        idata,
        model,
        prior_var_names,
        prior_coords,
        method,
        only,
        var_names=var_names,
        filter_vars=filter_vars,
        coords=coords,
        quantities=quantities,
    )
    # The gap to a threshold may be small beside the error of the draws' own mean.
    survey.from_draws = False
    thresholds = _thresholds(survey, threshold)
    with np.errstate(all="ignore"):
        values = survey.quantities.values
        nominal = survey.mean if probability is None else np.quantile(values, probability, axis=0)
    if probability is not None:
        # A quantile is past a threshold just when the probability above the threshold is.
        survey.track(lambda values: np.where(np.isnan(values), np.nan, values > thresholds), True)
    levels = thresholds if probability is None else np.full(len(thresholds), 1 - probability)
    search = _Search(survey, change, probability, nominal, thresholds, levels)
    found = rows.result(
        Kind.TIPPING_POINT,
        survey,
        survey.findings(search.solve, "Tipping points", progressbar),
        search.describe,
        {**_EVERY, **(_CHI_SQUARE if change == "chi-square" else _MIXTURE)},
        statistic=statistic,
        change=change,
    )
    along = {"nominal": nominal, "threshold": thresholds, "level": levels}
    return found.assign({name: ("quantity", values) for name, values in along.items()})


def _probability(statistic: Statistic) -> float | None:
    """The quantile's probability, or None for the mean."""
    try:
        [read] = read_statistics([statistic])
    except SensitivityError:
        read = "sd"
    if read == "sd":
        raise SensitivityError(
            'statistic must be "mean", "median", "lower", "upper" or a probability strictly '
            f"between 0 and 1, not {statistic!r}."
        )
    return None if read == "mean" else float(read)


def _thresholds(survey: Survey, threshold: float | Mapping[str, float]) -> Floats:
    elements, given = survey.quantities.elements, []
    if isinstance(threshold, Mapping):
        named(survey.quantities, list(threshold))
    for element, kind in zip(elements, survey.quantities.kinds, strict=True):
        own: Any = threshold
        if isinstance(threshold, Mapping):
            own = threshold.get(element.label, threshold.get(element.variable))
        limits = (0, 1) if kind == "probability" else (-np.inf, np.inf)
        given.append(rows.between(f"The threshold of {element.label!r}", own, *limits))
    return np.array(given)


def _error(mcse: float) -> str:
    return f" ± {float(f'{mcse:.1g}'):g}" if np.isfinite(mcse) else ""


@dataclass(frozen=True)
class _Search:
    """For each quantity, the level that the mean of what the survey tracks must reach."""

    survey: Survey
    change: Change
    probability: float | None
    nominal: Floats
    thresholds: Floats
    levels: Floats

    def _upwards(self, response: Response, at: int) -> tuple[Response, float, int]:
        """The response and the level, mirrored so that the level is above."""
        level = (self.levels[at] - self.survey.mean[at]) / self.survey.unit[at]
        sign = 1 if level >= response.nominal[0] else -1
        return response.mirrored(sign), sign * level, sign

    def solve(self, response: Response, at: int) -> list[Extreme]:
        response, level, _ = self._upwards(response, at)
        if self.change == "chi-square":
            return [nearest_reaching(response, level)]
        return [Contaminants.of(response, self.change == "unimodal").least_reaching(level)]

    def describe(self, finding: Finding, response: Response, at: int, prior: str) -> rows.Row:
        survey, [extreme] = self.survey, finding.extremes
        curve = survey.mean[at] + survey.unit[at] * response.conditional[0]
        response, level, sign = self._upwards(response, at)
        crossing = self._crossing(at, sign)
        if np.isfinite(extreme.figure[0]):
            row, size = self._size(response, extreme)
            row |= rows.evidence(finding, extreme) | {"outcome": "tips"}
            close = level - response.nominal[0] < 2 * sampling_error(response.nominal) or level < 0
            doubts = [
                _ON_THRESHOLD * bool(close),
                _BARELY * (not np.isfinite(extreme.figure).all()),
                _OPEN * extreme.is_open,
            ]
            statement = (
                f"The smallest change to the prior of {prior} that takes {crossing} {size} "
                f"({rows.support(row['log_bayes_factor'])})."
            )
        else:
            row, statement = self._not_found(response, level, prior, crossing)
            doubts = [_UNCHECKED * (not row)]
        return row | {
            "conditional_mean": np.where(response.trusted, curve, np.nan),
            "reason": joined(*finding.doubts, *doubts),
            "statement": statement,
        }

    def _crossing(self, at: int, sign: int) -> str:
        """Such as "the mean of x from 0.3 to below 0"."""
        survey, subject = self.survey, rows.subject(self.survey, at)
        if self.probability is not None:
            label = survey.quantities.elements[at].label
            subject = f"the {100 * self.probability:g}% quantile of {label}"
        now = rows.figure(self.nominal[at], survey.setting.targets.sd[at])
        return f"{subject} from {now} to {'above' if sign > 0 else 'below'} {self.thresholds[at]:g}"

    def _size(self, response: Response, extreme: Extreme) -> tuple[rows.Row, str]:
        value, mcse = estimate(extreme.figure)
        if not np.isfinite(mcse):
            value, mcse = extreme.figure[0], np.nan
        value = max(value, 0)
        if self.change == "chi-square":
            low, distance, high = distance_of_shift(np.array([value - mcse, value, value + mcse]))
            row = {
                "distance": distance,
                "distance_mcse": (high - np.sign(value - mcse) * low) / 2,
                "equivalent_shift": value,
                "equivalent_shift_mcse": mcse,
            }
            size = f"{distance:.3g}{_error(row['distance_mcse'])}"
            words = f"has a distance of {size}, like moving a normal prior by {value:.2g} sd"
            return row | rows.changed_prior(response, extreme), words
        contaminants = Contaminants.of(response, self.change == "unimodal")
        row = {"epsilon": min(value, 1), "epsilon_mcse": mcse, "mode": contaminants.mode}
        row |= rows.contaminant(contaminants, extreme)
        place = f"at {row['contaminant']:.3g}"
        if self.change == "unimodal":
            place = "evenly from {:.3g} to {:.3g}".format(
                *sorted([row["mode"], row["contaminant"]])
            )
        return row, f"puts {100 * row['epsilon']:.3g}{_error(100 * mcse)}% of it {place}"

    def _not_found(
        self, response: Response, level: float, prior: str, crossing: str
    ) -> tuple[rows.Row, str]:
        contaminants = Contaminants.of(response, self.change == "unimodal")
        none, everywhere = level_is_out_of_reach(response, contaminants.means, level)
        kind = "unimodal contamination of the prior" if self.change == "unimodal" else "prior"
        if not none:
            low, high = response.partition.z[response.trusted][[0, -1]]
            where = f"between {low:.3g} and {high:.3g}, where it could be followed,"
            return {}, f"No {kind} of {prior} {where} was found to take {crossing}."
        sizes = ("distance", "equivalent_shift", "epsilon")
        allowed = "" if everywhere else ", short of one that the data rule out"
        statement = f"No {kind} of {prior} takes {crossing}{allowed}."
        return {"outcome": "none", **dict.fromkeys(sizes, np.inf)}, statement
