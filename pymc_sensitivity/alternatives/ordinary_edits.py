"""The ordinary edits as changes to the model, which can be reweighted, moved and refitted."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_sensitivity.alternatives.change import Change, Weighing
from pymc_sensitivity.alternatives.edit_names import named_edits
from pymc_sensitivity.alternatives.edit_weights import EditablePrior, Held
from pymc_sensitivity.alternatives.new_prior import read_new_prior
from pymc_sensitivity.alternatives.prior_change import PriorChange
from pymc_sensitivity.alternatives.tabulated import (
    Table,
    noise_expression,
    summed_over_integers,
    summed_tables,
)
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.priors.blocks import NotAssessed, PriorBlock
from pymc_sensitivity.model.priors.catalogue import Priors
from pymc_sensitivity.model.priors.implied import implied_block
from pymc_sensitivity.results.selection import match_names, owner_of
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.chunks import chunks

#: A long vector's tails are judged from this many of its elements, and tabulated about them.
_SAMPLED_ELEMENTS = 16


class EditedRow:
    """One element of a block, or with no `position` its pool. `held` makes that a family."""

    def __init__(
        self,
        fit: Fit,
        label: str,
        block: PriorBlock,
        position: int | None,
        held: Held | None = None,
    ) -> None:
        self.fit, self.label, self.block = fit, label, block
        if position is None:
            assert block.pool is not None
            self.noise, self.elements = block.pool.noise, np.arange(block.pool.noise.size)
        else:
            self.noise, self.elements = block.elements, np.array([position])
        self.prior = EditablePrior(
            self.noise.marginal.take(self.elements[:1]), held, len(self.elements)
        )

    @cached_property
    def sample(self) -> Floats:
        """The nominal draws of a few evenly spaced elements."""
        spaced = np.linspace(0, len(self.elements) - 1, _SAMPLED_ELEMENTS).astype(int)
        return self.noise.draws(self.fit, np.unique(self.elements[spaced]))

    @cached_property
    def expression(self) -> TensorVariable:
        every = noise_expression(self.block, self.noise)
        return every[self.elements[0] : self.elements[-1] + 1]  # type: ignore[no-any-return]

    @cached_property
    def changes(self) -> dict[str, Change]:
        """Its edits, by name."""
        return {edit: OrdinaryEdit(self, edit) for edit in self.prior.ratios(self.sample[:2])}

    @property
    def is_variable(self) -> bool:
        """Whether its prior is simply the declared one of the variable, or of an element of it."""
        block = self.block
        plain = block.perturbed == "marginal" and block.affine is not None
        return plain and self.noise is block.elements and block.positions is None

    def draws(self, fit: Fit) -> Iterator[Floats]:
        for run in chunks(len(self.elements), fit.n_rows):
            yield self.noise.draws(fit, self.elements[run])


class OrdinaryEdit(Change):
    unnormalised = "the edited prior is known only up to a constant"

    def __init__(self, row: EditedRow, edit: str) -> None:
        self.row, self.name, self.key = row, edit, row.label
        self.replaced = "prior" if row.noise is row.block.elements else "noise"
        if row.block.perturbed != "implied marginal":
            self.variables = (row.block.variable,)

    def __str__(self) -> str:
        return f"{self.key}: {self.name}"

    def originals(self) -> list[str]:
        block = self.row.block
        return [f"{name} ~ {block.family}" for name in self.variables]

    def log_ratio(self) -> TensorVariable:
        row = self.row
        if row.prior.marginal.discrete:
            return summed_over_integers(self._ratio, row.expression, row.prior.marginal, row.sample)
        return summed_tables([self.table])[0]  # type: ignore[no-any-return]

    def weigh(self, fit: Fit) -> Weighing:
        total = self.row.prior.summed_ratios(self.row.draws(fit))[self.name]
        return Weighing(total.astype(float))

    def unseen_share(self, fit: Fit) -> float:
        row = self.row
        return row.prior.unseen_share(row.sample, self.name)

    def as_named(self, priors: Priors) -> Change:
        """The same change as a named distribution, if it is one."""
        row = self.row
        named = named_edits(row.prior).get(self.name) if row.is_variable else None
        if named is None:
            return self
        return PriorChange(row.fit, priors, read_new_prior(row.fit, priors, self.key, named.dist()))

    @cached_property
    def table(self) -> Table:
        row = self.row
        return Table.of(
            self._ratio, row.expression, len(row.elements), row.prior.marginal, row.sample
        )

    def _ratio(self, z: Floats) -> Floats:
        return self.row.prior.ratios(z)[self.name]


def log_ratios(changes: Sequence[Change]) -> Any:
    """(change,) the total of each. Tabulated edits come at the cost of one."""
    edits = [change for change in changes if isinstance(change, OrdinaryEdit)]
    if len(edits) == len(changes) and not any(e.row.prior.marginal.discrete for e in edits):
        return summed_tables([edit.table for edit in edits])
    return pt.stack([change.log_ratio().sum() for change in changes])


def read_ordinary_edit(fit: Fit, priors: Priors, key: Any, edit: str) -> Change:
    """From a row's label in the `sensitivity` group, and the name of one of its edits."""
    changes = _row(fit, priors, key).changes
    if edit not in changes:
        raise SensitivityError(
            f"{edit!r:.60} is not an ordinary edit of {key!r}. Choose among {list(changes)}, or "
            "give a distribution."
        )
    change = changes[edit]
    assert isinstance(change, OrdinaryEdit)
    return change.as_named(priors)


def _row(fit: Fit, priors: Priors, key: Any) -> EditedRow:
    names = [*priors.free, *(variable.name for variable in fit.model.deterministics)]
    # The rows of an LKJ factor are labelled as the Deterministics that PyMC derives from it.
    owners = [name for name in priors.free if str(key).startswith(name)]
    derived = key if key in names else owner_of(str(key), names)
    labels: list[str] = []
    for name in dict.fromkeys([*owners, derived] if derived else owners):
        if name == derived and name in fit.missing:
            raise SensitivityError(f"The trace has no draws of {name!r}: {fit.missing[name]}.")
        free = name in priors.free
        for block in priors.blocks(name) if free else [implied_block(fit.model, name)]:
            if isinstance(block, NotAssessed):
                if name == derived:
                    raise SensitivityError(f"{name!r} has no ordinary edits: {block.reason}.")
            elif key == name and block.pool is not None and block.pool.noise.size > 1:
                return EditedRow(fit, key, block, None, _learned(block))
            elif key in (own := _labels(fit, block)):
                return EditedRow(fit, key, block, own.index(key))
            else:
                labels += own
    if key in names:
        raise SensitivityError(f"{key!r} has no pooled row. Name an element, as {labels[0]!r}.")
    match_names([key], labels or list(priors.free), argument="alternatives")
    raise SensitivityError(f"alternatives: {key!r} is not the label of a prior.")


def _labels(fit: Fit, block: PriorBlock) -> list[str]:
    if block.labels is not None:
        return list(block.labels)
    labels = [element.label for element in fit.elements(block.variable)]
    return labels if block.positions is None else [labels[at] for at in block.positions]


def _learned(block: PriorBlock) -> Held | None:
    assert block.pool is not None
    return family_holding(block, Held(*block.pool.learned()))


def family_holding(block: PriorBlock, held: Held) -> Held | None:
    """None unless a pool's edits are of its shape: it holds something, or is of random effects."""
    assert block.pool is not None
    is_family = (block.random_effect or any(held)) and not block.pool.noise.marginal.has_atoms
    return held if is_family else None
