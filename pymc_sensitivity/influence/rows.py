"""Rows of estimates while they are being made."""

from dataclasses import dataclass, fields
from itertools import accumulate
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pymc_sensitivity.influence.edits import EditShifts
from pymc_sensitivity.influence.estimators.expansion import InfluenceEstimates
from pymc_sensitivity.influence.plan import Plan
from pymc_sensitivity.influence.setting import Setting
from pymc_sensitivity.stats.batch_moments import BatchMoments
from pymc_sensitivity.stats.doubts import Cause, Doubt, Texts


@dataclass
class PriorRows:
    """Some rows of the result. A discrete row's `estimates.score` holds its values."""

    estimates: InfluenceEstimates
    edits: EditShifts
    spread: BatchMoments
    estimator: Texts
    constraint: Texts
    #: For each row, the phrase of each doubt that `doubts` gives, or "".
    mixing: Texts
    support: Texts
    unreached: Texts

    @classmethod
    def blank(cls, setting: Setting, n: int) -> Self:
        return cls(
            InfluenceEstimates.missing(setting.n_columns, n),
            EditShifts.empty(n, setting.targets),
            BatchMoments(*np.zeros((4, len(setting.batches), n))),
            *(np.full(n, text, object) for text in ("series", "none", "", "", "")),
        )

    def __len__(self) -> int:
        return len(self.estimator)

    @property
    def doubts(self) -> tuple[Doubt, Doubt, Doubt]:
        """What is wrong with whole rows, shaped (row, 1)."""
        return (
            Doubt(Cause.MIXING, self.mixing[:, None]),
            Doubt(Cause.SUPPORT, self.support[:, None]),
            Doubt(Cause.UNREACHED, self.unreached[:, None]),
        )

    def view(self, start: int, n: int) -> Self:
        """Rows that share memory with these, so that a large result is never copied."""
        rows = slice(start, start + n)
        edits = EditShifts(*(array[rows] for array in _arrays(self.edits)))
        texts = (array[rows] for array in _arrays(self)[3:])
        return type(self)(self.estimates.take(rows), edits, self.spread.take(rows), *texts)

    def by_plan(self, plans: list[Plan]) -> list[Self]:
        """A view of each plan's rows."""
        sizes = [len(plan.labels) for plan in plans]
        return list(map(self.view, accumulate(sizes, initial=0), sizes))

    def fill(self, other: Self) -> None:
        for own, new in zip(self._leaves(), other._leaves(), strict=True):
            own[...] = new

    def _leaves(self) -> list[NDArray[Any]]:
        parts = _arrays(self)
        return [array for part in parts[:3] for array in _arrays(part)] + parts[3:]


def _arrays(record: Any) -> list[Any]:
    return [getattr(record, field.name) for field in fields(record)]
