"""The terms of a model's log-density, as expressions of its own free variables."""

import warnings
from collections.abc import Sequence

import pymc as pm
from pymc.logprob.basic import conditional_logp
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.exceptions import NotScalarConstantError

from pymc_sensitivity.model.compat import dispatch_logprob
from pymc_sensitivity.model.graph import (
    as_plain,
    is_random,
    lower_dims,
    rebuild,
    stand_ins,
    untraced,
)
from pymc_sensitivity.model.stabilize import stabilize

#: How a density fails when it relies on PyMC's rewriting, to fold its constants say.
_NEEDS_REWRITING = (
    AttributeError,
    NotImplementedError,
    NotScalarConstantError,
    TypeError,
    ValueError,
)


def observed_values(model: pm.Model) -> dict[Variable, Variable]:
    """The data of each observed variable."""
    return {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}


@untraced
def log_terms(model: pm.Model, names: Sequence[str] | None = None) -> dict[str, TensorVariable]:
    """The elementwise log-density of each free variable, observed variable and Potential.

    There is no Jacobian, and an ordered or interval transform adds nothing: a term is the density
    that was declared. Logarithms are already stabilised, so gradients are stable too. `names`
    keeps only some terms, and saves the cost of the rest.
    """
    cut, restore = stand_ins(model.free_RVs)
    values = cut | observed_values(model)
    wanted = [v for v in (*model.basic_RVs, *model.potentials) if names is None or v.name in names]
    terms: dict[Variable, Variable] = {}
    derived: dict[Variable, Variable] | None = None
    for variable in wanted:
        if variable not in values:
            [terms[variable]] = rebuild([variable], values)
        elif (term := _direct_term(variable, values)) is not None:
            terms[variable] = term
        else:
            derived = derived or _derived_terms(values)
            terms[variable] = derived[variable]
    stable = stabilize(lower_dims([as_plain(term) for term in terms.values()]))
    own = rebuild(stable, restore)
    return {str(variable.name): term for variable, term in zip(terms, own, strict=True)}


@untraced
def log_jacobians(model: pm.Model) -> dict[str, TensorVariable]:
    """What each transformed variable adds to the density that a sampler sees."""
    jacobians = {}
    for rv in model.free_RVs:
        if (transform := model.rvs_to_transforms.get(rv)) is not None:
            unconstrained = transform.forward(rv, *rv.owner.inputs)
            jacobians[rv.name] = as_plain(transform.log_jac_det(unconstrained, *rv.owner.inputs))
    return jacobians


def _direct_term(rv: Variable, values: dict[Variable, Variable]) -> Variable | None:
    """Ten times faster than PyMC's general route, which first rewrites the whole graph."""
    node = rv.owner
    if sum(output in values for output in node.outputs) > 1:  # Data and their imputed part.
        return None
    try:
        term = dispatch_logprob(node.op, (values[rv],), *rebuild(node.inputs, values))
    except _NEEDS_REWRITING:  # A real fault is raised again by the general route.
        return None
    is_clean = isinstance(term, Variable) and not any(map(is_random, ancestors([term])))
    return term if is_clean else None


def _derived_terms(values: dict[Variable, Variable]) -> dict[Variable, Variable]:
    # PyMC keys its result by value, and two variables may have been given the same data.
    own = {rv: value.type(name=rv.name) for rv, value in values.items()}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Sampling has already shown these.
        terms = conditional_logp(own, warn_rvs=False)
    restored = rebuild([terms[v] for v in own.values()], {own[rv]: values[rv] for rv in own})
    return dict(zip(own, restored, strict=True))
