"""The edits of whole priors, and rows for those that have no other under their bare name."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from pymc_sensitivity.alternatives.change import Change
from pymc_sensitivity.alternatives.nominal import Nominal
from pymc_sensitivity.alternatives.whole_edits import whole_edits
from pymc_sensitivity.influence.assemble import edit_doubts, stored_figures
from pymc_sensitivity.influence.edits import change_edits
from pymc_sensitivity.influence.plan import Plan
from pymc_sensitivity.influence.setting import Setting
from pymc_sensitivity.model.priors.outside_numbers import in_marginal_likelihood
from pymc_sensitivity.results.schema import WHOLE
from pymc_sensitivity.results.selection import Selector
from pymc_sensitivity.stats.doubts import is_doubted, reasons

#: What a new cell holds, by the kind of its array.
_BLANKS = {"f": np.nan, "O": "", "b": False, "i": 0}


@dataclass(frozen=True)
class WholeRow:
    """A variable or a Potential, and its named changes."""

    label: str
    changes: dict[str, Change]
    family: str
    perturbed: str
    note: str = ""


def plan_whole_rows(
    nominal: Nominal, selector: Selector, plans: list[Plan], not_assessed: dict[str, str]
) -> list[WholeRow]:
    """Also brings `not_assessed` up to date."""
    priors, planned, rows = nominal.priors, {plan.block.variable for plan in plans}, []
    for name in filter(selector.is_whole, selector.variables):
        if (potential := priors.potentials.get(name)) and potential.role == "prior":
            del not_assessed[name]
            about = "Potential", "strength", potential.note
        elif name in planned and name in priors.free:
            about = priors.subject(name).family, "constants", ""
        else:
            continue
        edits = whole_edits(nominal, name)
        not_assessed |= edits.not_assessed
        if edits.changes:
            rows.append(WholeRow(name, edits.changes, *about))
    for observed in nominal.model.observed_RVs if selector.by_default else ():
        not_assessed |= in_marginal_likelihood(priors, observed)
    return rows


def with_whole_rows(group: xr.Dataset, setting: Setting, rows: list[WholeRow]) -> xr.Dataset:
    """The group with these rows' edits. New rows and new edits come after the others."""
    if not rows:
        return group
    labels = list(dict.fromkeys([*group["prior"].values, *(row.label for row in rows)]))
    edits = list(dict.fromkeys([*group["edit"].values, *(e for row in rows for e in row.changes)]))
    first_new = group.sizes["prior"]
    group = _extended(group, {"prior": labels, "edit": edits})
    repeats = len(setting.functionals.statistics)
    for row in rows:
        prior, own = labels.index(row.label), [edits.index(edit) for edit in row.changes]
        if prior >= first_new:
            _describe(group, setting, prior, row)
        found = change_edits(row.changes, setting.fit, setting.targets)
        group["edit_status"].values[prior, own] = found.status[0]
        group["edit_description"].values[prior, own] = found.description[0]
        for name, figures in stored_figures(group):
            for stored, values in ((name, found.shift), (f"{name}_mcse", found.mcse)):
                group[stored].values[prior][:, own] = np.concatenate(
                    [values[0, ..., figures]] * repeats
                )
    return group


def _extended(group: xr.Dataset, labels: dict[str, list[str]]) -> xr.Dataset:
    """With blank cells for the labels that come after its own."""
    sizes = {dim: len(labels.get(str(dim), range(size))) for dim, size in group.sizes.items()}

    def extended(old: xr.Variable) -> xr.Variable:
        if (shape := tuple(sizes[dim] for dim in old.dims)) == old.shape:
            return old
        values = np.full(shape, _BLANKS[old.dtype.kind], old.dtype)
        values[tuple(map(slice, old.shape))] = old.values
        return xr.Variable(old.dims, values, old.attrs, old.encoding)

    new = {name: extended(old) for name, old in group.variables.items() if name not in labels}
    new |= {dim: xr.Variable(dim, np.array(own, object)) for dim, own in labels.items()}
    data, coords = ({name: new[name] for name in part} for part in (group.data_vars, group.coords))
    return xr.Dataset(data, coords, group.attrs)


def _describe(group: xr.Dataset, setting: Setting, prior: int, row: WholeRow) -> None:
    """With no norm to doubt, only the draws can make a row unreliable."""
    doubts, shape = edit_doubts(setting), (group.sizes["quantity"],)
    sound = ~is_doubted(doubts, shape)
    entries = {
        **dict.fromkeys(("reliable", "draws_reliable", "judged_without_norm"), sound),
        "reason": reasons(doubts, shape),
        "prior_variable": row.label,
        "prior_index": "{}",
        "family": row.family,
        "perturbed": row.perturbed,
        "role": WHOLE,
        "measure": "none",
        "constraint": "none",
        "estimator": "none",
        "note": row.note,
        "conflict_reason": "it has no one-dimensional prior to set against the data",
    }
    for name, entry in entries.items():
        group[name].values[prior] = entry
