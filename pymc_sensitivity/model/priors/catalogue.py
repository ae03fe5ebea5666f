"""A model's priors, as one-dimensional distributions that are ready to perturb."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property, partial

import pymc as pm
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pytensor.graph.basic import Variable

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.graph import sources
from pymc_sensitivity.model.priors import declared
from pymc_sensitivity.model.priors.blocks import Learned, NotAssessed, PriorBlock
from pymc_sensitivity.model.priors.declared import Reshaper, Reshaping
from pymc_sensitivity.model.priors.hyperparameters import Site
from pymc_sensitivity.model.priors.learned import Learning
from pymc_sensitivity.model.priors.potentials import Roles, potentials_of
from pymc_sensitivity.model.priors.random_effects import Scales
from pymc_sensitivity.model.priors.rules.dispatch import blocks_of, subject_of, support_of
from pymc_sensitivity.model.priors.rules.law import Declined
from pymc_sensitivity.model.priors.rules.standardise import Subject
from pymc_sensitivity.model.summed_out import sharing_a_density, summed_out

_SECOND_FIT = "fit the model with another prior, and give that fit to what_if"


def prior_blocks(
    model: pm.Model, names: Collection[str] | None = None
) -> list[PriorBlock | NotAssessed]:
    """The priors of the named free variables, or of all of them, in the model's order.

    Most variables have one block. A time series or an LKJ factor has two.
    """
    priors = Priors(model)
    if unknown := [name for name in names or () if name not in priors.free]:
        raise SensitivityError(
            f"{unknown[0]!r} is not a free variable of the model. Its free variables are "
            f"{', '.join(priors.free)}."
        )
    chosen = priors.free if names is None else set(names)
    return [block for name in priors.free if name in chosen for block in priors.blocks(name)]


class Priors:
    """Joins each variable's own rule to what the rest of the model does with the variable."""

    def __init__(self, model: pm.Model, roles: Roles = None) -> None:
        self.model, self.roles, self.potentials = model, roles, potentials_of(model, roles)
        self.free = {variable.name: variable for variable in model.free_RVs}
        self.variables = set(model.basic_RVs)
        self._subjects: dict[str, Subject] = {}
        self._ruled: dict[str, list[PriorBlock | NotAssessed]] = {}
        self._learned: dict[str, Learned | None] = {}

    def subject(self, name: str) -> Subject:
        if name not in self._subjects:
            self._subjects[name] = subject_of(self.model, self.free[name], self.variables)
        return self._subjects[name]

    def blocks(self, name: str) -> list[PriorBlock | NotAssessed]:
        return [self._in_context(b) if isinstance(b, PriorBlock) else b for b in self._rule(name)]

    def absorbs(self, site: Site, name: str) -> bool:
        """Whether a number in a variable's prior needs no edit, being part of a formula or a mere
        change of units for a parent that has edits of its own and serves nothing else."""
        if (number := site.inner) is None:
            return False
        parents = [str(v.name) for v in number.partners if v.name in self.free]
        return number.is_formula or any(
            self.scales.can_undo(parent, number.scales) and self.scales.serves_only(parent, name)
            for parent in parents
            if number.single is not None
        )

    @cached_property
    def summed_out(self) -> dict[str, NotAssessed]:
        """The priors that `marginalize` took out of the model."""
        cause = "it was summed out of the model, so the trace has no draws of it"
        return {
            name: NotAssessed(name, "summed out", cause, _SECOND_FIT)
            for name in summed_out(self.model.basic_RVs)
        }

    def _rule(self, name: str) -> list[PriorBlock | NotAssessed]:
        if name not in self._ruled:
            subject, variable = self.subject(name), self.free[name]
            try:
                if declared.is_imputed(self.model, variable):
                    raise Declined("it holds imputed data, which is not a prior", can_be_drawn=True)
                if joint := sharing_a_density(self.model, variable):
                    cause = f"summing out left {' and '.join(joint)} with only a joint density"
                    raise Declined(cause, _SECOND_FIT)
                blocks = blocks_of(subject, self.model.rvs_to_transforms[variable])
                self._ruled[name] = [
                    self._with_random_effect(b) if isinstance(b, PriorBlock) else b for b in blocks
                ]
            except Declined as declined:
                self._ruled[name] = [subject.not_assessed(declined)]
        return self._ruled[name]

    def _with_random_effect(self, block: PriorBlock) -> PriorBlock:
        if block.pool is None or block.random_effect or block.elements.marginal.discrete:
            return block
        return replace(block, random_effect=bool(self.scales.of(block.variable)))

    def _in_context(self, block: PriorBlock) -> PriorBlock:
        name = block.variable
        if block.pool is not None and block.pool.form is not None:
            block = replace(block, pool=replace(block.pool, learn=partial(self._learn, name)))
        if (cause := self.reshaped.get(name)) is None:
            return block
        notes = [f"because of {cause}, the declared density is not the marginal prior"]
        if block.perturbed != "marginal":
            notes.append(f"curves are of its {block.perturbed}")
        return replace(
            block,
            perturbed="declared density",
            affine=None if name in self._narrowings else block.affine,
            notes=(*block.notes, *notes),
        )

    @cached_property
    def _narrowings(self) -> dict[str, Reshaper]:
        found = {}
        for name, variable in self.free.items():
            if (transform := self.model.rvs_to_transforms[variable]) is not None:
                subject = self.subject(name)
                if how := declared.narrowing(transform, subject.dist, partial(support_of, subject)):
                    found[name] = how
        return found

    @cached_property
    def reshaped(self) -> dict[str, Reshaping]:
        """The variables whose marginal prior is not their declared one, and the cause."""
        causes: list[tuple[list[Variable], Reshaping]] = [
            ([self.free[name]], Reshaping(how, name)) for name, how in self._narrowings.items()
        ]
        for potential in self.potentials.values():
            if potential.role != "likelihood":
                read = sources([potential.variable], stop=self.variables)
                touched = self.variables.intersection(read)
                causes.append((list(touched), Reshaping(Reshaper.POTENTIAL, potential.name)))
        for name, variable in self.free.items():
            if self._is_unnormalised(name):
                parents = declared.parents_of(variable, self.variables)
                causes.append((parents, Reshaping(Reshaper.UNNORMALISED, name)))
        # Ancestors count too, since the constant that would normalise the rest depends on them.
        return {
            str(variable.name): cause
            for starts, cause in reversed(causes)
            for variable in declared.lineage(starts, self.variables)
        }

    def _is_unnormalised(self, name: str) -> bool:
        op = self.free[name].owner.op
        if isinstance(op, CustomDistRV | CustomSymbolicDistRV) or hasattr(op, "n_params"):
            return any(isinstance(b, PriorBlock) and b.unnormalised for b in self._rule(name))
        return isinstance(op, pm.ICAR)

    @cached_property
    def scales(self) -> Scales:
        return Scales(self.model, {name: self.subject(name) for name in self.free})

    def _learn(self, name: str) -> Learned | None:
        if name not in self._learned:
            self._learned[name] = self._learning.of(name)
        return self._learned[name]

    @cached_property
    def _learning(self) -> Learning:
        ruled = [self._rule(name) for name in self.free]
        blocks = [block for some in ruled for block in some if isinstance(block, PriorBlock)]
        forms = {b.variable: b.pool.form() for b in blocks if b.pool and b.pool.form}
        shapes = {name: self.subject(name).shape for name in self.free}
        families = {block.variable for block in blocks if block.random_effect}
        families |= {name for name, v in self.free.items() if declared.is_imputed(self.model, v)}
        supports = {b.variable: b.elements.marginal.support for b in blocks if _is_plain(b)}
        return Learning(self.model, forms, shapes, supports, families)


def _is_plain(block: PriorBlock) -> bool:
    """Whether a block's elements are those of its variable, with a fixed prior."""
    return block.perturbed == "marginal" and block.positions is None and block.labels is None
