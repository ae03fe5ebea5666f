"""The quantities of interest: variables of the trace or model, and what the user derives."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, compress
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph.basic import Variable

from pymc_sensitivity.decision import Decision
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.graph import sources
from pymc_sensitivity.model.predictions import predicted_names, predicted_source
from pymc_sensitivity.model.quantity_defaults import (
    Chosen,
    default_choice,
    single_effects,
    varying_elements,
)
from pymc_sensitivity.model.quantity_sources import Source, derived_source, named_source
from pymc_sensitivity.model.simulation import new_effects
from pymc_sensitivity.results.elements import Axes, Grid
from pymc_sensitivity.results.selection import (
    Coords,
    Element,
    FilterVars,
    Names,
    Selector,
    label_coords,
    match_names,
)
from pymc_sensitivity.stats.arrays import Bools, Floats, Ints
from pymc_sensitivity.stats.chunks import chunks
from pymc_sensitivity.stats.doubts import Doubt
from pymc_sensitivity.stats.usable import quantity_doubts

#: By default, the largest variables are left out until there are no more pairs than this.
DEFAULT_ROOM = 100_000
#: The most values (draws times quantities) that a selection may hold: 800 MB.
MOST_VALUES = 100_000_000


@dataclass(frozen=True, eq=False)
class Quantities:
    """The chosen quantities and their draws."""

    elements: list[Element]
    #: Shaped (draw, quantity). It may be the trace's own memory, so never write to it.
    values: Floats
    #: "continuous", "probability" or "discrete", for each quantity.
    kinds: list[str]
    #: Variables that the defaults passed over, and why.
    left_out: dict[str, str]
    _fit: Fit = field(repr=False)
    _chosen: Chosen = field(repr=False)
    _decisions: Mapping[str, Decision] = field(default_factory=dict, repr=False)
    #: The variables that the user asked for by name.
    _named: Collection[str] = field(default=(), repr=False)

    @cached_property
    def roles(self) -> list[str]:
        """For each quantity, "named", "effect" or "main"."""
        others = [source for source, _ in self._chosen if source.name not in self._named]
        roles = dict.fromkeys(single_effects(self._fit, others), "effect")
        roles |= dict.fromkeys(self._named, "named")
        return [roles.get(element.variable, "main") for element in self.elements]

    @cached_property
    def required(self) -> Floats:
        """For each decision, the probability at which it holds; NaN for any other quantity."""
        own = (self._decisions.get(element.variable) for element in self.elements)
        return np.array([np.nan if one is None else one.probability for one in own])

    def coords(self) -> dict[str, Any]:
        """What a result says of each quantity."""
        return label_coords("quantity", self.elements) | {
            "quantity_kind": ("quantity", np.array(self.kinds, object)),
            "quantity_role": ("quantity", np.array(self.roles, object)),
            "decision_probability": ("quantity", self.required),
        }

    def predictions(self) -> list[str]:
        """The labels of those with noise of their own, such as new observations or effects."""
        model = self._fit.model
        new, free = new_effects(model), set(model.free_RVs)

        def is_noisy(source: Source) -> bool:
            read = sources([source.expr], free) if new and source.expr is not None else []
            return source.simulation is not None or bool(source.drawn) or not new.isdisjoint(read)

        noisy = {source.name for source, _ in self._chosen if is_noisy(source)}
        return [element.label for element in self.elements if element.variable in noisy]

    @cached_property
    def doubts(self) -> tuple[Doubt, ...]:
        """What is wrong with each quantity's draws. An analysis keeps the causes that touch it."""
        return quantity_doubts(self.values, self._fit.n_chains)

    def at(self, moved: Fit) -> Floats:
        """The same quantities on a Fit from `with_values`; NaN where they cannot be recomputed."""
        return np.where(self.recomputable, self._recompute(moved), np.nan)

    @cached_property
    def recomputable(self) -> Bools:
        """Which quantities follow from the free variables, one draw at a time.

        Tried on a few draws, since a trace may have been edited and a function may mix draws.
        """
        rows = np.linspace(0, self._fit.n_rows - 1, 5).astype(int)
        again, known = self._recompute(self._fit.with_values({}, rows)), self.values[rows]
        with np.errstate(all="ignore"):
            slack = 1e-3 * np.ptp(known, axis=0) + 1e-5 * np.abs(known)
            return np.asarray((np.abs(again - known) <= slack).all(axis=0))

    def redrawn(self, moved: Fit) -> Floats:
        """As `at`, and a quantity with noise of its own is simulated once for each draw.

        For a new sample of a posterior. Such a quantity is no function to follow along a line.
        """
        values = self.at(moved)
        for source, flat, own in self._parts():
            if source.simulation is not None and self.redrawable[own].all():
                with suppress(ValueError):  # Invalid parameters leave NaN, which is reported.
                    values[:, own] = source.simulation.at(moved, flat)
        return values

    @cached_property
    def redrawable(self) -> Bools:
        """Which quantities `redrawn` gives."""
        known = self.recomputable.copy()
        for source, flat, own in self._parts():
            if source.simulation is not None:
                with suppress(ValueError):
                    known[own] = not source.stored_noise or source.simulation.could_give(
                        self._fit, flat, self.values[:, own]
                    )
        return known

    def named(self, names: Sequence[str], argument: str = "threshold") -> Bools:
        """Which quantities some names stand for, by their variable or their label."""
        own = [(element.variable, element.label) for element in self.elements]
        match_names(names, list(dict.fromkeys(chain(*own))), argument=argument)
        return np.asarray(np.isin(own, names).any(axis=1))

    def take(self, kept: Bools | Ints | slice) -> "Quantities":
        """Some of the quantities, in their own order. A slice shares their draws."""
        mask = np.zeros(len(self.elements), bool)
        mask[kept] = True
        if mask.all():
            return self
        chosen = [(source, flat[mask[own]]) for source, flat, own in self._parts()]
        return Quantities(
            list(compress(self.elements, mask)),
            self.values[:, kept if isinstance(kept, slice) else mask],
            list(compress(self.kinds, mask)),
            self.left_out,
            self._fit,
            [(source, flat) for source, flat in chosen if len(flat)],
            self._decisions,
            self._named,
        )

    def runs(self, n_rows: int = 0) -> list[slice]:
        """Runs of quantities that fit in the workspace, at the trace's draws or so many others."""
        return chunks(len(self.elements), max(n_rows, len(self.values)))

    @cached_property
    def work(self) -> int:
        """About how many numbers `at` computes for one draw."""
        fit = self._fit
        exprs = [source.expr for source, _ in self._chosen if source.expr is not None]
        computed = [e for e in exprs if e not in fit.model.free_RVs and fit.can_evaluate(e)]
        with suppress(SensitivityError):  # What has noise of its own is not computed.
            return len(self.elements) + sum(fit.work([expr]) for expr in computed)
        return len(self.elements)

    def reads(self, data: Variable) -> Bools:
        """Which quantities may be computed from a `pm.Data`, given the free variables."""
        model, found = self._fit.model, np.zeros(len(self.elements), bool)
        for source, _, own in self._parts():
            exprs = model.deterministics if source.expr is None else [source.expr]
            if source.simulation is not None:
                found[own] = data in source.simulation.inputs
            else:
                found[own] = bool(source.drawn) or data in sources(exprs, model.free_RVs)
        return found

    def drawn_from(self, names: Collection[str]) -> Bools:
        """Which quantities are predictions from the distribution of one of these variables."""
        found = [not source.drawn.isdisjoint(names) for source, _ in self._chosen]
        return np.repeat(found, [len(flat) for _, flat in self._chosen])

    def imitating(self, names: Collection[str]) -> Bools:
        """Which quantities are new effects, written with the family of one of these variables."""
        model = self._fit.model
        found = [
            s.simulation is not None and any(s.simulation.imitates(model, name) for name in names)
            for s, _ in self._chosen
        ]
        return np.repeat(found, [len(flat) for _, flat in self._chosen])

    def _parts(self) -> Iterator[tuple[Source, Ints, slice]]:
        """Each source, its chosen elements, and their columns."""
        start = 0
        for source, flat in self._chosen:
            yield source, flat, slice(start, start + len(flat))
            start += len(flat)

    def _recompute(self, moved: Fit) -> Floats:
        return np.concatenate([source.at(moved, flat) for source, flat in self._chosen], axis=1)


