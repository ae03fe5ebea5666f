"""The verdict on each pair of a prior and a quantity, from the stored shifts."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from pymc_sensitivity.results.schema import STATISTICS, EditStatus
from pymc_sensitivity.stats.arrays import Bools, Floats, Ints
from pymc_sensitivity.stats.chunks import chunks
from pymc_sensitivity.stats.probabilities import probit_error
from pymc_sensitivity.stats.thresholds import (
    DECISION_TIE_ERROR,
    EXTRAPOLATION_MARGIN,
    NONZERO_ERRORS,
    ROBUST_MARGIN,
    SENSITIVE_SHIFT,
    SIGNIFICANT_ERRORS,
    TIE_ERROR,
)

#: Values of `Verdicts.code`, by position, the most pressing first.
VERDICTS = ("sensitive", "unreliable", "robust", "not assessed")
SENSITIVE, UNRELIABLE, ROBUST, NOT_ASSESSED = range(4)


class Verdicts(NamedTuple):
    """Arrays shaped (prior, quantity)."""

    #: Positions in `VERDICTS`.
    code: NDArray[Any]
    #: The shift that decided, as a multiple of its threshold. NaN where there is none.
    reach: NDArray[Any]
    #: The positions of that shift along `edit` and `statistic`.
    edit: NDArray[Any]
    statistic: NDArray[Any]
    #: Whether that shift is an answer, and not a rough figure that only screened its edit.
    quoted: NDArray[Any]
    #: Whether it is too close to call, and more draws would leave it so.
    tie: NDArray[Any]
    #: An edit with only a rough figure, or none, that might have been the deciding one; else -1.
    unsettled: NDArray[Any]


@dataclass(frozen=True)
class Reaches:
    """Shifts in multiples of their limits, as arrays that broadcast to (edit, statistic, prior,
    quantity). Only the priors and edits that have any are held."""

    rows: Ints
    edits: Ints
    size: Floats
    error: Floats
    #: What a first-order figure of format 1 is multiplied by; else 1.
    margin: Floats
    #: Whether the shift is plainly past its limit or overturns a decision; and whether it may.
    beyond: Bools
    open_: Bools
    overturns: Bools
    may_overturn: Bools
    #: Whether more draws could tell if the edit overturns a decision.
    at_stake: Bools
    #: Whether there is no figure, and whether there is at best one that may only screen.
    untrusted: Bools
    rough: Bools
    #: Whether the figure is from the nominal draws' weights, and may stand as an answer.
    reweighted: Bools

    @classmethod
    def of(cls, group: xr.Dataset) -> Self:
        status = group["edit_status"].values
        rows, edits = np.flatnonzero(status.any(axis=1)), np.flatnonzero(status.any(axis=0))
        status = status[np.ix_(rows, edits)].T[:, None, :, None]

        def cells(name: str) -> Floats:
            values = np.moveaxis(group[name].values, 2, 1)[np.ix_(rows, edits)]
            values = values if values.ndim == 4 else values[..., None]
            return values.transpose(1, 3, 0, 2)

        unit = group["shift_unit"].values
        unit = np.where(np.isfinite(unit) & (unit > 0), unit, np.nan)
        limits = np.outer(list(SENSITIVE_SHIFT.values()), unit)[:, None]
        size, error = (
            (cells(name) / limits).astype(np.float32, order="C")
            for name in ("edit_shift", "edit_shift_mcse")
        )
        overturns, doubtful, at_stake = np.zeros((3, *size.shape), bool)
        if "edit_probit_shift" in group:
            events = group["quantity_kind"].values == "probability"
            for own, name in ((size, "edit_probit_shift"), (error, "edit_probit_shift_mcse")):
                own[:, :1, :, events] = cells(name)[..., events] / SENSITIVE_SHIFT["mean"]
            overturns[:, :1], doubtful[:, :1], at_stake[:, :1] = _decisions(group, cells)
        np.abs(size, out=size)

        untrusted = status == EditStatus.UNTRUSTED
        rough = untrusted | (status == EditStatus.SCREENED) | np.isinf(error)
        overturns &= ~rough
        decisions = ~np.isnan(group["decision_probability"].values)
        at_stake |= (untrusted & decisions) | (doubtful & rough)
        # A family's verdict was first order by definition, so it takes no margin.
        family = (group["role"].values[rows] == "pooled random effect")[:, None]
        extrapolated = (status == EditStatus.FIRST_ORDER) & ~family
        margin = np.where(extrapolated, EXTRAPOLATION_MARGIN, 1).astype(np.float32)
        # The margin is for the part of a shift that is not noise.
        assumed = np.fmax(size, margin * (size - error))
        beyond = (size - error > 1) & (size > NONZERO_ERRORS * error) & ~rough | overturns
        at_most = assumed + SIGNIFICANT_ERRORS * error
        open_ = (assumed > 1) | (at_most > ROBUST_MARGIN) | np.isinf(error) | doubtful
        may_overturn = doubtful | at_stake | (np.isinf(error) & decisions)
        return cls(
            rows,
            edits,
            size,
            error,
            margin,
            beyond,
            open_,
            overturns,
            may_overturn,
            at_stake,
            untrusted,
            rough,
            status == EditStatus.REWEIGHTED,
        )


def _decisions(group: xr.Dataset, cells: Any) -> tuple[Bools, Bools, Bools]:
    """Whether each edit overturns a decision, whether it may, and whether that is not yet a tie."""
    required = group["decision_probability"].values
    side = np.where(group["posterior_mean"].values >= required, 1, -1)
    after, error = cells("edit_probability"), cells("edit_probability_mcse")
    shift, shift_error = (cells(name)[:, :1] for name in ("edit_shift", "edit_shift_mcse"))
    spare = side * (after - required)
    doubtful = spare < SIGNIFICANT_ERRORS * error
    # Further draws may put the nominal probability itself across, which is not the edit's doing.
    by_edit = (spare >= side * shift) & (np.abs(shift) > SIGNIFICANT_ERRORS * shift_error)
    overturns = (spare < -SIGNIFICANT_ERRORS * error) & by_edit
    loose = probit_error(after, error) > DECISION_TIE_ERROR
    return overturns, doubtful, doubtful & ~overturns & loose


def in_parts(group: xr.Dataset) -> list[xr.Dataset]:
    """A group by runs of its quantities, whose `Reaches` fit the workspace."""
    each = int(group["edit_status"].values.any(axis=1).sum()) * group.sizes["edit"]
    runs = chunks(group.sizes["quantity"], each * len(STATISTICS))
    return [group.isel(quantity=run) for run in runs] if len(runs) > 1 else [group]


def judge(group: xr.Dataset) -> Verdicts:
    """Give every pair in a `sensitivity` group its verdict."""
    return Verdicts(*map(np.hstack, zip(*map(_judge, in_parts(group)), strict=True)))


def _judge(group: xr.Dataset) -> Verdicts:
    sd = group["posterior_sd"].values
    reliable = group["reliable"].values.astype(bool)
    code = np.where(reliable & np.isfinite(sd) & (sd > 0), NOT_ASSESSED, UNRELIABLE)
    verdicts = Verdicts(
        code,
        reach=np.full(code.shape, np.nan),
        edit=np.zeros(code.shape, int),
        statistic=np.zeros(code.shape, int),
        quoted=np.zeros(code.shape, bool),
        tie=np.zeros(code.shape, bool),
        unsettled=np.full(code.shape, -1),
    )
    found = Reaches.of(group)
    if found.size.size:
        rows = found.rows
        for whole, part in zip(verdicts, _weigh(found), strict=True):
            whole[rows] = part
        complete = reliable[rows] | group["judged_without_norm"].values[rows].astype(bool)
        complete &= ~found.untrusted.any(axis=(0, 1))
        usable = group["draws_reliable"].values[rows].astype(bool)
        code[rows] = np.where(usable & (complete | (code[rows] != ROBUST)), code[rows], UNRELIABLE)
    return verdicts


def deciding_shifts(
    group: xr.Dataset, verdicts: Verdicts, priors: Ints, quantities: Ints
) -> tuple[Floats, Floats, Floats]:
    """Of some pairs: the shift, its error, and the shift in posterior sds or on the probit scale.

    They are NaN where only a rough figure is known.
    """
    pair = priors, quantities
    cell, quoted = (*pair, verdicts.edit[pair], verdicts.statistic[pair]), verdicts.quoted[pair]
    shift, mcse = (group[name].values[cell] for name in ("edit_shift", "edit_shift_mcse"))
    with np.errstate(all="ignore"):
        in_units = shift / group["shift_unit"].values[quantities]
    if "edit_probit_shift" in group:
        events = group["quantity_kind"].values[quantities] == "probability"
        in_units = np.where(events, group["edit_probit_shift"].values[cell[:3]], in_units)
    shift, mcse, in_units = np.where(quoted, [shift, mcse, in_units], np.nan)
    return shift, mcse, in_units


def _weigh(found: Reaches) -> Verdicts:
    """By the shifts alone."""
    shape = found.size.shape

    def flat(values: NDArray[Any]) -> NDArray[Any]:
        return np.broadcast_to(values, shape).reshape(-1, *shape[2:])

    size, beyond, open_, rough = map(flat, (found.size, found.beyond, found.open_, found.rough))
    sensitive, undecided = beyond.any(axis=0), open_.any(axis=0)
    loose = open_ & flat((found.error > TIE_ERROR) | found.at_stake | found.rough)
    overturns, settled = flat(found.overturns), ~rough & ~np.isnan(size)
    # The first of these that any cell is: the largest such cell decides.
    deciding = np.ones(size.shape, bool)
    for cells in (settled, open_, loose, beyond, overturns):
        deciding = np.where(cells.any(axis=0), cells, deciding)
    # An exact shift explains more than a somewhat larger extrapolated one.
    telling = np.where(sensitive, flat(found.size / found.margin), size)
    at = np.where(deciding, np.fmax(telling, -0.5), -1).argmax(axis=0)

    def chosen(values: NDArray[Any]) -> NDArray[Any]:
        return np.take_along_axis(values, at[None], axis=0)[0]

    reach = chosen(size)
    larger = (size > reach) | flat(found.untrusted | found.at_stake)
    rivals = rough & (larger & (sensitive | np.isnan(size)) | open_ & ~sensitive)
    rival = np.where(rivals, np.nan_to_num(size, nan=np.inf), -1).argmax(axis=0)
    return Verdicts(
        np.select([sensitive, undecided | np.isnan(reach)], [SENSITIVE, UNRELIABLE], ROBUST),
        reach,
        found.edits[at // len(STATISTICS)],
        at % len(STATISTICS),
        chosen(settled),
        undecided & ~sensitive & ~loose.any(axis=0),
        np.where(rivals.any(axis=0), found.edits[rival // len(STATISTICS)], -1),
    )
