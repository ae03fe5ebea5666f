"""Another distribution for a free variable, or for one of its elements."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_sensitivity.alternatives.change import Change, Weighing
from pymc_sensitivity.alternatives.edited_model import ModelEditor
from pymc_sensitivity.alternatives.new_prior import (
    NewPrior,
    check_shape,
    is_discrete,
    location_and_scale,
    log_density,
    normal_scores,
)
from pymc_sensitivity.alternatives.support import Comparison, is_flat, unknown_constant
from pymc_sensitivity.alternatives.tabulated import Table, noise_expression, summed_tables
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.compat import HurdleRV
from pymc_sensitivity.model.evaluate import compile_over_draws
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.priors.blocks import Noise, PriorBlock
from pymc_sensitivity.model.priors.catalogue import Priors
from pymc_sensitivity.model.priors.rules.dispatch import support_axes
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.chunks import chunks
from pymc_sensitivity.stats.doubts import Cause, Doubt
from pymc_sensitivity.stats.marginals.base import StandardNormal
from pymc_sensitivity.stats.marginals.tails import is_shared
from pymc_sensitivity.stats.unseen import unseen_discrete_share, unseen_share

#: The tails of a longer vector are judged from this many of its elements.
_JUDGED_ELEMENTS = 16
_TITLES = {"prior": "", "noise": " (noise)", "conditional": " (given its parents)"}


class PriorChange(Change):
    def __init__(self, fit: Fit, priors: Priors, prior: NewPrior) -> None:
        self.fit, self.prior, self.priors = fit, prior, priors
        self.key, self.replaced, self.variables = prior.key, prior.replaced, (prior.variable,)
        self.noise = self._noise() if prior.replaced == "noise" else None
        check_shape(fit, prior.new.dist, prior.old.shape, prior.key)
        draws = (self._draws(fit, run) for run in self._runs(fit))
        extremes = np.hstack([[z.min(axis=0), z.max(axis=0)] for z in draws])
        marginal = None if self.noise is None else self.noise.marginal
        with np.errstate(all="ignore"):
            self.comparison = Comparison.of(fit, prior, extremes, marginal)
        self.keeps_support = self.comparison.same_support()
        if self.noise is not None and not self._is_affine:
            # Such noise cannot be drawn afresh, so a narrower support acts as a wall.
            self.keeps_support = not self.comparison.doubt()
        self.unnormalised = self._unnormalised()

    def __str__(self) -> str:
        return str(self.prior)

    def originals(self) -> list[str]:
        return [f"{self.prior.variable} ~ {self.prior.old.family}"]

    def log_ratio(self) -> TensorVariable:
        prior, value = self.prior, self.prior.old.value
        if self.noise is not None and not self._is_affine:
            return self._ratio_of_noise(self.noise)
        old = self.fit.log_terms([prior.variable])[prior.variable]
        if self.noise is None:
            new = log_density(prior.new, value)
        else:
            location, scale = location_and_scale(prior)
            new = log_density(prior.new, (value - location) / scale) - pt.log(scale)
        # Factors are independent only as far as both priors keep them apart.
        batch = min(old.ndim, new.ndim)
        old, new = (term.sum(axis=tuple(range(batch, term.ndim))) for term in (old, new))
        return (new - old).ravel()[prior.elements]

    def weigh(self, fit: Fit) -> Weighing:
        with np.errstate(all="ignore"):
            if self.noise is None:
                log_weights, direction = (
                    np.broadcast_to(x, fit.n_rows) for x in fit.evaluate(self._sums)
                )
            else:
                sums = [[r.sum(axis=1), np.expm1(r).sum(axis=1)] for r in self._noise_ratios(fit)]
                log_weights, direction = np.sum(sums, axis=0)
        improper = is_flat(self.prior.old) or is_flat(self.prior.new)
        return Weighing(log_weights, np.nan if improper else direction)

    def doubts(self) -> tuple[Doubt, ...]:
        return (Doubt(Cause.SUPPORT, self.comparison.doubt()),)

    def unseen_share(self, fit: Fit) -> float:
        old, new = self.comparison.old, self.comparison.new
        if old is None or new is None or self.replaced == "conditional":
            return np.nan
        size = self.comparison.extremes.shape[1]
        judged = np.unique(np.linspace(0, size - 1, _JUDGED_ELEMENTS).astype(int))
        z = self._draws(fit, judged + (self.prior.position or 0))
        old, new = old.take(judged), new.take(judged)
        if old.discrete:
            return unseen_discrete_share(z, old, new) * size / len(judged)
        before, after = (
            (lambda z, m=marginal: np.where(z < m.support[0], -np.inf, 0.0))
            if is_flat(subject)
            else marginal.logpdf
            for subject, marginal in ((self.prior.old, old), (self.prior.new, new))
        )
        return unseen_share(z, old.support, before, after) * size / len(judged)

    def edit(self, editor: ModelEditor) -> None:
        in_part = self.prior.position is not None or self.noise is not None
        if in_part and self.keeps_support:  # A term keeps the model's own parametrisation.
            editor.add_term(self.log_ratio())
        else:
            editor.replace_prior(self.prior)

    def curves(self) -> dict[str, Any]:
        return {self.key + _TITLES[self.replaced]: self.comparison.curves()}

    @cached_property
    def _is_affine(self) -> bool:
        try:
            location_and_scale(self.prior)
        except SensitivityError:
            return False
        return True

    def _ratio_of_noise(self, noise: Noise) -> Any:
        """For innovations, whitened values and normal scores."""
        prior, block = self.prior, self.priors.blocks(self.prior.variable)[-1]
        assert isinstance(block, PriorBlock)
        try:
            z = noise_expression(block, noise)
        except SensitivityError:
            if support_axes(prior.old.dist) or isinstance(
                prior.old.dist.owner.op, pm.Censored | HurdleRV
            ):
                raise
            z = normal_scores(prior.old).ravel()
        shaped = z.reshape(prior.old.shape) if prior.new.dist.ndim else z
        new, z = log_density(prior.new, shaped).ravel()[prior.elements], z[prior.elements]
        if isinstance(old := noise.marginal, StandardNormal):
            return new + (z**2 + np.log(2 * np.pi)) / 2
        if not is_shared(old):
            raise SensitivityError(f"the noise of {prior.variable} differs among its elements")
        old, size = old.take(slice(1)), self.comparison.extremes.shape[1]
        table = Table.of(old.logpdf, z, size, old, self._draws(self.fit, slice(1)))
        return new.sum() - summed_tables([table])

    @cached_property
    def _sums(self) -> list[TensorVariable]:
        ratio = self.log_ratio()
        return [ratio.sum(), pt.expm1(ratio).sum()]

    def _noise_ratios(self, fit: Fit) -> Iterator[Floats]:
        """(draw, element) log ratios, also where the noise is no plain shift and scaling."""
        assert self.noise is not None
        prior, whole = self.prior, self.prior.new.dist.ndim > 0
        # With scalar parameters the density can be taken a few elements at a time.
        value = pt.tensor(shape=prior.old.shape if whole else (None,))
        density = compile_over_draws([value], [log_density(prior.new, value)])
        for run in [prior.elements] if whole else self._runs(fit):
            z = self.noise.draws(fit, run)
            if whole:
                every = self.noise.draws(fit, slice(None)).reshape(-1, *prior.old.shape)
                new = density(every)[0].reshape(len(z), -1)[:, run]
            else:
                [new] = density(z)
            yield new - self.noise.marginal.take(run).logpdf(z)

    def _draws(self, fit: Fit, elements: Any) -> Floats:
        if self.noise is None:
            return fit.values(self.prior.variable, elements)
        return self.noise.draws(fit, elements)

    def _runs(self, fit: Fit) -> list[slice]:
        if self.prior.position is not None:
            return [self.prior.elements]
        return chunks((self.noise or self.prior.old).size, fit.n_rows)

    def _noise(self) -> Noise:
        prior = self.prior
        block, dist = self.priors.blocks(prior.variable)[-1], prior.new.dist
        usable = not (support_axes(dist) or is_discrete(dist) or is_discrete(prior.old.dist))
        if usable and isinstance(block, PriorBlock):
            if not support_axes(prior.old.dist):
                return block.elements
            if block.pool is not None and not dist.ndim:
                return block.pool.noise
        raise SensitivityError(
            f"{prior.variable!r} has random parents, and no continuous noise that "
            f"{prior.new.family} could replace. Give a function of the parents that returns the "
            "new distribution."
        )

    def _unnormalised(self) -> str:
        for subject in (self.prior.old, self.prior.new):
            if reason := unknown_constant(subject):
                return reason
        cause = self.priors.reshaped.get(self.prior.variable)
        if cause is None or self._keeps_ordered_share():
            return ""
        return f"{cause} changes the prior's normalising constant"

    def _keeps_ordered_share(self) -> bool:
        """Ordering keeps the same share, one in n!, of any independent and identical prior."""
        prior, both = self.prior, (self.comparison.old, self.comparison.new)
        return (
            all(cause.orders(prior.variable) for cause in self.priors.reshaped.values())
            and not self.priors.model.potentials
            and prior.position is None
            and not (support_axes(prior.old.dist) or support_axes(prior.new.dist))
            and all(marginal is not None and is_shared(marginal) for marginal in both)
        )
