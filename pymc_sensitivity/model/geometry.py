"""The posterior as a sampler needs it: every random effect non-centred, and its scales known."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from pymc.logprob.transforms import IntervalTransform, LogOddsTransform
from pytensor.graph.basic import Variable

from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.graph import sources
from pymc_sensitivity.model.posterior import Posterior
from pymc_sensitivity.model.priors.blocks import PriorBlock
from pymc_sensitivity.model.priors.catalogue import Priors
from pymc_sensitivity.model.priors.random_effects import noise_scales
from pymc_sensitivity.stats.arrays import Ints
from pymc_sensitivity.stats.whitening.centring import ScaledNoise
from pymc_sensitivity.stats.whitening.preconditioner import Structure

#: A variable with more elements is not tried as the scale of some noise, but element by element.
MOST_SHARED_SCALES = 12
#: The most coordinates that the centre and spread of all the others may follow.
MOST_HYPERPARAMETERS = 8


@dataclass(frozen=True)
class Geometry:
    posterior: Posterior
    structure: Structure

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
        return cls(posterior, _structure(posterior, scales))


def _centred(priors: Priors, name: str) -> PriorBlock | None:
    """A variable's block, if it is a location plus a scale times noise on the whole line."""
    block, *others = priors.blocks(name)
    if others or not isinstance(block, PriorBlock) or block.affine is None:
        return None
    bounded = np.isfinite(np.broadcast_arrays(*block.elements.marginal.support)).any()
    return None if bounded else block


def _structure(posterior: Posterior, scales: dict[str, list[str]]) -> Structure:
    every, model = np.arange(posterior.draws.shape[1]), posterior.fit.model
    axes: dict[str, Ints] = {name: every[slot] for name, slot in posterior.slots.items()}
    transforms = {name: model.rvs_to_transforms[model[name]] for name in axes}
    is_scale = {name for own in scales.values() for name in own}
    transformed = [name for name in axes if transforms[name] is not None]
    hyperparameters = every[:0]
    for name in sorted(axes, key=lambda name: (name not in is_scale, len(axes[name]))):
        fits = len(hyperparameters) + len(axes[name]) <= MOST_HYPERPARAMETERS
        if fits and (name in is_scale or name in transformed):
            hyperparameters = np.append(hyperparameters, axes[name])
    scaled = [
        ScaledNoise(axis, np.sort(noise), _is_bounded_above(model[name], transforms[name]))
        for (axis, name), noise in sorted(
            _noise_of(axes, scales, {*is_scale, *transformed}).items()
        )
    ]
    return Structure(
        tuple(scaled), np.concatenate([every[:0], *map(axes.get, transformed)]), hyperparameters
    )


def _noise_of(
    axes: dict[str, Ints], scales: dict[str, list[str]], not_noise: set[str]
) -> dict[tuple[int, str], list[int]]:
    """By the coordinate and the name of a scale, the coordinates that it multiplies."""
    noise_of: dict[tuple[int, str], list[int]] = {}
    for name in scales.keys() & axes.keys() - not_noise:
        for scale in axes.keys() & scales[name]:
            if len(axes[scale]) == len(axes[name]) > 1:
                for axis, noise in zip(axes[scale], axes[name], strict=True):
                    noise_of.setdefault((axis, scale), []).append(noise)
            elif len(axes[scale]) <= MOST_SHARED_SCALES:
                for axis in axes[scale]:
                    noise_of.setdefault((axis, scale), []).extend(axes[name])
    return noise_of


def _is_bounded_above(variable: Variable, transform: Any) -> bool:
    if isinstance(transform, IntervalTransform):
        bounds = transform.args_fn(*variable.owner.inputs)
        return all(b is not None and np.isfinite(_value_or_one(b)).all() for b in bounds)
    return isinstance(transform, LogOddsTransform)


def _value_or_one(bound: Any) -> Any:
    return 1 if (value := constant_value(bound)) is None else value
