"""The posterior without some units, from an engine that builds one gradient for all of them."""

from functools import cached_property
from typing import Self

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_sensitivity.alternatives.change import Change, Weighing
from pymc_sensitivity.alternatives.edited_model import ModelEditor, edited_fit
from pymc_sensitivity.alternatives.engine import Engine
from pymc_sensitivity.alternatives.move import ChangedPosterior, Effort, Immovable, Mover
from pymc_sensitivity.alternatives.term_weights import LiveWeights, TermWeights, unseen_without_data
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.observations.units import Units
from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.doubts import Cause, Doubt


class LeftOut(Change):
    """`log_likelihood` is the units' at the nominal draws; `bounding` if it is zero anywhere."""

    replaced = "observations"
    unnormalised = "the data differ"

    def __init__(self, units: Units, chosen: Ints, log_likelihood: Floats, bounding: bool) -> None:
        self.units, self.chosen, self.bounding = units, chosen, bounding
        self.log_likelihood = log_likelihood
        self.key = ", ".join(units.labels[at] for at in chosen)

    def __str__(self) -> str:
        return f"without {self.key}"

    def weights(self) -> dict[str, Floats]:
        model = self.units.nominal.model
        kept = {own.name: 1.0 - np.isin(own.units, self.chosen) for own in self.units.terms}
        return {name: own if model[name].type.ndim else own[0] for name, own in kept.items()}

    def _changes(self) -> list[TermWeights]:
        return [TermWeights(self.units.nominal, *pair) for pair in self.weights().items()]

    def log_ratio(self) -> TensorVariable:
        return pt.sum([change.log_ratio() for change in self._changes()])  # type: ignore[no-any-return]

    def edit(self, editor: ModelEditor) -> None:
        for change in self._changes():
            change.edit(editor)

    def weigh(self, fit: Fit) -> Weighing:
        if fit is self.units.nominal.fit:
            return Weighing(-self.log_likelihood)
        read = self.units.reader(self.chosen, together=True)
        return Weighing(-read(fit, np.arange(fit.n_rows))[:, 0])

    def unseen_share(self, fit: Fit) -> float:
        return unseen_without_data(fit, self.weigh(fit).log_weights)

    def doubts(self) -> tuple[Doubt, ...]:
        text = "without it, values are allowed that the nominal model rules out"
        return (Doubt.where(self.bounding, Cause.SUPPORT, text),)


class _SharedMover(Mover):
    """Moves the draws in a copy of the model whose terms have weights that can be set."""

    _copy: tuple[dict[str, LiveWeights], ChangedPosterior] | None = None
    _current: LeftOut | None = None

    def changed(self, changes: tuple[LeftOut, ...]) -> ChangedPosterior:  # type: ignore[override]
        if not changes:
            return super().changed(())
        [change] = changes
        live, weighted = self._copy = self._copy or self._weighted(change)

        def target(points: Floats) -> tuple[Floats, Floats]:
            if self._current is not change:
                self._current = change
                for name, weights in change.weights().items():
                    live[name].set(weights)
            return weighted.target(points)

        return ChangedPosterior(weighted.geometry, target)

    def _weighted(self, change: LeftOut) -> tuple[dict[str, LiveWeights], ChangedPosterior]:
        _ = self.nominal  # Raises if no draws of this Fit can be moved.
        nominal = change.units.nominal
        live = {name: LiveWeights(nominal, name, own) for name, own in change.weights().items()}
        try:
            copy = edited_fit(self.fit, list(live.values()))
        except SensitivityError as error:
            raise Immovable(str(error)) from error
        return live, Mover(copy).changed(())


class LeavingEngine(Engine):
    """Answers alternatives that are each one `LeftOut`, of the same units."""

    @cached_property
    def mover(self) -> Mover:
        return _SharedMover(self.fit)

    def reseeded(self, offset: int, effort: Effort | None = None) -> Self:
        """With other random numbers. It shares what this one has compiled, and not its changes."""
        seed = None if self.random_seed is None else self.random_seed + offset
        return self._varied(random_seed=seed, effort=effort or self.effort, _modes={})
