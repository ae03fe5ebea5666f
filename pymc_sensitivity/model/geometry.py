"""The posterior as a sampler needs it: every random effect non-centred, and its scales known."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.graph import sources
from pymc_sensitivity.model.posterior import Posterior
from pymc_sensitivity.model.priors.blocks import PriorBlock
from pymc_sensitivity.model.priors.catalogue import Priors
from pymc_sensitivity.model.priors.random_effects import noise_scales
from pymc_sensitivity.stats.preconditioner import ScaledNoise

#: A variable with more elements is not tried as the scale of some noise, but element by element.
MOST_SHARED_SCALES = 12


@dataclass(frozen=True)
class Geometry:
    posterior: Posterior
    scaled: tuple[ScaledNoise, ...]

    @classmethod
    def of(cls, fit: Fit) -> Self:
        model, priors = fit.model, Priors(fit.model)
        scales, centred = noise_scales(model), []
        for name, variable in priors.free.items():
            unbounded = model.rvs_to_transforms[variable] is None and name not in fit.missing
            parents = priors.variables.intersection(
                sources(variable.owner.inputs, priors.variables)
            )
            if unbounded and parents and (block := _centred(priors, name)) is not None:
                assert block.affine is not None
                read = sources([block.affine[1]], priors.variables)
                if own := [other for other, free in priors.free.items() if free in read]:
                    scales[name] = own
                    centred.append(block)
        posterior = Posterior(fit, centred, scores=False)
        return cls(posterior, _pairs(posterior, scales))


def _centred(priors: Priors, name: str) -> PriorBlock | None:
    """A variable's block, if it is a location plus a scale times noise on the whole line."""
    block, *others = priors.blocks(name)
    if others or not isinstance(block, PriorBlock) or block.affine is None:
        return None
    bounded = np.isfinite(np.broadcast_arrays(*block.elements.marginal.support)).any()
    return None if bounded else block


def _pairs(posterior: Posterior, scales: dict[str, list[str]]) -> tuple[ScaledNoise, ...]:
    every = np.arange(posterior.draws.shape[1])
    axes = {name: every[slot] for name, slot in posterior.slots.items()}
    model, is_scale = posterior.fit.model, {name for own in scales.values() for name in own}
    noise_of: dict[int, list[int]] = {}
    for name in scales.keys() & axes.keys() - is_scale:
        if model.rvs_to_transforms[model[name]] is not None:
            continue
        for scale in (axes[other] for other in scales[name] if other in axes):
            if len(scale) == len(axes[name]) > 1:
                for axis, noise in zip(scale, axes[name], strict=True):
                    noise_of.setdefault(axis, []).append(noise)
            elif len(scale) <= MOST_SHARED_SCALES:
                for axis in scale:
                    noise_of.setdefault(axis, []).extend(axes[name])
    return tuple(ScaledNoise(axis, np.sort(noise_of[axis])) for axis in sorted(noise_of))
