"""A model together with its posterior draws."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from numpy.typing import ArrayLike, NDArray
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.evaluate import compile_over_draws
from pymc_sensitivity.model.fit.align import Aligner, model_dims, model_shape
from pymc_sensitivity.model.fit.draws import (
    ALL,
    ArrayDraws,
    ChosenDraws,
    Draws,
    Selection,
    TraceDraws,
    positions,
    refuse_non_finite,
)
from pymc_sensitivity.model.graph import as_plain, rebuild, sources
from pymc_sensitivity.model.log_density import log_jacobians, log_terms, observed_values
from pymc_sensitivity.results.selection import Element, elements_of
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.chunks import chunk_size
from pymc_sensitivity.stats.doubts import Doubt


@dataclass(frozen=True, eq=False)
class Fit:
    """A model and its draws, flattened chain after chain. Made by `bind`."""

    model: pm.Model
    #: As the user has it. A Fit from `with_values` keeps that of the Fit it came from.
    posterior: xr.Dataset
    #: The match between the posterior's axes and the model's.
    aligner: Aligner
    n_chains: int
    n_draws: int
    #: Whether Dask holds the draws.
    lazy: bool
    #: The draws of the graph's variables that are read and not computed.
    stored: Mapping[Variable, Draws] = field(default_factory=dict)
    #: Free variables that the trace lacks, as expressions of stored ones.
    rebuilt: Mapping[Variable, Variable] = field(default_factory=dict)
    #: Where the trace holds something else under a variable's name: what it holds.
    reported: Mapping[str, Variable] = field(default_factory=dict)
    #: Free variables without draws, and why.
    missing: Mapping[str, str] = field(default_factory=dict)
    #: What a reader should know about a variable's prior.
    notes: Mapping[str, str] = field(default_factory=dict)
    #: What makes every result unreliable.
    doubts: tuple[Doubt, ...] = ()
    n_divergent: int = 0
    #: False where the log-density is unknown or random, as with minibatches.
    has_density: bool = True
    #: Free variables whose term only stands in for a prior that a step method knows, as BART's.
    without_density: tuple[str, ...] = ()
    #: Why the draws could not all be tested against the density. Empty if they were.
    untested: str = ""
    #: Where `model` is a copy with the fitted data: its variable for each of the user's.
    copies: Mapping[Variable, Variable] = field(default_factory=dict)
    #: The trace's groups of predictions and of their data, by name.
    predicted: Mapping[str, xr.Dataset] = field(default_factory=dict, repr=False)
    _functions: dict[Any, Any] = field(default_factory=dict, repr=False)
    _shapes: dict[str, tuple[int, ...]] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        for name in ("stored", "rebuilt", "reported", "missing", "notes", "copies"):
            object.__setattr__(self, name, MappingProxyType(dict(getattr(self, name))))

    @property
    def n_rows(self) -> int:
        """The number of draws in all chains."""
        return self.n_chains * self.n_draws

    def own(self, given: Any) -> Any:
        """An expression of the user's variables, in those of `model`. Anything else as it is."""
        if not self.copies or not isinstance(given, Variable):
            return given
        return rebuild([given], self.copies)[0]

    def shape(self, name: str) -> tuple[int, ...]:
        """The shape of one draw of a variable of the model."""
        variable = self.model.named_vars[name]
        if variable in self.stored:
            return self.stored[variable].shape
        if name not in self._shapes:
            computed = variable not in self.model.basic_RVs and self.can_evaluate(variable)
            self._shapes[name] = (
                self.evaluate([variable], slice(1))[0].shape[1:]
                if computed
                else model_shape(self.model, variable)
            )
        return self._shapes[name]

    def axes(self, name: str) -> list[tuple[str, pd.Index]]:
        """The name and coordinates of each axis of a variable of the model."""
        draws = self.stored.get(self.model.named_vars[name])
        while isinstance(draws, ChosenDraws):
            draws = draws.source
        dims = [dim or f"{name}_dim_{i}" for i, dim in enumerate(model_dims(self.model, name))]
        if isinstance(draws, TraceDraws):
            named = zip(model_dims(self.model, name), draws.variable.dims[2:], strict=True)
            dims = [dim or str(own) for dim, own in named]
        sizes = zip(dims, self.shape(name), strict=True)
        return [(dim, self.aligner.labels(dim, size)) for dim, size in sizes]

    def elements(self, name: str) -> list[Element]:
        """The labelled elements of a variable of the model, in C order."""
        axes = self.axes(name)
        return elements_of(name, [dim for dim, _ in axes], dict(axes))

    def values(self, name: str, elements: Selection = ALL) -> Floats:
        """Draws of some flat elements of a variable, shaped (draw, element). Do not write to it."""
        variable = self.model.named_vars[name]
        if variable not in self.stored:
            return np.asarray(self.columns(variable, elements), float)
        values = np.asarray(self.stored[variable].read(ALL, elements), float)
        if self.lazy and variable in self.model.free_RVs:  # Otherwise `bind` has checked.
            refuse_non_finite(name, values)
        return values

    def columns(self, expr: Variable, elements: Selection = ALL) -> NDArray[Any]:
        """Some flat elements of an expression, shaped (draw, element), without holding the rest."""
        [values] = self._evaluate([expr], ALL, elements)
        return np.broadcast_to(values, (self.n_rows, values.shape[1]))

    def evaluate(self, exprs: Sequence[Variable], rows: Selection = ALL) -> list[NDArray[Any]]:
        """Expressions of the model's variables at each draw: (N, *shape), or (1, *shape) if fixed.

        An observed variable stands for its data.
        """
        return self._evaluate(exprs, rows, None)

    def log_terms(self, names: Collection[str] | None = None) -> dict[str, TensorVariable]:
        """The model's `log_terms`. Each is built once, for this Fit and those made from it."""
        model, built = self.model, self._functions.setdefault("terms", {})
        every = (v.name for v in (*model.basic_RVs, *model.potentials))
        wanted = [name for name in every if names is None or name in names]
        if new := [name for name in wanted if name not in built]:
            built |= log_terms(model, new)
        return {name: built[name] for name in wanted}

    def log_jacobians(self) -> dict[str, TensorVariable]:
        """The model's `log_jacobians`, likewise."""
        if "jacobians" not in self._functions:
            self._functions["jacobians"] = log_jacobians(self.model)
        return dict(self._functions["jacobians"])

    def work(self, exprs: Sequence[Variable]) -> int:
        """How many numbers some expressions compute for one draw."""
        inputs, function = self._compiled(exprs)
        return int(function.work(*(self.read(variable, slice(1)) for variable in inputs)))

    def lacking(self, expr: Variable) -> list[str]:
        """The free variables without draws that an expression needs."""
        if not self.missing:
            return []
        needed = sources([expr], stop={*self._cuts(), *self.model.free_RVs})
        return [v.name for v in needed if v in self.model.free_RVs and v.name in self.missing]

    def can_evaluate(self, expr: Variable) -> bool:
        """Whether the trace holds all that an expression needs."""
        return not self.lacking(expr)

    def with_values(self, values: Mapping[str, ArrayLike], rows: Selection) -> "Fit":
        """A one-chain Fit of some rows, with some free variables (or `pm.Data`) replaced."""
        chosen = positions(rows, self.n_rows)
        new = {self.model.named_vars[name]: np.asarray(value) for name, value in values.items()}
        stored: dict[Variable, Draws] = {
            variable: ChosenDraws(draws, chosen)
            for variable, draws in self.stored.items()
            if new.keys().isdisjoint(self._free_parents(variable))
        }
        # A rebuilt variable keeps its old draws: it must not follow what it was rebuilt from.
        stored |= {v: ChosenDraws(_Computed(self, v), chosen) for v in self.rebuilt}
        stored |= {
            v: ArrayDraws(x.reshape(len(chosen), *self.shape(v.name))) for v, x in new.items()
        }
        missing = {name: why for name, why in self.missing.items() if name not in values}
        return replace(
            self,
            n_chains=1,
            n_draws=len(chosen),
            lazy=False,
            stored=stored,
            rebuilt={},
            missing=missing,
        )

    def storing(self, draws: Mapping[Variable, Draws]) -> "Fit":
        """A Fit that holds these draws too, in place of any that it had of the same variables."""
        return replace(self, stored={**self.stored, **draws})

    def _free_parents(self, variable: Variable) -> list[Variable]:
        key = ("parents", variable)
        if key not in self._functions:
            self._functions[key] = sources([variable], stop=set(self.model.free_RVs))
        return list(self._functions[key])

    def _cuts(self) -> list[Variable]:
        """Where evaluation stops: the free variables, and Deterministics it cannot recompute."""
        free = [v for v in self.model.free_RVs if v.name not in self.missing]
        free += [v for v in self.stored if v.owner is None]  # Data, and inputs of a change.
        if not self.missing:
            return free
        lost = {self.model.named_vars[name] for name in self.missing}
        kept = [v for v in self.model.deterministics if v in self.stored]
        return free + [v for v in kept if not lost.isdisjoint(self._free_parents(v))]

    def _compiled(self, exprs: Sequence[Variable]) -> tuple[list[Variable], Any]:
        # Rebuilding expressions are the only ones that start from stored Deterministics.
        rebuilding = any(expr is own for expr in exprs for own in self.rebuilt.values())
        cuts = [*self.stored, *self.rebuilt] if rebuilding else self._cuts()
        key = (tuple(exprs), tuple(cuts))
        if key not in self._functions:
            if lacking := [name for expr in exprs for name in self.lacking(expr) if not rebuilding]:
                raise SensitivityError(
                    f"The trace has no draws of {lacking[0]!r}. Sample again and keep them."
                )
            graph = rebuild(exprs, {v: v for v in cuts} | observed_values(self.model))
            needed = set(ancestors(graph, blockers=cuts))
            inputs = [v for v in cuts if v in needed]
            self._functions[key] = inputs, compile_over_draws(inputs, graph)
        inputs, function = self._functions[key]
        return inputs, function

    def read(self, variable: Variable, rows: Selection = ALL) -> NDArray[Any]:
        """Some draws of a stored or rebuilt variable, in its own shape and dtype."""
        if variable in self.rebuilt:
            return self.evaluate([self.rebuilt[variable]], rows)[0]
        draws = self.stored[variable]
        table = draws.read(rows)
        return table.reshape(len(table), *draws.shape)

    def _evaluate(
        self, exprs: Sequence[Variable], rows: Selection, elements: Selection | None
    ) -> list[NDArray[Any]]:
        inputs, function = self._compiled(
            [e if isinstance(e, Variable) else as_plain(e) for e in exprs]
        )

        def run(block: Selection) -> list[NDArray[Any]]:
            return list(function(*(self.read(variable, block) for variable in inputs)))

        def kept(values: NDArray[Any]) -> NDArray[Any]:
            return values if elements is None else values.reshape(len(values), -1)[:, elements]

        chosen = positions(rows, self.n_rows)
        shapes = [
            self.stored[v].shape if v in self.stored else self.shape(str(v.name)) for v in inputs
        ]
        width = sum(map(prod, shapes))
        if isinstance(elements, np.ndarray) or elements not in (None, ALL):
            width += sum(values[0].size for values in run(chosen[:1]))
        step = chunk_size(width, at_least=2)
        outputs: list[NDArray[Any]] = []
        for start in range(0, len(chosen), step):
            block = slice(start, start + step)
            parts = [kept(part) for part in run(block if rows is ALL else chosen[block])]
            if len(chosen) <= step:
                return [
                    p if varies else p[:1] for p, varies in zip(parts, function.varies, strict=True)
                ]
            outputs = outputs or [
                np.empty((len(chosen), *p.shape[1:]), p.dtype) if varies else p[:1]
                for p, varies in zip(parts, function.varies, strict=True)
            ]
            for output, part, varies in zip(outputs, parts, function.varies, strict=True):
                if varies:
                    output[block] = part
        return outputs


class _Computed:
    """The draws of a variable that a Fit has rebuilt."""

    def __init__(self, fit: Fit, variable: Variable):
        self.fit, self.variable, self.shape = fit, variable, fit.shape(str(variable.name))

    def read(self, rows: Selection = ALL, elements: Selection = ALL) -> NDArray[Any]:
        distinct, inverse = np.unique(positions(rows, self.fit.n_rows), return_inverse=True)
        return ArrayDraws(self.fit.read(self.variable, distinct)).read(inverse, elements)
