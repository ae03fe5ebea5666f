"""The smallest change of a prior that carries a quantity across a threshold."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np
import xarray as xr

from pymc_sensitivity.arguments import between, checked
from pymc_sensitivity.bounds.binned_posterior import BinnedPosterior
from pymc_sensitivity.bounds.extremes import (
    Contaminants,
    Extreme,
    distance_of_shift,
    nearest_reaching,
)
from pymc_sensitivity.bounds.half_samples import estimate, sampling_error
from pymc_sensitivity.bounds.integrands import Integrands
from pymc_sensitivity.bounds.pairs import Pairs, refuse_constant
from pymc_sensitivity.bounds.result import (
    NO_ESTIMATE,
    Answer,
    Layout,
    Question,
    answer_pairs,
    changed_prior,
    log_bayes_factor,
)
from pymc_sensitivity.bounds.search import Solution
from pymc_sensitivity.bounds.statements import UNBOUNDED, subject, support, yardstick
from pymc_sensitivity.bounds.tail_checks import level_is_out_of_reach
from pymc_sensitivity.decision import Decision
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.influence.compute import Method
from pymc_sensitivity.influence.estimators.functionals import Statistic, read_statistics
from pymc_sensitivity.model.fit import bind
from pymc_sensitivity.model.quantities import Quantities
from pymc_sensitivity.results.builder import Kind
from pymc_sensitivity.results.numbers import plus_minus, to_precision
from pymc_sensitivity.results.selection import Coords, FilterVars, Names
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.doubts import Cause, Doubt
from pymc_sensitivity.stats.monte_carlo import Estimate
from pymc_sensitivity.stats.thresholds import SIGNIFICANT_ERRORS

Change = Literal["chi-square", "contamination", "unimodal"]

_CHANGES = {
    "chi-square": "change to the prior of {}",
    "contamination": "contamination of the prior of {}",
    "unimodal": "contamination of the prior of {}, unimodal about its mode,",
}
_UNCHECKED = "one may lie in a tail that could not be followed, or within Monte Carlo error"
_BARELY = "the threshold is barely within reach, so Monte Carlo error could decide whether it is"
_ON_THRESHOLD = "the nominal value is itself within Monte Carlo error of the threshold"
_OPEN = "the change rests on a tail that could not be followed, where a smaller one may lie"
_EVERY: Layout = {
    "outcome": ((), "unknown"),
    "log_bayes_factor": ((), NO_ESTIMATE),
    "conditional_mean": (("point",), np.nan),
}
_CHI_SQUARE: Layout = {
    **dict.fromkeys(("distance", "equivalent_shift"), ((), NO_ESTIMATE)),
    **dict.fromkeys(("density_ratio", "changed_density"), (("point",), np.nan)),
    **_EVERY,
}
_MIXTURE: Layout = {
    **dict.fromkeys(("epsilon", "contaminant"), ((), NO_ESTIMATE)),
    "mode": ((), np.nan),
    **_EVERY,
}


@checked
def tipping_point(
    idata: Any,
    threshold: float | Mapping[str, float] | None = None,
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
    decisions: Mapping[str, Decision] | None = None,
    method: Method = "auto",
    progressbar: bool = True,
) -> xr.Dataset:
    """Find the smallest change of each prior that carries a quantity across a threshold.

    Parameters
    ----------
    idata : InferenceData or DataTree
    threshold : float or dict, optional
        One for all quantities, or one for each variable or label. Without `var_names`, a dict
        also chooses the quantities. A decision needs none: its own probability is its threshold,
        unless the dict names it.
    statistic : str or float, default "mean"
        What must cross: "mean" (the probability, for an event), "median", "lower" or "upper" (the
        ends of the 95% interval), or the quantile at any probability.
    change : {"chi-square", "contamination", "unimodal"}
        How a change is measured: by the distance of `worst_case`, or by the `epsilon` of
        `contamination_bounds`, unrestricted or unimodal.
    model, var_names, filter_vars, coords, prior_var_names, prior_coords, quantities : optional
        As in `worst_case`.
    decisions, method, progressbar : optional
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
    if threshold is None and not decisions:
        raise SensitivityError("Give the threshold that a quantity must cross, or some decisions.")
    if decisions and probability is not None:
        raise SensitivityError('A decision tips by its probability, so leave statistic as "mean".')
    only = None
    if isinstance(threshold, str):
        refuse_constant(bind(idata, model), threshold)
    if isinstance(threshold, Mapping) and var_names is None:
        own = [
            name
            for given in (quantities, decisions)
            if isinstance(given, Mapping)
            for name in given
        ]
        only = [*threshold, *(decisions if isinstance(decisions, Mapping) else ())]
        variables = dict.fromkeys(str(name).partition("[")[0] for name in only)
        var_names = [name for name in variables if name not in own] or None
    pairs = Pairs.choose(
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
        decisions=decisions,
    )
    thresholds = _thresholds(pairs.quantities, threshold)
    # A quantile is past a threshold just when the probability above the threshold is.
    exceeded = None if probability is None else thresholds
    # The gap to a threshold may be small beside the error of the draws' own mean.
    integrands = Integrands.of(pairs, exceeded, from_draws=False)
    if probability is None:
        nominal, levels = integrands.mean, thresholds
    else:
        with np.errstate(all="ignore"):
            nominal = np.quantile(pairs.quantities.values, probability, axis=0)
        levels = np.full(len(thresholds), 1 - probability)
    question = _Tipping(pairs, integrands, change, probability, nominal, thresholds, levels)
    layout = _CHI_SQUARE if change == "chi-square" else _MIXTURE
    settings = {"statistic": statistic, "change": change}
    result = answer_pairs(Kind.TIPPING_POINT, question, layout, progressbar, **settings)
    along = {"nominal": nominal, "threshold": thresholds, "level": levels}
    return result.assign({name: ("quantity", values) for name, values in along.items()})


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


