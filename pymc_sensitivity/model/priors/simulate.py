"""Draw from a model's prior, many draws at a time."""

import math
from collections.abc import Callable

import numpy as np
import pymc as pm
import pytensor
from pymc.distributions.shape_utils import change_dist_size
from pymc.pytensorf import find_rng_nodes, reseed_rngs
from pytensor.graph.basic import Variable

from pymc_sensitivity.model.evaluate import compile_over_draws
from pymc_sensitivity.model.graph import detach, rebuild, sources
from pymc_sensitivity.model.log_density import observed_values
from pymc_sensitivity.model.priors.blocks import Form
from pymc_sensitivity.model.priors.catalogue import Priors
from pymc_sensitivity.model.priors.declared import lineage, parents_of
from pymc_sensitivity.model.priors.rules.dispatch import gaussian_of, univariate_law
from pymc_sensitivity.model.priors.rules.law import (
    Law,
    bind,
    constants_of,
    is_fixed,
    needs_quadrature,
    tensors_of,
)
from pymc_sensitivity.model.priors.rules.standardise import Subject
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.marginals.derived import Scaled

#: From the draws so far, their number, a generator and a factor for each normal score.
_Sampler = Callable[[dict[Variable, Floats], int, np.random.Generator, Floats], Floats]


class Simulation:
    """Prior draws of one expression. An observed variable stands for its data, as in a Fit."""

    def __init__(self, priors: Priors, expression: Variable) -> None:
        self._priors, model = priors, priors.model
        self._data = {v: v for v in model.free_RVs} | observed_values(model)
        direct, self._function = self._compile([expression])
        needed = set(lineage(direct, priors.variables))
        #: The free variables that are drawn, parents first.
        self.variables = [variable for variable in model.free_RVs if variable in needed]
        #: Whether `stretch` reaches every one of them.
        self.stretches_all = True
        self._direct = direct
        self._samplers: dict[Variable, _Sampler] = {}

    def draw(self, n: int, rng: np.random.Generator, stretch: Floats | float = 1.0) -> Floats:
        """n draws. `stretch` multiplies each draw's normal noise, to explore the support."""
        draws: dict[Variable, Floats] = {}
        for variable in self.variables:
            if variable not in self._samplers:
                self._samplers[variable] = self._sampler(self._priors.subject(variable.name))
            draws[variable] = self._samplers[variable](draws, n, rng, np.reshape(stretch, (-1, 1)))
        return self._function(*(draws[variable] for variable in self._direct))[0]

    def _compile(
        self, tensors: list[Variable], *extra_inputs: Variable
    ) -> tuple[list[Variable], Callable[..., list[Floats]]]:
        graph, free = rebuild(tensors, self._data), set(self._priors.free.values())
        inputs = [source for source in sources(graph, stop=free) if source in free]
        return inputs, compile_over_draws([*inputs, *extra_inputs], graph)

    def _sampler(self, subject: Subject) -> _Sampler:
        transform = self._priors.model.rvs_to_transforms[self._priors.free[subject.name]]
        if (law := univariate_law(subject, transform)) is not None:
            has_atoms = getattr(law, "has_atoms", False) and not law.discrete
            shape = law.base if isinstance(law, Scaled) else law
            if not has_atoms and (is_fixed(shape) or not needs_quadrature(shape)):
                return self._by_quantiles(subject, law)
        # Besides being slower, PyMC's generator for CAR does not follow its density.
        if (gaussian := gaussian_of(subject.dist)) is not None:
            return self._by_colouring(gaussian.form(subject))
        self.stretches_all = False
        return self._by_pymc(subject)

    def _by_quantiles(self, subject: Subject, law: Law) -> _Sampler:
        constants = constants_of(law)
        random = [tensor for tensor in tensors_of(law) if tensor not in constants]
        parents, function = self._compile(list(random))

        def sample(
            draws: dict[Variable, Floats], n: int, rng: np.random.Generator, stretch: Floats
        ) -> Floats:
            values = dict(zip(random, function(*(draws[v] for v in parents)), strict=True))
            scores = np.clip(stretch * rng.standard_normal((n, subject.size)), -30, 30)
            marginal = bind(law, subject.shape, constants | values)
            return marginal.value(scores).reshape(n, *subject.shape)

        return sample

    def _by_colouring(self, form: Form) -> _Sampler:
        parents, function = self._compile([form.expression], form.noise)

        def sample(
            draws: dict[Variable, Floats], n: int, rng: np.random.Generator, stretch: Floats
        ) -> Floats:
            shape = form.noise.type.shape
            noise = (stretch * rng.standard_normal((n, math.prod(shape)))).reshape(n, *shape)
            return function(*(draws[v] for v in parents), noise)[0]

        return sample

    def _by_pymc(self, subject: Subject) -> _Sampler:
        direct = set(parents_of(self._priors.free[subject.name], self._priors.variables))
        parents = [variable for variable in self.variables if variable in direct]
        inputs, (dist,) = detach(parents, rebuild([subject.dist], self._data))
        # Fresh generators, so that drawing leaves the model's own as they were.
        generators = {
            old: pytensor.shared(np.random.default_rng(0)) for old in find_rng_nodes([dist])
        }
        (dist,) = rebuild([dist], generators)
        at_once = not parents and hasattr(dist.owner.op, "ndim_supp")
        one_draw = None if at_once else pm.compile(inputs, dist, on_unused_input="ignore")

        def sample(
            draws: dict[Variable, Floats], n: int, rng: np.random.Generator, _stretch: Floats
        ) -> Floats:
            if one_draw is None:
                many = change_dist_size(dist, (n,), expand=True)
                return np.asarray(pm.draw(many, random_seed=rng, mode="FAST_COMPILE"))
            reseed_rngs(list(generators.values()), int(rng.integers(2**31)))
            given = [draws[v].astype(v.type.dtype) for v in parents]
            return np.stack([one_draw(*(values[i] for values in given)) for i in range(n)])

        return sample
