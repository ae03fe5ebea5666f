"""The verdict on each pair of a prior and a quantity, from the stored shifts."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from pymc_sensitivity.results.schema import EDIT_STATUSES, STATISTICS
from pymc_sensitivity.stats.thresholds import ROBUST_MARGIN, SENSITIVE_SHIFT

#: Values of `Verdicts.code`, by position, the most pressing first.
VERDICTS = ("sensitive", "unreliable", "robust", "not assessed")
SENSITIVE, UNRELIABLE, ROBUST, NOT_ASSESSED = range(4)


FIRST_ORDER, UNTRUSTED = (EDIT_STATUSES.index(name) for name in ("first order", "untrusted"))
# Extrapolation finds half the true change of sd when a normal prior with no data is doubled.
_EXTRAPOLATION_MARGIN = 2.0


class Verdicts(NamedTuple):
    """Arrays shaped (prior, quantity)."""

    #: Positions in `VERDICTS`.
    code: NDArray[Any]
    #: The shift that decided, as a multiple of its threshold. NaN where there is none.
    reach: NDArray[Any]
    #: The positions of that shift along `edit` and `statistic`.
    edit: NDArray[Any]
    statistic: NDArray[Any]


def judge(group: xr.Dataset) -> Verdicts:
    """Give every pair in a `sensitivity` group its verdict."""
    status = group["edit_status"].values
    sd = group["posterior_sd"].values
    reliable = group["reliable"].values.astype(bool)
    varies = np.isfinite(sd) & (sd > 0)
    code = np.where(reliable & varies, NOT_ASSESSED, UNRELIABLE)
    reach = np.full(code.shape, np.nan)
    cell = np.zeros(code.shape, int)

    rows = np.flatnonzero(status.any(axis=1))
    if rows.size and sd.size:
        per_threshold = 1 / np.outer(np.where(varies, sd, np.nan), list(SENSITIVE_SHIFT.values()))
        # A family's verdict is first order by definition, so it takes no margin.
        family = group["role"].values[rows] == "pooled random effect"
        margin = np.where(
            (status[rows] == FIRST_ORDER) & ~family[:, None], _EXTRAPOLATION_MARGIN, 1
        )
        edits = np.flatnonzero(status.any(axis=0))

        def scaled(name: str) -> NDArray[Any]:
            values = group[name].values.transpose(0, 2, 1, 3)[np.ix_(rows, edits)]
            values *= per_threshold
            cells = values.transpose(1, 3, 0, 2).astype(np.float32, order="C")
            return np.abs(cells, out=cells).reshape(-1, len(rows), len(sd))

        margins = np.repeat(margin.T[edits], len(STATISTICS), axis=0)[..., None].astype(np.float32)
        found, reach[rows], at = _weigh(scaled("edit_shift"), scaled("edit_shift_mcse"), margins)
        cell[rows] = edits[at // len(STATISTICS)] * len(STATISTICS) + at % len(STATISTICS)
        complete = reliable[rows] & ~(status[rows] == UNTRUSTED).any(axis=1, keepdims=True)
        found[(found == ROBUST) & ~complete] = UNRELIABLE
        found[~group["draws_reliable"].values[rows].astype(bool)] = UNRELIABLE
        code[rows] = found
    return Verdicts(code, reach, *np.divmod(cell, len(STATISTICS)))


def _weigh(
    size: NDArray[Any], error: NDArray[Any], margin: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Judge (cell, prior, quantity) shifts given in thresholds; return code, reach and cell."""
    beyond = (size - error > 1) & (size > 3 * error)
    # The margin is for the part of a shift that is not noise.
    assumed = np.fmax(size, margin * (size - error))
    open_ = (assumed > 1) | (assumed + 2 * error > ROBUST_MARGIN)
    sensitive, undecided = beyond.any(axis=0), open_.any(axis=0)
    deciding = np.where(sensitive, beyond, open_ | ~undecided)
    # An exact shift explains more than a somewhat larger extrapolated one.
    telling = np.where(sensitive, size / margin, size)
    at = np.where(deciding, np.fmax(telling, -1), -1).argmax(axis=0)
    reach = np.take_along_axis(size, at[None], axis=0)[0]
    code = np.select([sensitive, undecided | np.isnan(reach)], [SENSITIVE, UNRELIABLE], ROBUST)
    return code, reach, at
