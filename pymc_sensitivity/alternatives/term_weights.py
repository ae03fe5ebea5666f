"""Weights on the terms of a likelihood or a Potential. A weight of zero leaves a term out."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy.special import gammaincc

from pymc_sensitivity.alternatives.change import Change, Weighing
from pymc_sensitivity.alternatives.nominal import Nominal, position_of
from pymc_sensitivity.alternatives.term_change import TermChange
from pymc_sensitivity.alternatives.value_change import as_numbers
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.graph import rebuild
from pymc_sensitivity.results.elements import Axes, Grid
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.thresholds import TAME_LEVERAGE

_NAMED = 3


class TermWeights(TermChange):
    """`weights` is one number, or an array shaped as `term_axes` says."""

    def __init__(
        self, nominal: Nominal, name: str, weights: Floats, earlier: Sequence[Change] = ()
    ) -> None:
        super().__init__(nominal, name, earlier)
        self.weights = weights = np.asarray(weights, float)
        self.is_observed = nominal.model[name] in nominal.model.observed_RVs
        self.replaced = "observations" if self.is_observed else "potential"
        self.unnormalised = f"{name} does not count in full under both"
        if (key := (self.before, weights.ndim)) not in nominal.graphs:
            w, term = pt.tensor(dtype="float64", shape=(None,) * weights.ndim), self.before
            # A term may be infinite, and no weight at all must then give zero.
            after, ratio = (pt.switch(pt.eq(x, 0), 0.0, x * term) for x in (w, w - 1))
            ratio = pt.switch(pt.isneginf(term) & (w > 0), 0.0, ratio)  # Both rule the value out.
            nominal.graphs[key] = w, after, ratio.sum()
        w, self.after, self.ratio = nominal.graphs[key]
        self.inputs = {w: weights}

    def weigh(self, fit: Fit) -> Weighing:
        return self._at_nominal if fit is self.nominal.fit else super().weigh(fit)

    @cached_property
    def _at_nominal(self) -> Weighing:
        return super().weigh(self.nominal.fit)

    def unseen_share(self, fit: Fit) -> float:
        if not (self.is_observed and (self.weights < 1).any()):
            return np.nan
        return unseen_without_data(fit, self.weigh(fit).log_weights)

    def __str__(self) -> str:
        name, flat = self.key, self.weights.ravel()
        usual = float(np.median(flat)) if len(np.unique(flat[flat > 0])) > 1 else flat.max()
        if not usual and not flat.any():
            return f"without {name}"
        parts = []
        if usual != 1:
            what = f"likelihood of {name} to the power" if self.is_observed else f"{name} times"
            parts.append(f"{what} {usual:.4g}")
        if len(odd := np.flatnonzero(flat != usual)):
            grid = Grid(name, term_axes(self.nominal, name, self.earlier))
            labels = [element.label for element in grid.elements(odd[:_NAMED])]
            more = f" and {len(odd) - _NAMED:,} more" if len(odd) > _NAMED else ""
            if not flat[odd].any():
                parts.append(f"without {', '.join(labels)}{more}")
            else:
                each = (f"{label} {w:.4g}" for label, w in zip(labels, flat[odd], strict=False))
                parts.append(f"weights {', '.join(each)}{more}")
        return ", ".join(parts) or f"{name} as it is"


class LiveWeights(TermWeights):
    """Weights that can be set again after a model has been edited with them."""

    def __init__(self, nominal: Nominal, name: str, weights: Floats) -> None:
        super().__init__(nominal, name, weights)
        self._shared: Any = pytensor.shared(self.weights)

    def set(self, weights: Floats) -> None:
        self._shared.set_value(np.asarray(weights, float))

    def filled(self, graph: TensorVariable) -> Any:
        return rebuild([graph], dict.fromkeys(self.inputs, self._shared))[0]


def unseen_without_data(fit: Fit, log_weights: Floats) -> float:
    """How much more of a posterior lies past the heaviest draw once some data are taken away.

    Minus a log-likelihood is about a sum of squares. So its law is taken to be the shifted gamma
    with the draws' moments, which the weights tilt into another. Pareto k is too noisy to see this
    tail when an effect loses its only data. NaN for a light tail, and for discrete parameters.
    """
    with np.errstate(invalid="ignore"):
        gaps = log_weights - log_weights.mean()
        variance, third = np.mean(gaps**2), np.mean(gaps**3)
        scale = third / (2 * variance)
    discrete = any("float" not in rv.type.dtype for rv in fit.model.free_RVs)
    if discrete or not scale > TAME_LEVERAGE:
        return np.nan
    shape = variance / scale**2
    last = shape + gaps.max() / scale
    return float(gammaincc(shape, last * max(1 - scale, 0)) - gammaincc(shape, last))


def term_axes(nominal: Nominal, name: str, earlier: Sequence[Change] = ()) -> Axes:
    """The axes along which a likelihood or Potential has separate terms. Raises if it has none."""
    fit, own = nominal.fit, [c for c in earlier if isinstance(c, TermChange) and c.key == name]
    term = own[-1].after if own else nominal.term(name)
    for change in own:
        fit = change.completed(fit)
    shape, axes = fit.evaluate([term], slice(1))[0].shape[1:], nominal.fit.axes(name)
    if not shape or shape != tuple(len(labels) for _, labels in axes[: len(shape)]):
        raise SensitivityError(
            f"The log-density of {name!r} has no separate term for each observation, as when it "
            f"is multivariate, a time series or already summed. Only all of {name!r} can be left "
            "out or weighted."
        )
    return axes[: len(shape)]


def read_weights(
    nominal: Nominal, name: str, entries: Mapping[str, Any], earlier: Sequence[Change]
) -> TermWeights:
    """Entries for the whole of a term and for its elements multiply."""
    given = {key: _weight(key, value) for key, value in entries.items()}
    weights = given.pop(name, np.ones(()))
    if given or weights.ndim:
        axes = term_axes(nominal, name, earlier)
        shape = tuple(len(labels) for _, labels in axes)
        if isinstance(entries.get(name), pd.Series) and axes[0][1].is_unique:
            weights = _weight(name, entries[name].reindex(axes[0][1]))
        if weights.shape not in ((), shape):
            raise SensitivityError(
                f"The weights for {name!r} have shape {weights.shape}, and its terms {shape}. To "
                f'leave some out, name them, as in {{("{name}[0]", "{name}[7]"): None}}.'
            )
        weights = weights * np.ones(shape)
        for key, weight in given.items():
            if len(shape) < len(nominal.fit.shape(name)) and not len(Grid(name, axes).find(key)):
                raise SensitivityError(
                    f"{name!r} has one term for each row, and no separate one for {key!r}. Name a "
                    f"row, such as {Grid(name, axes).labels(1)[0]!r}."
                )
            if weight.ndim:
                raise SensitivityError(f"{key!r} takes None, to leave it out, or one weight.")
            weights.flat[position_of(key, name, axes)] *= weight
    return TermWeights(nominal, name, weights, earlier)


def _weight(key: str, value: Any) -> Floats:
    weight = np.zeros(()) if value is None else as_numbers(value)
    if weight is None or not (np.isfinite(weight) & (weight >= 0)).all():
        raise SensitivityError(
            f"{key!r} takes None, to leave it out, or a weight of zero or more, not {value!r:.60}."
        )
    return weight
