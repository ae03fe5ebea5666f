"""Which variables are random effects: those with random parents, and noise that is scaled."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import pymc as pm
import pytensor.scalar as ps
from pytensor.graph.basic import Apply, Variable

from pymc_sensitivity.model.compat import Cholesky
from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.fit.fit import Fit
from pymc_sensitivity.model.graph import detach, sources
from pymc_sensitivity.model.operations import (
    JOINS,
    MADE_POSITIVE,
    POWERS,
    PRODUCTS,
    SOLVES,
    SUMS,
    VIEWS,
    made_by,
    operation,
)
from pymc_sensitivity.model.priors.declared import (
    children_of,
    is_imputed,
    is_positive,
    parents_of,
    transform_range,
)
from pymc_sensitivity.model.priors.linearity import Flow, distribution_inputs, is_linear
from pymc_sensitivity.model.priors.rules.dispatch import subject_of
from pymc_sensitivity.model.priors.rules.standardise import Subject

_MULTIPLIERS = (*PRODUCTS, *SOLVES, ps.TrueDiv)


def random_effect_names(model: pm.Model) -> set[str]:
    """The free vectors that have free parents, or are multiplied by a learned scale.

    It reads only the graph, and so also answers for priors that no rule assesses.
    """
    subjects, variables = _subjects(model), set(model.basic_RVs)
    scales, free = Scales(model, subjects), set(model.free_RVs)
    return {
        rv.name
        for rv in model.free_RVs
        if subjects[rv.name].size > 1
        and not is_imputed(model, rv)
        and (not free.isdisjoint(parents_of(rv, variables)) or scales.of(rv.name))
    }


def noise_scales(model: pm.Model) -> dict[str, list[str]]:
    """For each vector of non-centred noise, the free variables that scale it, in the model's order.

    For `mu + tau * z` it is {"z": ["tau"]}.
    """
    subjects = _subjects(model)
    scales = Scales(model, subjects)
    return {name: found for name in subjects if (found := scales.of(name))}


def non_centred_stages(fit: Fit) -> dict[Variable, Variable]:
    """Deterministics such as `mu + tau * z`, each with the standard noise that feeds it alone."""
    model = fit.model
    named = {*model.free_RVs, *model.deterministics}
    children = children_of(model, named)
    stages: dict[Variable, Variable] = {}
    for noise in reversed(model.free_RVs):
        if len(children[noise]) != 1 or not is_standard_normal(noise):
            continue
        [stage] = children[noise]
        if stage in model.deterministics and stage not in stages and children[stage]:
            has_parents = len(set(model.free_RVs).intersection(sources([stage]))) > 1
            if has_parents and fit.shape(str(stage.name)) == fit.shape(noise.name):
                stages[stage] = noise
    return stages


class Scales:
    """Finds the free variables that set the size of each vector of noise."""

    def __init__(self, model: pm.Model, subjects: Mapping[str, Subject]) -> None:
        variables = [*model.free_RVs, *model.observed_RVs]
        known = set(variables)
        uses = [(v, use) for v in variables for use in distribution_inputs(v, known)]
        uses += [(potential, potential) for potential in model.potentials]
        plain, outputs = detach(variables, [*(use for _, use in uses), *model.deterministics])
        self._flow, self._readers = Flow(outputs), defaultdict[Variable, set[str]](set)
        for (reader, _), output in zip(uses, outputs, strict=False):
            self._readers[output].add(reader.name)
        self._inputs = {rv.name: v for rv, v in zip(model.free_RVs, plain, strict=False)}
        self._sizes = {v: subjects[name].size for name, v in self._inputs.items()}
        self._positive = {
            self._inputs[rv.name]
            for rv in model.free_RVs
            if _is_kept_positive(subjects[rv.name], model.rvs_to_transforms[rv])
        }

    def of(self, name: str) -> list[str]:
        """The scales that multiply a continuous vector before anything else is made of it."""
        noise = self._inputs[name]
        if self._sizes[noise] < 2 or not noise.type.dtype.startswith("float"):
            return []
        size = self._sizes[noise]
        # Of two positive vectors of one length, neither is plainly the scale of the other.
        largest = size - 1 if noise in self._positive else size
        found = self._scales(list(self._factors(noise))) - {noise}
        return [
            name for name, v in self._inputs.items() if v in found and self._sizes[v] <= largest
        ]

    def factors(self, name: str) -> list[Variable]:
        """All that multiplies a variable of either sign, with inputs in place of the variables."""
        noise = self._inputs[name]
        is_noise = noise.type.dtype.startswith("float") and noise not in self._positive
        return list(dict.fromkeys(self._factors(noise))) if is_noise else []

    def can_undo(self, name: str, stretch: bool) -> bool:
        """Whether a variable's support allows it to undo a stretch, or else a shift."""
        variable = self._inputs[name]
        is_float = variable.type.dtype.startswith("float")
        return is_float and (stretch or variable not in self._positive)

    def serves_only(self, parent: str, name: str) -> bool:
        """Whether a variable acts only through another's prior, or by multiplying it."""
        noise = self._inputs.get(name)
        below = self._flow.downstream(noise) if noise is not None else []
        with_noise = {noise, *(output for node in below for output in node.outputs)}
        seen, stack = set(), [self._inputs[parent]]
        while stack:
            if (variable := stack.pop()) in seen:
                continue
            seen.add(variable)
            if self._readers.get(variable, set()) - {name}:
                return False
            for node in self._flow.clients(variable):
                meets = variable not in with_noise and node.outputs[0] in with_noise
                if not (meets and made_by(node.outputs[0], *_MULTIPLIERS)):
                    stack.extend(node.outputs)
        return True

    def _factors(self, noise: Variable) -> Iterator[Variable]:
        size = self._sizes[noise]
        seen, stack = {noise}, [noise]
        while stack:
            variable = stack.pop()
            for node in self._flow.clients(variable):
                used = [i for i, tensor in enumerate(node.inputs) if tensor is variable]
                others = [tensor for tensor in node.inputs if tensor is not variable]
                op = operation(node.outputs[0])
                ends = isinstance(op, SUMS) and not self._blends(node, size)
                if ends or not is_linear(node, used):
                    continue
                if isinstance(op, _MULTIPLIERS):
                    yield from others
                stack.extend(set(node.outputs) - seen)
                seen.update(node.outputs)

    def _blends(self, node: Apply, size: int) -> bool:
        """Whether a sum is of like vectors, as in BYM2, and not a predictor or a residual."""
        return made_by(node.outputs[0], ps.Add) and all(
            any(self._sizes.get(source) == size for source in sources([term]))
            for term in node.inputs
        )

    def _scales(self, factors: list[Variable]) -> set[Variable]:
        """The free variables that set the size of these factors."""
        found: set[Variable] = set()
        seen, stack = set(), [(factor, False) for factor in factors]
        while stack:
            variable, in_root = item = stack.pop()
            node, op = variable.owner, operation(variable)
            if item in seen:
                continue
            seen.add(item)
            if node is None:
                found |= {variable} if variable in self._positive else set()
            elif isinstance(op, Cholesky):
                found |= self._sizes.keys() & sources([variable])
            elif isinstance(op, MADE_POSITIVE):
                found |= self._plain_terms(node.inputs[0])
            elif isinstance(op, VIEWS + POWERS):
                stack.append((node.inputs[0], in_root or isinstance(op, ps.Sqrt)))
            elif isinstance(op, (*PRODUCTS, *JOINS, ps.TrueDiv)) or (
                in_root and isinstance(op, ps.Add)
            ):
                stack.extend((tensor, in_root) for tensor in node.inputs)
        return found

    def _plain_terms(self, variable: Variable) -> set[Variable]:
        """The variables in exp(log_sigma[group]), say, but not in exp(-rate * time)."""
        node, op = variable.owner, operation(variable)
        if node is None:
            return {variable} & self._sizes.keys()
        if isinstance(op, (*VIEWS, ps.Neg)):
            return self._plain_terms(node.inputs[0])
        if isinstance(op, ps.Mul | ps.TrueDiv):
            constants = (constant_value(tensor) for tensor in node.inputs)
            if any(value is not None and np.ptp(value * 1.0) for value in constants):
                return set()
        elif not isinstance(op, SUMS):
            return set()
        return set().union(*map(self._plain_terms, node.inputs))


def _subjects(model: pm.Model) -> dict[str, Subject]:
    variables = set(model.basic_RVs)
    return {rv.name: subject_of(model, rv, variables) for rv in model.free_RVs}


def _is_kept_positive(subject: Subject, transform: object) -> bool:
    reach = transform_range(transform, subject.dist)
    return is_positive(subject.dist) or (reach is not None and bool(np.all(reach[0] >= 0)))


def is_standard_normal(variable: Variable) -> bool:
    op = variable.owner.op
    if not isinstance(getattr(op, "core_op", op), pm.Normal):
        return False
    mu, sigma = (constant_value(parameter) for parameter in variable.owner.inputs[-2:])
    return bool(np.all(mu == 0) and np.all(sigma == 1))