def _thresholds(quantities: Quantities, threshold: float | Mapping[str, float] | None) -> Floats:
    given = []
    if isinstance(threshold, Mapping):
        quantities.named(list(threshold))
    described = zip(quantities.elements, quantities.kinds, quantities.required, strict=True)
    for element, kind, required in described:
        own: Any = None if np.isnan(required) else required
        if isinstance(threshold, Mapping):
            own = threshold.get(element.label, threshold.get(element.variable, own))
        elif own is None:
            own = threshold
        limits = (0, 1) if kind == "probability" else (-np.inf, np.inf)
        given.append(between(f"The threshold of {element.label!r}", own, *limits))
    return np.array(given)


@dataclass(frozen=True)
class _Tipping(Question):
    """For each quantity, the level that the mean of its integrand must reach."""

    change: Change
    probability: float | None
    nominal: Floats
    thresholds: Floats
    levels: Floats

    @property
    def anywhere(self) -> bool:
        return self.change != "chi-square"

    def _upwards(self, binned: BinnedPosterior, at: int) -> tuple[BinnedPosterior, float, int]:
        """The binned and the level, mirrored so that the level is above."""
        level = (self.levels[at] - self.integrands.mean[at]) / self.integrands.unit[at]
        sign = 1 if level >= binned.nominal[0] else -1
        return binned.mirrored(sign), sign * level, sign

    def solve(self, binned: BinnedPosterior, at: int) -> list[Extreme]:
        binned, level, _ = self._upwards(binned, at)
        if self.change == "chi-square":
            return [nearest_reaching(binned, level)]
        return [Contaminants.of(binned, self.change == "unimodal").least_reaching(level)]

    def answer(self, solution: Solution, binned: BinnedPosterior, at: int, prior: str) -> Answer:
        curve = self.integrands.mean[at] + self.integrands.unit[at] * binned.conditional[0]
        shared = {"conditional_mean": np.where(binned.trusted, curve, np.nan)}
        binned, level, sign = self._upwards(binned, at)
        [extreme], crossing = solution.extremes, self._crossing(at, sign)
        missed, unbounded = solution.missed[int(sign > 0)], solution.unbounded[int(sign > 0)]
        if not np.isfinite(extreme.figure[0]):
            followed = not (unbounded or missed)
            answer = self._not_found(binned, level, followed, prior, crossing)
            return replace(answer, variables=answer.variables | shared)

        sizes, size = self._size(binned, extreme)
        evidence, nominal = log_bayes_factor(solution, extreme), binned.nominal
        close = level - nominal[0] < SIGNIFICANT_ERRORS * sampling_error(nominal) or level < 0
        doubts = [
            Doubt.where(close, Cause.RESOLUTION, _ON_THRESHOLD),
            Doubt.where(not np.isfinite(extreme.figure).all(), Cause.RESOLUTION, _BARELY),
            Doubt.where(extreme.is_open or missed, Cause.UNREACHED, _OPEN),
            Doubt.where(unbounded and self.anywhere, Cause.UNREACHED, UNBOUNDED),
        ]
        statement = (
            f"The smallest {_CHANGES[self.change].format(prior)} that takes {crossing} {size} "
            f"({support(evidence.value)})."
        )
        if self.change == "chi-square":
            shift = sizes["equivalent_shift"].value
            statement += f" It may have any shape; {yardstick(shift)}."
        variables = {"outcome": "tips", "log_bayes_factor": evidence, **sizes, **shared}
        return Answer(variables, statement, [doubts])

    def _crossing(self, at: int, sign: int) -> str:
        """Such as "the mean of x from 0.3 to below 0"."""
        quantities = self.pairs.quantities
        what = subject(quantities, at)
        if self.probability is not None:
            what = f"the {100 * self.probability:g}% quantile of {quantities.elements[at].label}"
        now = to_precision(self.nominal[at], self.pairs.setting.targets.sd[at])
        return f"{what} from {now} to {'above' if sign > 0 else 'below'} {self.thresholds[at]:g}"

    def _size(self, binned: BinnedPosterior, extreme: Extreme) -> tuple[dict[str, Any], str]:
        """The variables that describe the tipping prior, and the same in words."""
        size = estimate(extreme.figure)
        if not np.isfinite(size.mcse):
            size = Estimate(extreme.figure[0], np.nan)
        value, mcse = max(size.value, 0), size.mcse
        if self.change == "chi-square":
            low, distance, high = distance_of_shift(np.array([value - mcse, value, value + mcse]))
            error = (high - np.sign(value - mcse) * low) / 2
            variables: dict[str, Any] = {
                "distance": Estimate(distance, error),
                "equivalent_shift": Estimate(value, mcse),
                **changed_prior(binned, extreme.mass),
            }
            return variables, f"has a distance of {distance:.3g}{plus_minus(error)}"
        contaminants = Contaminants.of(binned, self.change == "unimodal")
        epsilon, place, mode = min(value, 1), contaminants.place(extreme), contaminants.mode
        where = f"at {place.value:.3g}"
        if self.change == "unimodal":
            where = f"evenly from {min(mode, place.value):.3g} to {max(mode, place.value):.3g}"
        variables = {"epsilon": Estimate(epsilon, mcse), "contaminant": place, "mode": mode}
        return variables, f"puts {100 * epsilon:.3g}{plus_minus(100 * mcse)}% of it {where}"

    def _not_found(
        self, binned: BinnedPosterior, level: float, followed: bool, prior: str, crossing: str
    ) -> Answer:
        contaminants = Contaminants.of(binned, self.change == "unimodal")
        none, everywhere = level_is_out_of_reach(binned, contaminants.means, level)
        kind = (
            _CHANGES["unimodal"].format(prior) if self.change == "unimodal" else f"prior of {prior}"
        )
        if not (none and followed):
            low, high = binned.partition.z[binned.trusted][[0, -1]]
            where = f"between {low:.3g} and {high:.3g}, where it could be followed,"
            statement = f"No {kind} {where} was found to take {crossing}."
            return Answer({}, statement, [[Doubt(Cause.UNREACHED, _UNCHECKED)]])
        sizes = dict.fromkeys(("distance", "equivalent_shift", "epsilon"), Estimate(np.inf, np.nan))
        allowed = "" if everywhere else ", short of one that the data rule out"
        statement = f"No {kind} takes {crossing}{allowed}."
        return Answer({"outcome": "none", **sizes}, statement, [[]])
