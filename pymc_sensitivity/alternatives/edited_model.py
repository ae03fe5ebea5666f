"""Build a copy of a model with some priors replaced."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.transforms import ChainedTransform
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors
from pytensor.graph.type import HasShape
from pytensor.tensor.elemwise import DimShuffle

from pymc_sensitivity.alternatives.change import Change
from pymc_sensitivity.alternatives.new_prior import NewPrior, location_and_scale, log_density
from pymc_sensitivity.alternatives.support import is_flat
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.compat import default_transform
from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.fit.align import Aligner
from pymc_sensitivity.model.fit.draws import ArrayDraws
from pymc_sensitivity.model.graph import as_plain, has_dims, is_random, lower_dims, stand_ins
from pymc_sensitivity.model.log_density import log_terms
from pymc_sensitivity.model.operations import unwrap
from pymc_sensitivity.model.priors.declared import is_ordered, narrowing, transform_range
from pymc_sensitivity.model.priors.rules.dispatch import subject_of, support_axes, support_of
from pymc_sensitivity.model.priors.rules.standardise import Subject
from pymc_sensitivity.model.retype import substitute
from pymc_sensitivity.stats.line import Line


def edited_model(
    model: pm.Model, changes: Sequence[Change], without: Collection[str] = ()
) -> pm.Model:
    """The model under one alternative, for sampling its posterior. The original is untouched.

    Each free variable keeps its name, though it may have become a Deterministic. Other
    Deterministics and initial values are not copied.
    """
    return ModelEditor(model, changes, without).edited


def edited_fit(fit: Fit, changes: Sequence[Change]) -> Fit:
    """The edited model at the nominal draws, which may lie outside its support."""
    editor = ModelEditor(fit.model, changes, fit.missing)
    for change in changes:
        fit = change.completed(fit)
    stored = {}
    for variable in editor.edited.free_RVs:
        [draws] = fit.evaluate([editor.starts[variable.name]])
        stored[variable] = ArrayDraws(np.broadcast_to(draws, (fit.n_rows, *draws.shape[1:])))
    aligner = Aligner(fit.posterior, editor.edited)
    return Fit(editor.edited, fit.posterior, aligner, fit.n_chains, fit.n_draws, False, stored)


def nominal_at(fit: Fit, edited: Fit) -> Fit:
    """The nominal model at the draws of an edited one. It holds those of new parameters too."""
    model = edited.model
    names = [v.name for v in fit.model.free_RVs if v.name in model.named_vars]
    moved = fit.with_values({n: edited.values(n) for n in names}, np.zeros(edited.n_rows, int))
    new = [v for v in model.free_RVs if v.name not in names]
    return moved.storing({v.type(name=v.name): ArrayDraws(edited.read(v)) for v in new})


class ModelEditor:
    """Each change says what it wants done, and then the copy is built."""

    def __init__(
        self, model: pm.Model, changes: Sequence[Change], without: Collection[str] = ()
    ) -> None:
        self.model, self.variables = model, set(model.basic_RVs)
        self.edited = pm.Model(model=None, check_bounds=model.check_bounds)
        for dim, labels in model.coords.items():
            self.edited.add_coord(dim, labels, length=int(constant_value(model.dim_lengths[dim])))  # type: ignore[arg-type]
        self.copies: dict[Variable, Variable] = {}
        #: For each free variable of the copy, its value at a nominal draw.
        self.starts: dict[str, Variable] = {}
        self._priors: dict[str, list[NewPrior]] = {}
        self._terms: dict[str, Variable] = {term.name: term for term in model.potentials}
        self._later: list[tuple[str, Variable]] = []
        self._data: dict[Variable, Variable] = {}
        self._started: set[Variable] = set()
        for change in changes:
            change.edit(self)
        for variable in model.basic_RVs:
            if variable.name not in without:
                self._add(variable)
        for name, term in (*self._terms.items(), *self._later):
            pm.Potential(name, self._copy(term).copy(), model=self.edited)

    def add_term(self, term: Variable) -> None:
        """Add an expression of the nominal model's variables to the log-density."""
        self._terms[f"edit {len(self._terms)}"] = term

    def replace_term(self, name: str, term: Variable) -> None:
        """Put an expression in place of a Potential, or of an observed variable's density."""
        self._terms[name] = term

    def set_data(self, data: Variable, value: Variable) -> None:
        self._data[data] = value

    def add_variable(self, stand_in: Variable, prior: Variable, transform: Any) -> None:
        """Add a free variable, for which terms hold an input."""
        self.copies[stand_in] = self._free(
            str(stand_in.name), self._fresh(prior), transform, stand_in
        )

    def replace_prior(self, prior: NewPrior) -> None:
        self._priors.setdefault(prior.variable, []).append(prior)

    def _copy(self, expression: Variable) -> Any:
        """An expression in the edited model, whose variables are added as they are needed.

        The copy has no named axes, for which PyMC lacks initial values and some gradients.
        """
        above = list(ancestors([expression], blockers=self.variables))
        read = [ancestor for ancestor in above if ancestor in self.variables]
        for variable in read:
            self._add(variable)
        if not any(map(has_dims, above)):
            return substitute([expression], self.copies | self._data)[0]
        cut, restore = stand_ins(read)
        plain = as_plain(expression) if isinstance(expression.type, HasShape) else expression
        lowered = lower_dims(substitute([plain], cut | self._data))
        copies = {new: self.copies[old] for new, old in zip(restore, read, strict=True)}
        return substitute(lowered, self.copies | copies)[0]

    def _free(self, name: str, dist: Any, transform: Any, start: Variable) -> Any:
        self.starts[name] = as_plain(start)
        dist.name = name
        self.edited.free_RVs.append(dist)
        self.edited.create_value_var(dist, default_transform=None, transform=transform)
        self.edited.set_initval(dist, None)
        self.edited.add_named_variable(dist)
        return dist

    def _by_density(self, name: str, subject: Subject, edges: Any, start: Variable) -> Any:
        """A variable whose distribution is an expression, as a flat one and a Potential."""
        if edges is None or any(np.unique(np.isfinite(edge)).size > 1 for edge in edges):
            raise SensitivityError(f"the support of {subject.family} is not one fixed interval")
        bounds = [edge if np.isfinite(edge).all() else None for edge in edges]
        shape = subject.shape if start.type.ndim else ()
        bounds = [b if b is None or b.size == 1 else b.reshape(shape) for b in bounds]
        bounds = [b if b is None or b.size > 1 else b.item() for b in bounds]
        bounded = any(bound is not None for bound in bounds)
        transform = pm.distributions.transforms.Interval(*bounds) if bounded else None
        flat = self._free(name, pm.Flat.dist(shape=shape), transform, start)
        inside = Line(np.ravel(edges[0]), np.ravel(edges[1])).backward(
            np.zeros(int(np.prod(shape)))
        )
        self.edited.set_initval(flat, inside.reshape(shape))
        at = flat.type()
        self.copies[at] = flat
        self._later.append((f"density of {name}", log_density(subject, at)))
        return flat

    def _fresh(self, dist: Variable) -> Any:
        node: Apply = dist.owner
        copies = {tensor: self._copy(tensor) for tensor in node.inputs}
        [copy] = substitute([dist], copies)
        return copy.owner.clone().outputs[copy.index]

    def _as_declared(self, name: str, variable: Variable) -> Any:
        transform = self.model.rvs_to_transforms[variable]
        if not has_dims(variable):
            return self._free(name, self._fresh(variable), transform, variable)
        old = subject_of(self.model, variable, self.variables)
        inner = unwrap(old.dist, (DimShuffle,))
        if not is_random(inner) or narrowing(transform, old.dist, lambda: support_of(old)):
            return self._by_density(name, old, transform_range(transform, old.dist), old.value)
        dist = self._fresh(inner)
        if inner is old.dist:
            return self._free(name, dist, default_transform(dist), old.value)
        order = old.dist.owner.op.new_order
        start = old.value.transpose(*np.argsort(order))
        free = self._free(f"{name} transposed", dist, default_transform(dist), start)
        return pm.Deterministic(name, free.dimshuffle(order), model=self.edited)

    def _anew(
        self, name: str, change: NewPrior, shape: tuple[int, ...], start: Any, kept: Any = None
    ) -> Any:
        """A variable with a change's distribution. `kept` is a transform that narrowed the old."""
        if is_random(change.new.dist):
            dist = self._resized(change, shape)
            own = default_transform(dist) if kept is None else _kept(kept, dist)
            return self._free(name, dist, own, start)
        if kept is not None:
            raise SensitivityError(
                f"the transform of {name} cannot be kept for {change.new.family}"
            )
        return self._by_density(name, change.new, support_of(change.new), start)

    def _resized(self, change: NewPrior, shape: tuple[int, ...]) -> Any:
        batch = shape[: len(shape) - support_axes(change.new.dist)]
        return change_dist_size(self._fresh(change.new.dist), batch)

    def _add(self, variable: Variable) -> None:
        if variable in self.copies:
            return
        if variable in self._started:
            raise SensitivityError(f"the alternative makes {variable.name} depend on itself")
        self._started.add(variable)
        name = str(variable.name)
        if variable in self.model.observed_RVs and (name in self._terms or has_dims(variable)):
            self.copies[variable] = self._copy(self.model.rvs_to_values[variable])
            if name not in self._terms:
                self._later.append((name, log_terms(self.model, [name])[name]))
        elif variable in self.model.observed_RVs:
            copy = self.copies[variable] = self._fresh(variable)
            copy.name = name
            data = self._copy(self.model.rvs_to_values[variable])
            self.edited.observed_RVs.append(copy)
            self.edited.create_value_var(
                copy, default_transform=None, transform=None, value_var=data
            )
            self.edited.add_named_variable(copy)
        elif name in self._priors:
            self.copies[variable] = pt.cast(
                self._replacement(variable, self._priors[name]), variable.type.dtype
            )
        else:
            self.copies[variable] = self._as_declared(name, variable)

    def _replacement(self, variable: Variable, changes: list[NewPrior]) -> Any:
        first, transform = changes[0], self.model.rvs_to_transforms[variable]
        name, shape = first.variable, first.old.shape
        narrowed = narrowing(transform, first.old.dist, lambda: support_of(first.old))
        if first.position is None and first.replaced != "noise":
            return self._anew(name, first, shape, first.old.value, transform if narrowed else None)
        if narrowed:
            raise SensitivityError(
                f"{name} has {narrowed}, so only its whole prior can be replaced"
            )

        # Draw the changed part afresh, and splice it in.
        value: Any = None
        if first.position is not None:
            value = self._as_declared(f"{name} as declared", variable)
            if is_flat(first.old):  # An element that is no longer used must still be proper.
                unused = value.ravel()[[change.position for change in changes]]
                pm.Potential(f"{name} unused", -(unused**2), model=self.edited)
        for count, change in enumerate(changes):
            whole = change.position is None or change.new.dist.ndim > 0
            start = change.old.value
            if change.replaced == "noise":
                location, scale = location_and_scale(change)
                start = (start - location) / scale
            start = start if whole else start.ravel()[change.position]
            part = self._anew(f"{name} part {count}", change, shape if whole else (), start)
            if change.replaced == "noise":
                part = self._copy(location) + self._copy(scale) * part
            part = pt.broadcast_to(part, shape)
            if value is not None:
                chosen = np.arange(first.old.size).reshape(shape) == change.position
                part = pt.where(chosen, part, value)
            value = part
        return pm.Deterministic(name, value, model=self.edited)


def _kept(transform: Any, dist: Any) -> Any:
    """The user's narrowing transform, for a new distribution."""
    if not is_ordered(transform):
        return transform
    default = default_transform(dist)
    ordered = pm.distributions.transforms.ordered
    return ordered if default is None else ChainedTransform([default, ordered])
