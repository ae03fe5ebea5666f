"""Compare an alternative prior with the nominal one: its support, and its shape."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions import transforms
from pymc.distributions.custom import CustomDistRV
from pymc.distributions.multivariate import LKJCorrRV
from scipy.special import ndtri

from pymc_sensitivity.alternatives.new_prior import NewPrior
from pymc_sensitivity.model.compat import LKJCholeskyCovRV, default_transform
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.priors.rules.dispatch import support_axes, univariate_law
from pymc_sensitivity.model.priors.rules.law import Declined, bind, constants_of, tensors_of
from pymc_sensitivity.model.priors.rules.standardise import Subject
from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.marginals.base import Marginal

# Less mass than this beyond a bound is ignored, unless the draws come near that bound.
_NEGLIGIBLE = 1e-6
_PROBED_DRAWS, _PROBED_ELEMENTS = 64, 8
_CURVE_POINTS = 60
# Transforms of priors that live on a surface, of which a density elsewhere says nothing.
_SURFACES = (transforms.SimplexTransform, transforms.SumTo1, transforms.ZeroSumTransform)


def is_flat(subject: Subject) -> bool:
    return isinstance(subject.dist.owner.op, pm.Flat | pm.HalfFlat)


def unknown_constant(subject: Subject) -> str:
    """Why a prior's density may not integrate to one; empty if it does."""
    if is_flat(subject):
        return f"a prior of {subject.name} is improper"
    if isinstance(subject.dist.owner.op, CustomDistRV | pm.ICAR | LKJCorrRV | LKJCholeskyCovRV):
        return f"the density of {subject.family} is not known to be normalised"
    return ""


def marginal_of(fit: Fit, subject: Subject, rows: Ints, transform: Any = None) -> Marginal | None:
    """Each element's prior at some draws of the parents; for a flat one, any with its support."""
    if is_flat(subject):
        whole = isinstance(subject.dist.owner.op, pm.Flat)
        subject = replace(subject, dist=(pm.Normal if whole else pm.HalfNormal).dist())
    try:
        multivariate = support_axes(subject.dist)
        law = (
            subject.scope.law(subject.dist) if multivariate else univariate_law(subject, transform)
        )
    except Declined:
        return None
    if law is None:
        return None
    values = constants_of(law)
    if random := [tensor for tensor in tensors_of(law) if tensor not in values]:
        values |= dict(zip(random, fit.evaluate(random, rows), strict=True))
    return bind(law, subject.shape, values)


