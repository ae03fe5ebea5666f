"""Another distribution for an observed variable, which may bring parameters of its own."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import Variable

from pymc_sensitivity.alternatives.change import Change
from pymc_sensitivity.alternatives.edited_model import ModelEditor
from pymc_sensitivity.alternatives.new_prior import (
    call_by_name,
    check_shape,
    is_discrete,
    log_density_of,
    written,
)
from pymc_sensitivity.alternatives.nominal import Nominal
from pymc_sensitivity.alternatives.term_change import TermChange
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.compat import HurdleRV, default_transform
from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.fit.draws import ArrayDraws
from pymc_sensitivity.model.graph import as_plain, has_dims, is_random, rebuild, sources
from pymc_sensitivity.model.priors.declared import parents_of
from pymc_sensitivity.model.priors.hyperparameters import named_parameters
from pymc_sensitivity.model.priors.rules.dispatch import distribution_of, subject_of

_EXAMPLE = "lambda mu, sigma: pm.StudentT.dist(4, mu=mu, sigma=sigma)"


class NewLikelihood(TermChange):
    """The nominal posterior is taken to hold any new parameters too, at their priors."""

    replaced = "likelihood"

    def __init__(self, nominal: Nominal, name: str, given: Any, earlier: Sequence[Change]) -> None:
        super().__init__(nominal, name, earlier)
        model, variables = nominal.model, nominal.priors.variables
        old = subject_of(model, model[name], variables)
        self._original = old.family
        dist, scratch = given, pm.Model(model=None)
        if not isinstance(given, Variable):
            own = named_parameters(old.dist) if is_random(old.dist) else {}
            dist, scratch = call_by_name(given, name, own | model.named_vars, model)
        dist = nominal.fit.own(dist)
        if (
            not isinstance(dist, Variable)
            or dist in (*variables, *scratch.basic_RVs)
            or not any(is_random(v) and v not in variables for v in sources([dist], variables))
            or scratch.observed_RVs
            or scratch.potentials
        ):
            raise SensitivityError(
                f"Another likelihood for {name!r} is one unnamed distribution, as in {_EXAMPLE}."
            )
        if has_dims(dist):
            if dist.type.dims != getattr(model[name].type, "dims", ())[-dist.type.ndim :]:
                raise SensitivityError(f"The likelihood for {name!r} must have its dims, in order.")
            dist = distribution_of(dist, variables)
        parents = parents_of(dist, variables)
        if variables.isdisjoint(parents) and parents_of(model[name], variables):
            raise SensitivityError(
                f"The likelihood for {name!r} depends on none of this model's variables. Give a "
                f"function of them, as in {_EXAMPLE}."
            )
        self.family, self.redefines = written(dist, old.scope), (name,)
        data = as_plain(model.rvs_to_values[model[name]])
        if is_discrete(dist) and np.any(constant_value(data) % 1):  # type: ignore[operator]
            raise SensitivityError(f"{name!r} holds fractions, which {self.family} cannot give.")
        check_shape(nominal.fit, dist, old.shape, name)
        term = log_density_of(dist, pt.cast(data, dist.type.dtype), variables, name, self.family)
        new = [v for v in sources([term], variables) if is_random(v) and v not in variables]
        #: For the input that stands for each new parameter: its prior, and its transform.
        self.learned: dict[Variable, tuple[Variable, Any]] = {}
        for count, prior in enumerate(new):
            if parents_of(prior, {*variables, *new}) or isinstance(
                prior.owner.op, pm.Flat | pm.HalfFlat | CustomDistRV
            ):
                raise SensitivityError(
                    f"A new parameter of the likelihood of {name!r} needs a proper prior that can "
                    "be drawn from, with fixed numbers, such as pm.Gamma.dist(2, 0.1). If it is "
                    "a variable of a model that was built again, take it anew: model[name]."
                )
            transform = scratch.rvs_to_transforms.get(prior, default_transform(prior))
            if type(transform) is not type(default_transform(prior)) or has_dims(prior):
                raise SensitivityError(f"Give {prior} an ordinary prior, with no transform.")
            self.learned[prior.type(name=f"new parameter {count} of {name}")] = prior, transform
        [self.after] = rebuild([term], dict(zip(new, self.learned, strict=True)))
        self.ratio = self.after.sum() - self.before.sum()
        self.unnormalised = _incomparable(old.dist, dist)

    def __str__(self) -> str:
        return f"{self.key} ~ {self.family}"

    def originals(self) -> list[str]:
        return [f"{self.key} ~ {self._original}"]

    def completed(self, fit: Fit) -> Fit:
        held, draws = {variable.name: own for variable, own in fit.stored.items()}, {}
        for stand_in, (prior, _) in self.learned.items():
            if (name := str(stand_in.name)) not in held:
                many = change_dist_size(prior, (fit.n_rows,), expand=True)
                seed = np.random.default_rng(list(name.encode()))
                held[name] = ArrayDraws(pm.draw(many, random_seed=seed, mode="FAST_COMPILE"))
            draws[stand_in] = held[name]
        return fit.storing(draws)

    @property
    def keeps_support(self) -> bool:  # type: ignore[override]
        return not self.learned and super().keeps_support

    def edit(self, editor: ModelEditor) -> None:
        for stand_in, (prior, transform) in self.learned.items():
            editor.add_variable(stand_in, prior, transform)
        super().edit(editor)


def _incomparable(*dists: Any) -> str:
    ops = [dist.owner.op for dist in dists]
    if any(isinstance(op, CustomDistRV) for op in ops):
        return "a likelihood given by its logp is not known to be normalised"
    masses = {
        (is_discrete(dist), isinstance(op, pm.Censored | HurdleRV) and not is_discrete(dist))
        for dist, op in zip(dists, ops, strict=True)
    }
    return (
        "one likelihood gives probabilities where the other gives densities"
        if len(masses) > 1
        else ""
    )
