"""The units that can be left out, and the log-likelihood of each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorVariable
from pytensor.tensor.basic import Alloc
from scipy import sparse

from pymc_sensitivity.alternatives.nominal import Nominal
from pymc_sensitivity.alternatives.term_weights import term_axes
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.graph import rebuild
from pymc_sensitivity.model.operations import IDENTITIES, made_by
from pymc_sensitivity.model.pushdown import take_rows
from pymc_sensitivity.observations.grouping import Groupings
from pymc_sensitivity.results.axis import coordinate_text, made_unique
from pymc_sensitivity.results.elements import Axes, Grid
from pymc_sensitivity.results.names import Names, as_list, match_names
from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.chunks import CACHE, chunks

#: From a Fit and some of its rows to (row, unit) log-likelihoods.
Reader = Callable[[Fit, Ints], Floats]


@dataclass(frozen=True)
class Terms:
    """The log-likelihood of one observed variable."""

    name: str
    graph: TensorVariable
    #: The unit of each term, in the graph's shape.
    units: Ints


@dataclass(frozen=True)
class Units:
    """Observations, or groups of them."""

    nominal: Nominal
    labels: list[str]
    terms: list[Terms]
    #: Data that are in no unit, and why.
    not_assessed: dict[str, str]

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def sizes(self) -> Ints:
        """How many terms each unit has."""
        return np.bincount(np.concatenate([terms.units.ravel() for terms in self.terms]))

    def reader(self, chosen: Ints, together: bool = False) -> Reader:
        """For some units, or `together` for their sum."""
        columns = np.full(len(self), -1)
        columns[chosen] = 0 if together else np.arange(len(chosen))
        width = columns.max() + 1
        parts = [
            self._part(terms.graph, own, width)
            for terms in self.terms
            if ((own := columns[terms.units]) >= 0).any()
        ]
        numbers = sum(summing.shape[0] for _, summing in parts)

        def read(fit: Fit, rows: Ints) -> Floats:
            found = np.zeros((len(rows), width))
            for run in chunks(len(rows), numbers):
                for graph, summing in parts:
                    [block] = fit.evaluate([graph], rows[run])
                    _add(found[run], block.reshape(len(block), -1), summing)
            return found

        return read

    def _part(self, graph: TensorVariable, columns: Ints, width: int) -> tuple[Any, Any]:
        """A graph, and the matrix that sums its terms into columns."""
        rows = np.flatnonzero((columns.reshape(len(columns), -1) >= 0).any(axis=1))
        # A graph of fewer rows must be linked, which small data do not repay.
        if 2 * len(rows) < len(columns) and columns.size * self.nominal.fit.n_rows > 2 * CACHE:
            [graph], columns = take_rows([graph], rows), columns[rows]
        kept = np.flatnonzero(columns >= 0)
        entries = np.ones(len(kept)), (kept, columns.ravel()[kept])
        return graph, sparse.coo_array(entries, shape=(columns.size, width))


def _add(total: Floats, block: Floats, summing: Any) -> None:
    columns = summing.col
    if len(columns) == block.shape[1] and (np.diff(columns) == 1).all():
        total[:, columns[0] : columns[-1] + 1] += block
    else:
        total += block @ summing


def read_units(nominal: Nominal, by: Any, observed: Names, table: pd.DataFrame | None) -> Units:
    """`table` is the data of a Bambi model."""
    names, not_assessed = _likelihoods(nominal, observed)
    axes = {name: _axes(nominal, name) for name in names}
    if by is None:
        labels, units = list[str](), dict[str, Ints]()
        for name, own in axes.items():
            shape = [len(along) for _, along in own] or [1]
            units[name] = len(labels) + np.arange(prod(shape)).reshape(shape)
            labels += Grid(name, own).labels(prod(shape))
    else:
        if isinstance(by, Mapping):
            match_names(list(by), names, argument="by")
        labels, units = _numbered(Groupings(nominal, table).of(axes, by))
        not_assessed |= {n: "`by` does not group it, so it stays in" for n in axes.keys() - units}
    if not labels:
        raise SensitivityError(f"There is nothing to leave out: {names} hold no observations.")
    terms = [Terms(name, _bare(nominal, name), own) for name, own in units.items() if own.size]
    return Units(nominal, labels, terms, not_assessed)


def _likelihoods(nominal: Nominal, observed: Names) -> tuple[list[str], dict[str, str]]:
    model = nominal.model
    names, potentials = ([v.name for v in own] for own in (model.observed_RVs, model.potentials))
    if observed is not None:
        names = match_names(as_list(observed), [*names, *potentials], argument="observed")
    if not names:
        raise SensitivityError(
            "There is no observed variable. If the likelihood is a Potential with a term for each "
            'observation, name it, as in observed="likelihood".'
        )
    others = [n for n in potentials if n not in names and n not in nominal.priors.potentials]
    return names, dict.fromkeys(others, "a Potential stays in, unless `observed` names it")


def _axes(nominal: Nominal, name: str) -> Axes:
    model = nominal.model
    nominal.term(name)  # Raises if there is none.
    if model[name] in model.observed_RVs and not nominal.fit.shape(name):
        return []
    try:
        return term_axes(nominal, name)
    except SensitivityError as error:
        raise SensitivityError(
            f"{error} what_if can do that, and observed= here chooses the other variables."
        ) from None


def _numbered(groups: dict[str, tuple[Ints, pd.Index]]) -> tuple[list[str], dict[str, Ints]]:
    """One list of labels for all the variables. A label without observations is no unit."""
    used = [labels[np.unique(codes)] for codes, labels in groups.values()]
    every = used[0].append(used[1:]).unique()
    units = {name: every.get_indexer(labels)[codes] for name, (codes, labels) in groups.items()}
    return made_unique([coordinate_text(label) for label in every]), units


def _bare(nominal: Nominal, name: str) -> TensorVariable:
    """Without the checks that tie all the terms together, and that every draw has passed."""

    def skipped(node: Apply) -> list[Variable] | None:
        output, first = node.outputs[0], node.inputs[:1]
        idle = made_by(output, Alloc) and first[0].type.broadcastable == output.type.broadcastable
        return first if idle or made_by(output, CheckAndRaise, *IDENTITIES) else None

    free = {variable: variable for variable in nominal.model.free_RVs}
    [graph] = rebuild([nominal.term(name)], free, skipped)
    return pt.atleast_1d(graph)  # type: ignore[no-any-return]
