"""Turn alternative priors into importance weights for the nominal draws."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV
from pytensor.tensor import TensorVariable

from pymc_sensitivity.alternatives.changes import (
    Change,
    is_discrete,
    log_density,
)
from pymc_sensitivity.alternatives.support import Comparison, is_flat
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.evaluate import compile_over_draws
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.log_density import log_terms
from pymc_sensitivity.model.priors.blocks import Noise, PriorBlock
from pymc_sensitivity.model.priors.catalogue import Priors
from pymc_sensitivity.model.priors.rules.dispatch import support_axes
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.chunks import chunks
from pymc_sensitivity.stats.doubts import Cause, Doubt
from pymc_sensitivity.stats.marginals.tails import is_shared


@dataclass(frozen=True)
class Reweighting:
    """One alternative, as weights on the draws."""

    comparisons: tuple[Comparison, ...]
    #: (draw,) log of the alternative prior over the nominal one.
    log_weights: Floats
    #: (draw,) the sum of each independent factor's ratio, less one. Its covariance with a quantity
    #: is the slope of that quantity's mean as the alternative is mixed into the prior.
    direction: Floats
    #: Why the weights cannot stand for the alternative, whatever their Pareto k.
    doubts: tuple[Doubt, ...]
    #: Why the mean weight is not the Bayes factor; empty if it is.
    unnormalised: str


class Weigher:
    """Weighs the draws of one Fit."""

    def __init__(self, fit: Fit) -> None:
        self.fit, self.priors = fit, Priors(fit.model)
        self._terms: dict[str, TensorVariable] = {}

    def reweighting(self, changes: tuple[Change, ...]) -> Reweighting:
        with np.errstate(all="ignore"):
            parts = [self._noise(c) if c.replaced == "noise" else self._direct(c) for c in changes]
            log_weights, directions, comparisons = zip(*parts, strict=True)
            total, direction = np.sum(log_weights, axis=0), np.sum(directions, axis=0)
        doubts = tuple(Doubt(Cause.SUPPORT, comparison.doubt()) for comparison in comparisons)
        unnormalised = next(filter(None, map(self._unnormalised, comparisons)), "")
        return Reweighting(comparisons, total, direction, doubts, unnormalised)

    def _checked_density(self, change: Change, value: TensorVariable) -> TensorVariable:
        shape, dist = change.old.shape, change.new.dist
        own = self.fit.evaluate([dist.shape], slice(1))[0][0].tolist() if dist.ndim else []
        fits = all(a in (1, b) for a, b in zip(own[::-1], shape[::-1], strict=False))
        if len(own) > len(shape) or not fits:
            raise SensitivityError(
                f"The alternative for {change.key!r} has shape {tuple(own)}, which does not "
                f"broadcast to the variable's, {shape}."
            )
        return log_density(change.new, value)

    def _direct(self, change: Change) -> tuple[Floats, Floats, Comparison]:
        fit, name = self.fit, change.variable
        if name not in self._terms:
            self._terms |= log_terms(fit.model, [name])
        old, new = self._terms[name], self._checked_density(change, change.old.value)
        # Factors are independent only as far as both priors keep them apart.
        batch = min(old.ndim, new.ndim)
        old, new = (term.sum(axis=tuple(range(batch, term.ndim))) for term in (old, new))
        ratio = (new - old).ravel()[change.elements]
        log_weights, direction = fit.evaluate([ratio.sum(), pt.expm1(ratio).sum()])
        runs = self._runs(change, change.old.size)
        extremes = np.hstack([_extremes(fit.values(name, run)) for run in runs])
        return (
            np.broadcast_to(log_weights, fit.n_rows),
            np.broadcast_to(direction, fit.n_rows),
            Comparison.of(fit, change, extremes, None),
        )

    def _noise(self, change: Change) -> tuple[Floats, Floats, Comparison]:
        noise, dist = self._noise_of(change), change.new.dist
        self._checked_density(change, pt.tensor(shape=change.old.shape))
        # With scalar parameters the density can be taken a few elements at a time.
        value = pt.tensor(shape=change.old.shape if dist.ndim else (None,))
        density = compile_over_draws([value], [log_density(change.new, value)])
        log_weights, direction = np.zeros((2, self.fit.n_rows))
        extremes = []
        for run in [change.elements] if dist.ndim else self._runs(change, noise.size):
            z = noise.draws(self.fit, run)
            if dist.ndim:
                whole = noise.draws(self.fit, slice(None)).reshape(-1, *change.old.shape)
                new = density(whole)[0].reshape(len(z), -1)[:, run]
            else:
                [new] = density(z)
            ratio = new - noise.marginal.take(run).logpdf(z)
            log_weights += ratio.sum(axis=1)
            direction += np.expm1(ratio).sum(axis=1)
            extremes.append(_extremes(z))
        comparison = Comparison.of(self.fit, change, np.hstack(extremes), noise.marginal)
        return log_weights, direction, comparison

    def _noise_of(self, change: Change) -> Noise:
        block, dist = self.priors.blocks(change.variable)[-1], change.new.dist
        usable = not (support_axes(dist) or is_discrete(dist) or is_discrete(change.old.dist))
        if usable and isinstance(block, PriorBlock):
            if not support_axes(change.old.dist):
                return block.elements
            if block.pool is not None and not dist.ndim:
                return block.pool.noise
        raise SensitivityError(
            f"{change.variable!r} has random parents, and no continuous noise that "
            f"{change.new.family} could replace. Give a function of the parents that returns the "
            "new distribution."
        )

    def _runs(self, change: Change, size: int) -> list[slice]:
        if change.position is not None:
            return [change.elements]
        return chunks(size, self.fit.n_rows)

    def _unnormalised(self, comparison: Comparison) -> str:
        change = comparison.change
        for subject in (change.old, change.new):
            op = subject.dist.owner.op
            if is_flat(subject):
                return f"a prior of {change.key} is improper"
            if isinstance(op, CustomDistRV | pm.ICAR) or "LKJ" in type(op).__name__:
                return f"the density of {subject.family} is not known to be normalised"
        cause = self.priors.reshaped.get(change.variable)
        if cause is None or self._keeps_ordered_share(comparison):
            return ""
        return f"{cause} changes the prior's normalising constant"

    def _keeps_ordered_share(self, comparison: Comparison) -> bool:
        """Ordering keeps the same share, one in n!, of any independent and identical prior."""
        change = comparison.change
        return (
            all(cause.orders(change.variable) for cause in self.priors.reshaped.values())
            and not self.fit.model.potentials
            and change.position is None
            and not (support_axes(change.old.dist) or support_axes(change.new.dist))
            and all(m is not None and is_shared(m) for m in (comparison.old, comparison.new))
        )


def _extremes(z: Floats) -> Floats:
    return np.stack([z.min(axis=0), z.max(axis=0)])
