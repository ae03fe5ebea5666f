"""Build a copy of a model with some priors replaced."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.transforms import ChainedTransform
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors

from pymc_sensitivity.alternatives.change import Change
from pymc_sensitivity.alternatives.new_prior import NewPrior, location_and_scale
from pymc_sensitivity.alternatives.support import is_flat
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.compat import default_transform, xtensor_from_tensor
from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.fit.align import Aligner
from pymc_sensitivity.model.fit.draws import ArrayDraws
from pymc_sensitivity.model.graph import as_plain, has_dims, rebuild
from pymc_sensitivity.model.priors.declared import is_ordered, narrowing
from pymc_sensitivity.model.priors.rules.dispatch import support_axes, support_of


def edited_model(model: pm.Model, changes: Sequence[Change]) -> pm.Model:
    """The model under one alternative, for sampling its posterior. The original is untouched.

    Each free variable keeps its name, though it may have become a Deterministic. Other
    Deterministics and initial values are not copied.
    """
    return ModelEditor(model, changes).edited


def edited_fit(fit: Fit, changes: Sequence[Change]) -> Fit:
    """The edited model at the nominal draws, which may lie outside its support."""
    editor = ModelEditor(fit.model, changes)
    stored = {}
    for variable in editor.edited.free_RVs:
        if (name := variable.name) not in fit.missing:
            [draws] = fit.evaluate([editor.starts[name]])
            stored[variable] = ArrayDraws(np.broadcast_to(draws, (fit.n_rows, *draws.shape[1:])))
    aligner = Aligner(fit.posterior, editor.edited)
    sizes = fit.n_chains, fit.n_draws
    return Fit(editor.edited, fit.posterior, aligner, *sizes, False, stored, missing=fit.missing)


class ModelEditor:
    """Each change says what it wants done, and then the copy is built."""

    def __init__(self, model: pm.Model, changes: Sequence[Change]) -> None:
        self.model, self.variables = model, set(model.basic_RVs)
        self.edited = pm.Model(model=None, check_bounds=model.check_bounds)
        for dim, labels in model.coords.items():
            self.edited.add_coord(dim, labels, length=int(constant_value(model.dim_lengths[dim])))  # type: ignore[arg-type]
        self.copies: dict[Variable, Variable] = {}
        #: For each free variable of the copy, its value at a nominal draw.
        self.starts: dict[str, Variable] = {}
        self._priors: dict[str, list[NewPrior]] = {}
        self._terms: dict[str, Variable] = {term.name: term for term in model.potentials}
        self._started: set[Variable] = set()
        for change in changes:
            change.edit(self)
        for variable in model.basic_RVs:
            self._add(variable)
        for name, term in self._terms.items():
            pm.Potential(name, self._copy(as_plain(term)).copy(), model=self.edited)

    def add_term(self, term: Variable) -> None:
        """Add an expression of the nominal model's variables to the log-density."""
        self._terms[f"edit {len(self._terms)}"] = term

    def replace_prior(self, prior: NewPrior) -> None:
        self._priors.setdefault(prior.variable, []).append(prior)

    def _copy(self, expression: Variable) -> Any:
        """An expression in the edited model, whose variables are added as they are needed."""
        for ancestor in ancestors([expression], blockers=self.variables):
            if ancestor in self.variables:
                self._add(ancestor)
        return rebuild([expression], self.copies)[0]

    def _free(self, name: str, dist: Any, transform: Any, start: Variable) -> Any:
        self.starts[name] = start
        dist.name = name
        self.edited.free_RVs.append(dist)
        self.edited.create_value_var(dist, default_transform=None, transform=transform)
        self.edited.set_initval(dist, None)
        self.edited.add_named_variable(dist)
        return dist

    def _fresh(self, dist: Variable) -> Any:
        node: Apply = dist.owner
        inputs = [self._copy(tensor) for tensor in node.inputs]
        return node.clone_with_new_inputs(inputs, strict=False).outputs[node.outputs.index(dist)]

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
        if variable in self.model.observed_RVs:
            copy = self.copies[variable] = self._fresh(variable)
            copy.name = name
            data = self.model.rvs_to_values[variable]
            self.edited.observed_RVs.append(copy)
            self.edited.create_value_var(
                copy, default_transform=None, transform=None, value_var=data
            )
            self.edited.add_named_variable(copy)
        elif name in self._priors:
            self.copies[variable] = _like(variable, self._replacement(variable, self._priors[name]))
        else:
            transform = self.model.rvs_to_transforms[variable]
            self.copies[variable] = self._free(name, self._fresh(variable), transform, variable)

    def _replacement(self, variable: Variable, changes: list[NewPrior]) -> Any:
        first, transform = changes[0], self.model.rvs_to_transforms[variable]
        name, shape = first.variable, first.old.shape
        narrowed = narrowing(transform, first.old.dist, lambda: support_of(first.old))
        if first.position is None and first.replaced != "noise":
            dist = self._resized(first, shape)
            own = _kept(transform, dist) if narrowed else default_transform(dist)
            return self._free(name, dist, own, variable)
        if narrowed:
            raise SensitivityError(
                f"{name} has {narrowed}, so only its whole prior can be replaced"
            )

        # Draw the changed part afresh, and splice it in.
        value: Any = None
        if first.position is not None:
            declared = self._free(f"{name} as declared", self._fresh(variable), transform, variable)
            value = as_plain(declared)
            if is_flat(first.old):  # An element that is no longer used must still be proper.
                unused = value.ravel()[[change.position for change in changes]]
                pm.Potential(f"{name} unused", -(unused**2), model=self.edited)
        for count, change in enumerate(changes):
            whole = change.position is None or change.new.dist.ndim > 0
            dist = self._resized(change, shape if whole else ())
            start = change.old.value
            if change.replaced == "noise":
                location, scale = location_and_scale(change)
                start = (start - location) / scale
            start = start if whole else start.ravel()[change.position]
            part = self._free(f"{name} part {count}", dist, default_transform(dist), start)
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


def _like(variable: Variable, value: Any) -> Any:
    value = pt.cast(value, variable.type.dtype)
    if not has_dims(variable):
        return value
    return xtensor_from_tensor(value, dims=variable.type.dims)
