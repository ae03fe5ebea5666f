"""Coordinates in which a density is nearly N(0, I): the stages that help, and then a linear map."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.whitening.bend import Bend
from pymc_sensitivity.stats.whitening.centring import Centring, ScaledNoise
from pymc_sensitivity.stats.whitening.linear import DENSE_DIMENSION, Linear
from pymc_sensitivity.stats.whitening.skew import Skew
from pymc_sensitivity.stats.whitening.stage import Mapped, Stage, seen_through

# A stage costs time at every step, so it must take this share off the Fisher divergence.
_LEAST_GAIN = 0.1


@dataclass(frozen=True)
class Structure:
    """What the model says of where its posterior may be far from normal."""

    scaled: tuple[ScaledNoise, ...] = ()
    #: The coordinates of bounded variables, and a few that the others may depend on.
    transformed: Ints = field(default_factory=lambda: np.zeros(0, int))
    hyperparameters: Ints = field(default_factory=lambda: np.zeros(0, int))


@dataclass(frozen=True)
class Preconditioner:
    """Maps whitened points to the density's own coordinates."""

    #: The outermost first.
    stages: tuple[Stage, ...]

    @classmethod
    def fit(cls, points: Floats, gradients: Floats, structure: Structure) -> Self:
        stages: list[Stage] = []
        if (centring := Centring.fit(points, gradients, structure.scaled)) is not None:
            stages.append(centring)
            points, gradients = seen_through(centring, points, gradients)
        linear, divergence = _whitened(points, gradients)
        candidates: list[Callable[[Floats, Floats], Stage | None]] = [
            lambda x, slopes: Bend.fit(x, slopes, structure.hyperparameters),
            lambda x, _: Skew.fit(x, structure.transformed),
        ]
        for fit in candidates if points.shape[1] <= DENSE_DIMENSION else ():
            # Points that coincide, or that overflow, leave a stage nothing to be fitted to.
            with suppress(np.linalg.LinAlgError):
                if (stage := fit(points, gradients)) is None:
                    continue
                inner = seen_through(stage, points, gradients)
                found = _whitened(*inner)
                if found[1] < divergence * (1 - _LEAST_GAIN):
                    stages.append(stage)
                    (points, gradients), (linear, divergence) = inner, found
        return cls((*stages, linear))

    def forward(self, inner: Floats) -> Mapped:
        steps = []
        for stage in reversed(self.stages):
            steps.append(stage.forward(inner))
            inner = steps[-1].points

        def pull_back(gradients: Floats) -> Floats:
            for step in reversed(steps):
                gradients = step.pull_back(gradients)
            return gradients

        return Mapped(inner, sum(step.log_jacobian for step in steps), pull_back)

    def inverse(self, outer: Floats) -> Floats:
        for stage in self.stages:
            outer = stage.inverse(outer)
        return outer


def _whitened(points: Floats, gradients: Floats) -> tuple[Linear, float]:
    """The best linear map, and the Fisher divergence from N(0, I) that it leaves."""
    linear = Linear.fit(points, gradients)
    white, force = seen_through(linear, points, gradients)
    return linear, float((white + force).var(axis=0).sum())
