"""Build a copy of a model with some priors replaced."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.transforms import _default_transform
from pymc.logprob.transforms import ChainedTransform
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors

from pymc_sensitivity.alternatives.changes import Change, log_density
from pymc_sensitivity.alternatives.support import Comparison, is_flat
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.graph import as_plain, has_dims, rebuild
from pymc_sensitivity.model.priors.declared import is_ordered, narrowing
from pymc_sensitivity.model.priors.rules.dispatch import support_axes, support_of
from pymc_sensitivity.model.priors.rules.law import Declined, tensors_of
from pymc_sensitivity.stats.marginals.derived import Scaled


def edited_model(model: pm.Model, comparisons: Sequence[Comparison]) -> pm.Model:
    """The model under one alternative, for sampling its posterior. The original is untouched.

    Each free variable keeps its name, though it may have become a Deterministic. Other
    Deterministics and initial values are not copied.
    """
    return _Editor(model, comparisons).edited


class _Editor:
    def __init__(self, model: pm.Model, comparisons: Sequence[Comparison]) -> None:
        self.model, self.variables = model, set(model.basic_RVs)
        self.edited = pm.Model(model=None, check_bounds=model.check_bounds)
        for dim, labels in model.coords.items():
            self.edited.add_coord(dim, labels, length=int(constant_value(model.dim_lengths[dim])))  # type: ignore[arg-type]
        self.copies: dict[Variable, Variable] = {}
        self.comparisons: dict[str, list[Comparison]] = {}
        for comparison in comparisons:
            self.comparisons.setdefault(comparison.change.variable, []).append(comparison)
        self.started: set[Variable] = set()
        for variable in model.basic_RVs:
            self._add(variable)
        for potential in model.potentials:
            self._potential(potential.name, potential)

    def _copy(self, expression: Variable) -> Any:
        """An expression in the edited model, whose variables are added as they are needed."""
        for ancestor in ancestors([expression], blockers=self.variables):
            if ancestor in self.variables:
                self._add(ancestor)
        return rebuild([expression], self.copies)[0]

    def _potential(self, name: str, expression: Variable) -> None:
        pm.Potential(name, self._copy(as_plain(expression)).copy(), model=self.edited)

    def _free(self, name: str, dist: Any, transform: Any) -> Any:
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

    def _resized(self, change: Change, shape: tuple[int, ...]) -> Any:
        batch = shape[: len(shape) - support_axes(change.new.dist)]
        return change_dist_size(self._fresh(change.new.dist), batch)

    def _add(self, variable: Variable) -> None:
        if variable in self.copies:
            return
        if variable in self.started:
            raise SensitivityError(f"the alternative makes {variable.name} depend on itself")
        self.started.add(variable)
        name, comparisons = str(variable.name), self.comparisons.get(str(variable.name), [])
        if variable in self.model.observed_RVs:
            copy = self.copies[variable] = self._fresh(variable)
            copy.name = name
            data = self.model.rvs_to_values[variable]
            self.edited.observed_RVs.append(copy)
            self.edited.create_value_var(
                copy, default_transform=None, transform=None, value_var=data
            )
            self.edited.add_named_variable(copy)
        elif not comparisons or all(map(_is_reweighted, comparisons)):
            transform = self.model.rvs_to_transforms[variable]
            self.copies[variable] = self._free(name, self._fresh(variable), transform)
            for comparison in comparisons:
                self._potential(
                    f"edit {len(self.edited.potentials)}", _log_ratio(comparison.change)
                )
        else:
            value = self._replacement(variable, [comparison.change for comparison in comparisons])
            self.copies[variable] = _like(variable, value)

    def _replacement(self, variable: Variable, changes: list[Change]) -> Any:
        first, transform = changes[0], self.model.rvs_to_transforms[variable]
        name, shape = first.variable, first.old.shape
        narrowed = narrowing(transform, first.old.dist, lambda: support_of(first.old))
        if first.position is None and first.replaced != "noise":
            dist = self._resized(first, shape)
            return self._free(name, dist, _kept(transform, dist) if narrowed else _default(dist))
        if narrowed:
            raise SensitivityError(
                f"{name} has {narrowed}, so only its whole prior can be replaced"
            )

        # Draw the changed part afresh, and splice it in.
        value: Any = None
        if first.position is not None:
            value = as_plain(self._free(f"{name} as declared", self._fresh(variable), transform))
            if is_flat(first.old):  # An element that is no longer used must still be proper.
                unused = value.ravel()[[change.position for change in changes]]
                pm.Potential(f"{name} unused", -(unused**2), model=self.edited)
        for count, change in enumerate(changes):
            whole = change.position is None or change.new.dist.ndim > 0
            dist = self._resized(change, shape if whole else ())
            part = self._free(f"{name} part {count}", dist, _default(dist))
            if change.replaced == "noise":
                location, scale = map(self._copy, _location_and_scale(change))
                part = location + scale * part
            part = pt.broadcast_to(part, shape)
            if value is not None:
                chosen = np.arange(first.old.size).reshape(shape) == change.position
                part = pt.where(chosen, part, value)
            value = part
        return pm.Deterministic(name, value, model=self.edited)


def _is_reweighted(comparison: Comparison) -> bool:
    """Whether a Potential can make the change, and so keep the model's parametrisation."""
    change = comparison.change
    return (change.position is not None or change.replaced == "noise") and comparison.same_support()


def _log_ratio(change: Change) -> Any:
    value = change.old.value
    if change.replaced == "noise":
        location, scale = _location_and_scale(change)
        new = log_density(change.new, (value - location) / scale) - pt.log(scale)
    else:
        new = log_density(change.new, value)
    return (new - log_density(change.old, value)).ravel()[change.elements]


def _location_and_scale(change: Change) -> tuple[Any, Any]:
    old = change.old
    try:
        law = None if support_axes(old.dist) else old.scope.law(old.dist)
    except Declined:
        law = None
    if isinstance(law, Scaled) and all(constant_value(t) is not None for t in tensors_of(law.base)):
        return law.location, law.scale
    raise SensitivityError(
        f"the noise of {change.variable} is not a shift and a scaling of it, so give a function "
        "of its parents"
    )


def _default(dist: Any) -> Any:
    return _default_transform(dist.owner.op, dist)


def _kept(transform: Any, dist: Any) -> Any:
    """The user's narrowing transform, for a new distribution."""
    if not is_ordered(transform):
        return transform
    default = _default(dist)
    ordered = pm.distributions.transforms.ordered
    return ordered if default is None else ChainedTransform([default, ordered])


def _like(variable: Variable, value: Any) -> Any:
    value = pt.cast(value, variable.type.dtype)
    if not has_dims(variable):
        return value
    # Imported here because importing it warns that it is experimental.
    from pytensor.xtensor.basic import xtensor_from_tensor

    return xtensor_from_tensor(value, dims=variable.type.dims)
