"""For each prior: whether it conflicts with the data, and where the data alone would put it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr
from scipy.stats import false_discovery_control

from pymc_sensitivity.influence.mixture_conflict import MixtureRow, component_variables
from pymc_sensitivity.influence.own_likelihood import Findings, follow, from_draws
from pymc_sensitivity.influence.plan import Plan
from pymc_sensitivity.influence.rows import PriorRows
from pymc_sensitivity.influence.setting import Setting
from pymc_sensitivity.model.far_likelihood import MOST_SAMPLED, MOST_SAMPLED_TERMS
from pymc_sensitivity.model.far_peaks import far_peaks
from pymc_sensitivity.model.posterior import density_size
from pymc_sensitivity.model.priors.blocks import PriorBlock
from pymc_sensitivity.results.schema import CONFLICT_VARIABLES
from pymc_sensitivity.stats.arrays import Bools, Floats, Ints
from pymc_sensitivity.stats.chunks import CACHE, chunks
from pymc_sensitivity.stats.conflict import CONFLICT_SURPRISE, LANDMARKS, Likelihoods, pvalue
from pymc_sensitivity.stats.doubts import Cause, Doubt, Texts, caused_by, is_doubted, reasons
from pymc_sensitivity.stats.line import Line
from pymc_sensitivity.stats.marginals.base import Marginal
from pymc_sensitivity.stats.marginals.derived import Mixture
from pymc_sensitivity.stats.thresholds import CONFLICT_LEVEL, PRECISE_SURPRISE

#: The most likelihoods that one call follows past the draws: where they may hide a conflict, and
#: in a small model also for a sharper figure.
MOST_FOLLOWED, MOST_SHARPENED = 12, 4
_EDGE_SCORE = 7.0

RANDOM_EFFECTS = "random effects have a learned prior, so the rows of its parameters are checked"
ATOMS = "the prior has point masses"
DECLARED = "the declared density is not the whole prior"
NO_ELEMENT = "no element of it has a p-value"
UNFOLLOWED = "the likelihood may peak beyond the draws, and was not followed there"
ROUGH = "the likelihood was not followed beyond the draws, which the error allows for"
CUT_OFF = "the data would go past the prior's bound, and how far is not known"
PAST_BOUND = "the likelihood was extrapolated past the prior's bound"
ONLY_WIDE = "the prior's density is high where the data are, so it is only wide"


@dataclass
class _Checked:
    """The elements of one plan."""

    plan: Plan
    rows: PriorRows
    findings: Findings
    #: Doubts that leave an element with no figures.
    obstacles: tuple[Doubt, ...]
    #: Those of a mixture's elements, by their position.
    likelihoods: dict[int, tuple[Likelihoods, ...]]

    @classmethod
    def of(cls, setting: Setting, plan: Plan, rows: PriorRows) -> Self:
        count, block = len(plan.elements), plan.block
        rows = rows.view(plan.first_element, count)
        findings, likelihoods = Findings.blank(count), dict[int, tuple[Likelihoods, ...]]()
        if lack := _lack(block):
            return cls(plan, rows, findings, (Doubt(Cause.NOT_COMPUTED, lack),), {})
        for run in chunks(count, rows.estimates.score.shape[1], CACHE):
            marginal = block.elements.marginal.take(plan.elements[run])
            found, seen = from_draws(rows.view(run.start, run.stop - run.start), marginal)
            findings.put(run, found)
            if isinstance(block.elements.marginal, Mixture):
                likelihoods |= dict(enumerate(seen(), run.start))
        obstacles = (
            *caused_by(setting.fit.doubts, Cause.MISMATCH, Cause.MIXING),
            Doubt(Cause.MIXING, rows.mixing),
            Doubt(Cause.UNREACHED, rows.unreached if block.replicates else ""),
        )
        return cls(plan, rows, findings, obstacles, likelihoods)

    @property
    def usable(self) -> Bools:
        return ~is_doubted(self.obstacles, (len(self.rows),))

    def wanted(self, setting: Setting) -> tuple[Ints, Ints]:
        """The elements whose likelihood must be followed, and those for which that would help."""
        found, block, usable = self.findings, self.plan.block, self.usable
        if block.perturbed == "implied marginal":
            return np.empty(0, int), np.empty(0, int)
        mixture = isinstance(block.elements.marginal, Mixture)
        needed = usable & (found.may_conflict | (self.rows.support != "") | mixture)
        flat = usable & found.looks_flat & ~needed
        # Data that lie far enough out exert no pull that the draws could show.
        peaks = far_peaks(setting.fit)
        if flat.any() and not peaks.obstacle and peaks.has_far_peak(block.variable):
            needed |= flat
        rough = found.is_open | (found.surprise_error > PRECISE_SURPRISE)
        return np.flatnonzero(needed), np.flatnonzero(usable & rough & ~needed & ~flat)


def _lack(block: PriorBlock) -> str:
    if block.random_effect:
        return RANDOM_EFFECTS
    if block.elements.marginal.has_atoms:
        return ATOMS
    return DECLARED if block.perturbed == "declared density" else ""


def conflict_variables(
    setting: Setting, plans: list[Plan], rows: PriorRows, may_evaluate: bool
) -> xr.Dataset:
    """What the `sensitivity` group holds about conflict."""
    checked = [_Checked.of(setting, *pair) for pair in zip(plans, rows.by_plan(plans), strict=True)]
    if may_evaluate:
        _follow_where_wanted(setting, checked)
    parts = [_with_pooled_row(own.plan, _columns(setting, own)) for own in checked]
    # With no plans the types must still hold, since rows of whole priors may be added.
    empty = {"conflict": np.empty(0, bool), "conflict_reason": np.empty(0, object)}
    variables: dict[str, Any] = {
        name: ("prior", np.concatenate([part[name] for part in parts] or [empty.get(name, [])]))
        for name in CONFLICT_VARIABLES
    }
    start, mixtures = 0, list[MixtureRow]()
    for own in checked:
        first = start + own.plan.first_element
        for at, likelihoods in own.likelihoods.items():
            if own.usable[at]:
                known = () if np.isnan(own.findings.surprise[at]) else likelihoods
                mixtures.append((first + at, own.plan.block, int(own.plan.elements[at]), known))
        start += len(own.plan.labels)
    return xr.Dataset(variables | component_variables(setting, len(rows), mixtures))


def _follow_where_wanted(setting: Setting, checked: list[_Checked]) -> None:
    """Most suspect first, so that a model with many weak priors costs no more than one with few."""
    needed: list[tuple[_Checked, int]] = []
    helped: list[tuple[_Checked, int]] = []
    for own in checked:
        for places, positions in zip((needed, helped), own.wanted(setting), strict=True):
            places += [(own, at) for at in positions.tolist()]
    parameters, terms = density_size(setting.fit) if helped else (0, 0)
    small = parameters <= MOST_SAMPLED and terms <= MOST_SAMPLED_TERMS
    for places, most in ((needed, MOST_FOLLOWED), (helped, MOST_SHARPENED if small else 0)):
        places.sort(key=lambda place: -place[0].findings.suspicion[place[1]])
        for own, at in places[:most]:
            element, spread = int(own.plan.elements[at]), own.rows.spread.take([at])
            at_bound = own.rows.support[at] != ""
            if followed := follow(setting.fit, own.plan.block, element, spread, at_bound):
                own.findings.put(slice(at, at + 1), followed[0])
                if at in own.likelihoods:
                    own.likelihoods[at] = followed[1]


def _columns(setting: Setting, own: _Checked) -> dict[str, Floats | Bools | Texts]:
    """The stored variables of one plan's elements."""
    found, count, usable = own.findings, len(own.rows), own.usable
    unknown = Doubt.where(usable & np.isnan(found.surprise), Cause.UNREACHED, UNFOLLOWED)
    at_bound = own.rows.support != ""
    # What the likelihood does past a bound can only add to the surprise.
    cut_off = at_bound & ~found.passes_bound
    known = usable & ~unknown.holds & ~(cut_off & (found.surprise < CONFLICT_SURPRISE))
    # The root's error counts as far as the data's noise does in the prior predictive spread.
    approximation = found.root_error * np.sqrt(1 - found.share)
    p = pvalue(
        np.where(known, found.surprise, np.nan), np.hypot(found.surprise_error, approximation)
    )
    caveats = (
        Doubt.where(known & found.is_open, Cause.UNREACHED, ROUGH),
        Doubt.where(usable & cut_off, Cause.SUPPORT, CUT_OFF),
        Doubt.where(found.passes_bound, Cause.SUPPORT, PAST_BOUND),
        *caused_by(setting.fit.doubts, Cause.SAMPLER),
    )
    data, prior, is_high = np.full((3, count), np.nan), np.full((3, count), np.nan), known
    error = np.full(count, np.nan)
    if known.any():
        marginal = own.plan.block.elements.marginal.take(own.plan.elements)
        prior = marginal.value(LANDMARKS[:, None] + np.zeros(count))
        peak = np.nan_to_num(found.landmarks[0], posinf=0, neginf=0)
        around = marginal.value(peak + np.outer([-1, 1], np.nan_to_num(found.peak_error)))
        data = np.where(known, found.in_units(marginal), np.nan)
        error = np.where(np.isfinite(data[0]), (around[1] - around[0]) / 2, np.nan)
        is_high = _is_high(marginal, found.side, found.landmarks[0])
    conflict = np.zeros(count, bool)
    conflict[known] = _adjusted(p.value[known]) < CONFLICT_LEVEL
    wide = Doubt.where(conflict & is_high & ~at_bound, Cause.SUPPORT, ONLY_WIDE)
    return {
        "conflict": conflict & ~wide.holds,
        "conflict_pvalue": p.value,
        "conflict_pvalue_mcse": np.where(cut_off, np.maximum(p.mcse, p.value), p.mcse),
        "conflict_reason": reasons((*own.obstacles, unknown, wide, *caveats), (count,)),
        "data_share": np.where(usable, found.share, np.nan),
        "data_share_mcse": np.where(usable, found.share_error, np.nan),
        "data_estimate": data[0],
        "data_estimate_mcse": error,
        "data_lower": data[1],
        "data_upper": data[2],
        **dict(zip(("prior_median", "prior_lower", "prior_upper"), prior, strict=True)),
    }