def select_quantities(
    fit: Fit,
    *,
    var_names: Names = None,
    filter_vars: FilterVars = None,
    coords: Coords = None,
    quantities: Mapping[str, Any] | None = None,
    decisions: Mapping[str, Decision] | None = None,
    n_priors: int = 1,
    spared: Collection[str] = (),
) -> Quantities:
    """Choose quantities as ArviZ chooses variables, and add the user's own.

    With `quantities` or `decisions` and no `var_names`, only those are given. When nothing is
    asked for by name, large variables are left out, unless they are `spared`, so that `n_priors`
    rows of results stay of a useful size.
    """
    extra = _derived(fit, quantities) + _derived(fit, _events(decisions))
    held, absent = _variables(fit)
    predicted = predicted_names(fit)
    absent = list(dict.fromkeys([*absent, *predicted]))
    selector = Selector(held + absent, var_names, filter_vars, coords)
    names, by_default = selector.variables, selector.by_default
    if extra and var_names is None:
        names, by_default = [], False
    elif by_default or filter_vars is not None:
        names = [name for name in names if name in held] or names
    named = [
        predicted_source(fit, name, *predicted[name])
        if name in predicted
        else named_source(fit, name)
        for name in names
    ]
    if coords:
        selector.refuse_unknown_dims(known_dims(fit, [s.axes for s in (*named, *extra)]))
    chosen = [(source, selector.pick(source.name, source.grid)) for source in named]
    own = [(source, source.grid.within(coords, "coords")) for source in extra]
    left_out: dict[str, str] = {}
    if by_default:
        room = DEFAULT_ROOM // max(n_priors, 1) - sum(len(flat) for _, flat in own)
        chosen, left_out = default_choice(fit, chosen, room, spared)
        chosen = [
            (source, varying_elements(fit, source, flat, left_out)) for source, flat in chosen
        ]
    chosen = [(source, flat) for source, flat in chosen + own if len(flat)]
    _refuse_size(fit, chosen)

    elements = [element for source, flat in chosen for element in source.grid.elements(flat)]
    labels = pd.Index([element.label for element in elements])
    if not labels.is_unique:
        raise SensitivityError(
            f"Two quantities are called {labels[labels.duplicated()][0]!r}. Rename yours."
        )
    values, kinds = _read(fit, chosen, decisions or {})
    asked = {source.name for source in (extra if by_default else [*named, *extra])}
    return Quantities(elements, values, kinds, left_out, fit, chosen, decisions or {}, asked)


