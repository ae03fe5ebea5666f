"""Turn values and their law into noise whose prior is fixed and known."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.priors.blocks import (
    Form,
    Noise,
    NotAssessed,
    Perturbed,
    Pool,
    PriorBlock,
)
from pymc_sensitivity.model.priors.rules.draws import evaluated, fixed_uniforms, remembered
from pymc_sensitivity.model.priors.rules.law import (
    Declined,
    Degenerate,
    Law,
    Opaque,
    Scope,
    Shape,
    bind,
    by_element,
    constants_of,
    is_elementwise,
    tensors_of,
)
from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.marginals.base import Marginal, StandardNormal
from pymc_sensitivity.stats.marginals.derived import EXP, EXPIT, Linked, Scaled
from pymc_sensitivity.stats.marginals.tails import is_shared, score_within_step

_UNNORMALISED = "its logp omits a normalising constant that depends on its parents"
_RANDOMISED = "scores are randomised within each point mass"


@dataclass(frozen=True)
class Subject:
    """A free variable, or a function of it, that a rule is asked about."""

    name: str
    family: str
    #: Its distribution, as an ordinary tensor.
    dist: TensorVariable
    #: Its value, as an expression of the model's variables.
    value: TensorVariable
    shape: Shape
    scope: Scope
    #: Whether `value` is the variable as the trace holds it.
    is_variable: bool = True

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def part(self, value: TensorVariable, shape: Shape) -> "Subject":
        """A function of the variable, such as its innovations."""
        return replace(self, value=value, shape=shape, is_variable=False)

    def not_assessed(self, declined: Declined, part: str = "") -> NotAssessed:
        """The record of a refusal, of the whole variable or of the `part` that is named."""
        cause = f"{part}: {declined.cause}" if part else declined.cause
        return NotAssessed(self.name, self.family, cause, declined.remedy, declined.can_be_drawn)


Rule = Callable[[Subject], Sequence[PriorBlock | NotAssessed]]


def block_of(subject: Subject, law: Law, *, independent: bool) -> PriorBlock:
    """The block for elements with this law. Only `independent` ones are pooled."""
    constants = constants_of(law)
    fixed = len(constants) == len(tensors_of(law))
    marginal = bind(law, subject.shape, constants) if fixed else None
    if marginal is not None and np.all(np.equal(*marginal.support)):
        raise Degenerate
    perturbed: Perturbed
    affine = None
    if marginal is not None and (marginal.discrete or not marginal.has_atoms):
        reader = _Reader(subject)
        perturbed, elements = (
            "marginal",
            Noise(subject.size, marginal, reader.values, reader.expression),
        )
        affine = None if marginal.discrete else (pt.constant(0.0), pt.constant(1.0))
    elif (noise := _standardised(subject, law, constants)) is not None:
        perturbed, elements, affine = "noise", noise, (law.location, law.scale)
    else:
        perturbed, elements = "score", scores(subject, law)
    pooled = independent and subject.size > 1
    return PriorBlock(
        subject.name,
        subject.family,
        perturbed,
        elements,
        pool=_pool(subject, law, elements, constants) if pooled else None,
        random_effect=pooled and not fixed,
        affine=affine if independent and subject.is_variable else None,
        unnormalised=isinstance(law, Opaque) and law.unnormalised,
        notes=(_note(law),) if perturbed == "score" else (),
    )


def _note(law: Law) -> str:
    if isinstance(law, Opaque):
        return _UNNORMALISED if law.unnormalised else ""
    return _RANDOMISED if law.has_atoms else ""


def scores(subject: Subject, law: Law) -> Noise:
    """Normal scores, given the parents."""
    reader = _Reader(subject, law)
    return Noise(subject.size, StandardNormal(), reader.scores, reader.expression)


def _standardised(
    subject: Subject, law: Law, constants: dict[TensorVariable, Floats]
) -> Noise | None:
    """The noise of a location and scale family, if its shape is fixed."""
    if not isinstance(law, Scaled) or not constants.keys() >= set(tensors_of(law.base)):
        return None
    unit = replace(law, base=StandardNormal())  # Its score is (value - location) / scale.
    base = bind(law.base, subject.shape, constants)
    reader = _Reader(subject, unit)
    return Noise(subject.size, base, reader.scores, reader.expression)


def _pool(
    subject: Subject, law: Law, elements: Noise, constants: dict[TensorVariable, Floats]
) -> Pool:
    form = form_of(subject, law, constants)
    if is_shared(elements.marginal):
        return Pool(elements, shares_scores=True, form=form)
    noise = _standardised(subject, law, constants)
    if noise is not None and is_shared(noise.marginal):
        note = "the elements' priors differ, so their standardised noise is pooled"
        return Pool(noise, shares_scores=True, convention=note, form=form)
    note = "the elements' priors differ, so their normal scores are pooled"
    return Pool(scores(subject, law), not elements.marginal.discrete, note, form)


def form_of(
    subject: Subject, law: Law, constants: dict[TensorVariable, Floats]
) -> Callable[[], Form] | None:
    """The non-centred form, where shifting and scaling its noise act alike on the pooled noise."""
    links = {EXP: pt.exp, EXPIT: pt.sigmoid}
    link = links.get(law.link) if isinstance(law, Linked) else None
    inner = law.base if link else law
    if not isinstance(inner, Scaled):
        return None
    fixed_shape = constants.keys() >= set(tensors_of(inner.base))
    if not fixed_shape and not _on_whole_line(inner.base):
        return None

    def form() -> Form:
        noise = pt.tensor(shape=subject.shape, dtype="float64")
        expression = inner.location + inner.scale * noise
        return Form(noise, link(expression) if link else expression, subject.is_variable)

    return form


def _on_whole_line(law: Law) -> bool:
    whole = ("t", "jf_skew_t", "exponnorm", "laplace_asymmetric")
    return getattr(law, "name", "") in whole or getattr(law, "lower", None) == -np.inf


class _Reader:
    """Reads a subject's draws, and scores them under a law."""

    def __init__(self, subject: Subject, law: Law = None) -> None:
        self._subject, self._law = subject, law
        self._constants = constants_of(law)
        self._parents = [tensor for tensor in tensors_of(law) if tensor not in self._constants]
        self._fixed = None if self._parents else bind(law, subject.shape, self._constants)

    def values(self, fit: Fit, elements: slice | Ints = slice(None)) -> Floats:
        subject = self._subject
        if subject.is_variable:
            return fit.values(subject.name, elements)
        if fit.lazy:
            return fit.columns(subject.value, elements)
        draws = evaluated(fit, [subject.value, *self._parents])[subject.value]
        return by_element(draws, subject.shape)[:, elements]

    def scores(self, fit: Fit, elements: slice | Ints = slice(None)) -> Floats:
        subject, z = self._subject, self.values(fit, elements)
        marginal = self._marginal(fit, elements)
        if not marginal.has_atoms:
            return marginal.score(z)
        uniforms = fixed_uniforms(subject.name, len(z), np.arange(subject.size)[elements])
        return score_within_step(marginal, z, uniforms)

    def expression(self) -> TensorVariable | None:
        value: Any = self._subject.value
        law = self._law
        if isinstance(law, Linked) and law.link is EXP:
            value, law = pt.log(value), law.base
        if isinstance(law, Scaled):
            value, law = (value - law.location) / law.scale, law.base
        return value.ravel() if law is None or isinstance(law, StandardNormal) else None

    def _marginal(self, fit: Fit, elements: slice | Ints) -> Marginal:
        law, shape = self._law, self._subject.shape
        if self._fixed is not None:
            return self._fixed.take(elements)
        if not fit.lazy or not is_elementwise(law):
            return remembered(
                fit, self, lambda: bind(law, shape, self._constants | evaluated(fit, self._parents))
            ).take(elements)
        # The parameters of all the elements may not fit in memory, if the trace does not.
        chosen = np.arange(self._subject.size)[elements]
        columns = {}
        for tensor in tensors_of(law):
            known = self._constants.get(tensor)
            first = fit.evaluate([tensor], slice(1))[0] if known is None else known
            places = by_element(np.arange(first.size, dtype=float).reshape(first.shape), shape)[
                0
            ].astype(int)
            places = places[chosen] if len(places) > 1 else places
            columns[tensor] = (
                fit.columns(tensor, places) if known is None else known.reshape(1, -1)[:, places]
            )
        return bind(law, chosen.shape, columns)