def _is_high(marginal: Marginal, side: Floats, peak: Floats) -> Bools:
    """Whether a prior has no objection to the data, however little of its mass lies beyond them.

    A half-normal is highest at zero, and a uniform no lower at its edges than at its median. A
    Gamma(0.001, 0.001) is highest near one, on the log scale on which it is meant to be vague.
    """
    edge = side * _EDGE_SCORE
    z = marginal.value(np.array([0 * edge, edge, np.where(np.abs(peak) < _EDGE_SCORE, peak, edge)]))
    line, heights = Line(*marginal.support, asinh=False), marginal.logpdf(z)
    on_line = heights + line.log_slope(line.forward(z))
    return np.asarray((heights[1] > heights[0] - 1e-6) | (on_line[2] > on_line[0]))


def _adjusted(pvalues: Floats) -> Floats:
    """By Benjamini and Hochberg's rule, so that a long vector has no conflicts by chance."""
    return np.atleast_1d(false_discovery_control(pvalues)) if pvalues.size else pvalues


def _with_pooled_row(plan: Plan, columns: dict[str, Any]) -> dict[str, Any]:
    """A vector's own row has Simes' p-value for its elements, and their mean share."""
    if not plan.first_element:
        return columns
    p, texts = columns["conflict_pvalue"], columns["conflict_reason"]
    known = np.flatnonzero(np.isfinite(p))
    pooled = dict.fromkeys(columns, np.nan) | {"conflict": columns["conflict"].any()}
    if known.size:
        order = known[np.argsort(p[known])]
        factors = known.size / np.arange(1, known.size + 1)
        least = (p[order] * factors).argmin()
        for name in ("conflict_pvalue", "conflict_pvalue_mcse"):
            pooled[name] = min(columns[name][order[least]] * factors[least], 1)
        for name in ("data_share", "data_share_mcse"):
            pooled[name] = columns[name][known].mean()
    partial = f"{len(p) - known.size:,} of its elements have no p-value"
    whole = texts[order[least]] if known.size else _lack(plan.block) or NO_ELEMENT
    pooled["conflict_reason"] = partial if 0 < known.size < len(p) else whole
    return {
        name: np.concatenate([np.array([pooled[name]], own.dtype), own])
        for name, own in columns.items()
    }