def _read(fit: Fit, chosen: Chosen, decisions: Collection[str]) -> tuple[Floats, list[str]]:
    """The (draw, quantity) values and each quantity's kind. A lone source is not copied."""
    count, kinds = sum(len(flat) for _, flat in chosen), list[str]()
    values = np.empty((fit.n_rows, 0 if len(chosen) == 1 else count))
    for source, flat in chosen:
        block = source.read(flat)
        if len(chosen) == 1:
            values = np.asarray(block, float)
        else:
            values[:, len(kinds) : len(kinds) + len(flat)] = block
        if source.name not in decisions:
            for run in chunks(len(flat), len(block)):
                kinds += _kinds(block[:, run], source.discrete)
        elif np.isin(block, (0, 1)).all():
            kinds += ["probability"] * len(flat)
        else:
            raise SensitivityError(
                f"The event of decisions[{source.name!r}] must be true or false in each draw. "
                "Write a comparison, such as effect > 0."
            )
    return values, kinds


def select_elements(fit: Fit, name: str, coords: Coords, argument: str = "coords") -> Ints:
    """The flat positions of the elements that `coords` picks. Other dimensions are ignored."""
    return Grid(name, fit.axes(name)).within(coords, argument)


def known_dims(fit: Fit, axes: Iterable[Axes]) -> list[str]:
    """The dimensions that `coords` may name: those of some arrays, the trace and the model."""
    dims = [dim for own in axes for dim, _ in own]
    return [*dims, *map(str, fit.posterior.dims), *fit.model.coords]