@dataclass(frozen=True)
class Comparison:
    """The two priors of a change, for one draw of any parents and for several."""

    change: NewPrior
    old: Marginal | None
    new: Marginal | None
    old_over_draws: Marginal | None
    new_over_draws: Marginal | None
    #: The least and greatest draw of each element, in the units of the priors.
    extremes: Floats

    @classmethod
    def of(
        cls, fit: Fit, change: NewPrior, extremes: Floats, noise: Marginal | None
    ) -> "Comparison":
        transform = fit.model.rvs_to_transforms[fit.model[change.variable]]
        rows = np.linspace(0, fit.n_rows - 1, _PROBED_DRAWS).astype(int)
        marginals: list[Marginal | None] = []
        for some in (rows[:1], rows) if change.replaced == "conditional" else (rows[:1],):
            old = noise or marginal_of(fit, change.old, some, transform)
            new = marginal_of(fit, change.new, some)
            marginals += [m and m.take(change.elements) for m in (old, new)]
        return cls(change, marginals[0], marginals[1], marginals[-2], marginals[-1], extremes)

    def same_support(self) -> bool:
        old, new = self.old_over_draws, self.new_over_draws
        if self.change.replaced != "noise" and _surface(self.change.old) != _surface(
            self.change.new
        ):
            return False
        if old is None or new is None:
            return self._alike and not self.doubt()
        return all(np.all(a == b) for a, b in zip(old.support, new.support, strict=True))

    @property
    def _alike(self) -> bool:
        return type(self.change.old.dist.owner.op) is type(self.change.new.dist.owner.op)

    def doubt(self) -> str:
        """Why the nominal draws cannot speak for the alternative; empty if they can."""
        change, old, new = self.change, self.old_over_draws, self.new_over_draws
        outside = f"the alternative for {change.key} has mass outside the nominal support"
        if change.replaced != "noise" and _surface(change.old) not in (None, _surface(change.new)):
            return outside
        if old is None or new is None:
            unbounded = old is not None and not np.isfinite(np.broadcast_arrays(*old.support)).any()
            if unbounded or (self._alike and support_axes(change.old.dist)):
                return ""
            return f"the support of the alternative for {change.key} could not be checked"
        if any(marginal.has_atoms and not marginal.discrete for marginal in (old, new)):
            return f"a prior of {change.key} mixes point masses with a density"
        with np.errstate(all="ignore"):
            mass = max(self._mass_beyond_edges(old, new), self._mass_in_gaps())
        if not mass:
            return ""
        return f"{outside} ({mass:.0%} of it)" if 0.005 < mass < 1 else outside

    def _mass_beyond_edges(self, old: Marginal, new: Marginal) -> float:
        total: Any = 0
        for side, sign in enumerate((-1, 1)):
            edge = np.atleast_2d(old.support[side] * np.ones(self.extremes.shape[1]))
            exceeds = sign * new.support[side] > sign * edge
            if not exceeds.any():
                continue
            if is_flat(self.change.new):
                return 1
            mass = np.exp(new.log_tails(edge - (old.discrete and sign < 0))[side])
            near = np.abs(edge - self.extremes[side]) <= np.ptp(self.extremes, axis=0)
            counts = exceeds & (near | ~(mass <= _NEGLIGIBLE))
            total = total + np.where(counts, np.fmax(mass, _NEGLIGIBLE), 0)
        return float(np.max(total))

    def _mass_in_gaps(self) -> float:
        if self.old is None or self.new is None or is_flat(self.change.old):
            return 0
        count = min(self.extremes.shape[1], _PROBED_ELEMENTS)
        old, new = self.old.take(slice(count)), self.new.take(slice(count))
        scores = np.repeat(ndtri(np.linspace(0.001, 0.999, 250))[:, None], count, axis=1)
        z = new.value(scores)
        # Far out in a tail, a density may be zero by underflow alone.
        lower, upper = old.value(scores[[0, -1]] * 2.5)
        inside = (z >= lower) & (z <= upper) & (old.discrete | ((z > lower) & (z < upper)))
        return float((inside & (old.logpdf(z) == -np.inf)).mean(axis=0).max())

    def curves(self) -> dict[str, Any]:
        old = None if is_flat(self.change.old) else self.old
        return prior_curves(old, None if is_flat(self.change.new) else self.new, self.extremes)


def prior_curves(old: Marginal | None, new: Marginal | None, extremes: Floats) -> dict[str, Any]:
    """Both densities of the first element, where they and the draws lie. None if improper.

    The range of the draws is given for a single element only, as it speaks for no other.
    """
    shown = {"nominal": old, "alternative": new}
    first = {name: m.take(slice(1)) for name, m in shown.items() if m is not None}
    low, high = extremes[:, 0]
    with np.errstate(all="ignore"):
        scores = np.linspace(-2.6, 2.6, _CURVE_POINTS)[:, None]
        z = np.concatenate(
            [
                np.linspace(low, high, _CURVE_POINTS),
                *(m.value(scores)[:, 0] for m in first.values()),
            ]
        )
        # A vague prior would squeeze the rest of the picture into a line.
        z = z[np.abs(z - (low + high) / 2) <= 1.5 * (high - low)]
        discrete = any(m.discrete for m in first.values())
        edges = [np.ravel(edge)[0] for m in first.values() for edge in m.support]
        steps = [e + side * 1e-4 * (high - low) for e in edges for side in (-1, 1)]
        z = np.append(z, [step for step in steps if z.min() < step < z.max()])
        z = np.unique(np.round(z) if discrete else z)
        densities = {name: np.exp(m.logpdf(z[:, None]))[:, 0] for name, m in first.items()}
    return {
        "z": z.tolist(),
        "draws": [float(low), float(high)] if extremes.shape[1] == 1 else None,
        "discrete": discrete,
        **{name: densities[name].tolist() if name in first else None for name in shown},
    }


def _surface(subject: Subject) -> type | None:
    if not support_axes(subject.dist):
        return None
    dist = subject.dist
    while not hasattr(dist.owner.op, "ndim_supp"):
        dist = dist.owner.inputs[0]
    if isinstance(dist.owner.op, LKJCorrRV | LKJCholeskyCovRV):
        return type(dist.owner.op)
    transform = default_transform(dist)
    return type(transform) if isinstance(transform, _SURFACES) else None