def _events(decisions: Mapping[str, Decision] | None) -> dict[str, Any] | None:
    if decisions is None:
        return None
    if not isinstance(decisions, Mapping) or not all(
        isinstance(d, Decision) for d in decisions.values()
    ):
        raise SensitivityError(
            'decisions maps names to Decisions, as in {"success": pms.Decision(effect > 0, 0.975)}.'
        )
    return {name: decision.event for name, decision in decisions.items()}


def _derived(fit: Fit, quantities: Mapping[str, Any] | None) -> list[Source]:
    if quantities is None:
        return []
    if not isinstance(quantities, Mapping) or not all(isinstance(k, str) and k for k in quantities):
        raise SensitivityError(
            'quantities maps names to expressions or functions, as in {"gap": mu[0] - mu[1]}. '
            "To choose variables of the trace, use var_names."
        )
    for name, value in quantities.items():
        own = fit.model.named_vars.get(name)
        if (name in fit.posterior.data_vars or own is not None) and value is not own:
            raise SensitivityError(
                f"quantities: {name!r} is already the name of a variable. Choose another name."
            )
    return [derived_source(fit, name, value) for name, value in quantities.items()]


def _variables(fit: Fit) -> tuple[list[str], list[str]]:
    """The variables that the trace holds, and those that only the model has."""
    model = fit.model
    held = [
        str(name)
        for name, variable in fit.posterior.data_vars.variables.items()
        if {"chain", "draw"} <= {*variable.dims} and variable.dtype.kind in "biuf"
    ]
    in_model = [v.name for v in (*model.free_RVs, *model.deterministics)]
    # Samplers order their variables differently, so the model's order is the one that repeats.
    held = [name for name in in_model if name in held] + [n for n in held if n not in in_model]
    return held, [name for name in in_model if name not in held]


def _refuse_size(fit: Fit, chosen: Chosen) -> None:
    total = sum(len(flat) for _, flat in chosen)
    if not total:
        raise SensitivityError("The chosen variables have no elements.")
    if total * fit.n_rows > MOST_VALUES:
        source, flat = max(chosen, key=lambda pair: len(pair[1]))
        raise SensitivityError(
            f"{total:,} quantities are too many; {MOST_VALUES // fit.n_rows:,} fit with these "
            f"draws. Leave out {source.name!r} ({len(flat):,} elements), or narrow it with coords."
        )


def _kinds(block: Any, discrete: bool) -> list[str]:
    if block.dtype.kind == "b":
        return ["probability"] * block.shape[1]
    # Some samplers store everything as floats, and an event may have been written as 1.0 or 0.0.
    whole = np.flatnonzero((block[:16] == np.round(block[:16])).all(axis=0))
    kinds = np.full(block.shape[1], "continuous", object)
    if discrete or block.dtype.kind in "iu":
        kinds[:] = "discrete"
    binary = ((block[:, whole] == 0) | (block[:, whole] == 1)).all(axis=0)
    varied = (block[:, whole] != block[:1, whole]).any(axis=0)
    kinds[whole[binary & varied]] = "probability"
    return list(kinds)
