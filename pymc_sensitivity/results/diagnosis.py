"""Verdicts in plain words."""

from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from pymc_sensitivity.results.numbers import told_apart
from pymc_sensitivity.results.schema import STATISTICS
from pymc_sensitivity.results.verdict import (
    FIRST_ORDER,
    NOT_ASSESSED,
    ROBUST,
    SENSITIVE,
    UNTRUSTED,
    VERDICTS,
    Verdicts,
)
from pymc_sensitivity.stats.thresholds import SENSITIVE_SHIFT

_ACTIONS = {
    "scale halved": "halving the prior's scale",
    "scale doubled": "doubling the prior's scale",
    "moved down": "moving the prior down",
    "moved up": "moving the prior up",
    "heavier tails": "giving the prior heavier tails",
    "more mass near lower bound": "more prior mass near the lower bound",
    "less mass near lower bound": "less prior mass near the lower bound",
    "more mass near upper bound": "more prior mass near the upper bound",
    "less mass near upper bound": "less prior mass near the upper bound",
    "skewed left": "skewing the prior left",
    "skewed right": "skewing the prior right",
    "log spread halved": "halving the prior's spread on the log or logit scale",
    "log spread doubled": "doubling the prior's spread on the log or logit scale",
    "narrowed": "narrowing the prior",
    "widened": "widening the prior",
}
_FARTHEST_QUOTED = 2.0
# A shift whose Monte Carlo error is above this share of it is quoted as rough.
_ROUGH = 0.15
_NAMES = {"lower": "95% interval's lower end", "upper": "95% interval's upper end"}


#: Stands for a verdict in the row of a single random effect.
JUDGED_BY_FAMILY = f"{VERDICTS[NOT_ASSESSED]} singly"


class Diagnosis(NamedTuple):
    """The two fields that the `diagnosis` column of a summary holds, joined by a colon."""

    #: One of `VERDICTS`, or `JUDGED_BY_FAMILY`.
    verdict: str
    grounds: str

    def __str__(self) -> str:
        return f"{self.verdict}: {self.grounds}"

    @classmethod
    def from_column(cls, entry: Any) -> Self:
        """Only the column survives a user's sorting, filtering and joining of summaries."""
        verdict, _, grounds = str(entry).partition(": ")
        return cls(verdict, grounds)


class Diagnoses:
    """Writes the diagnosis of any pair in a group."""

    def __init__(self, group: xr.Dataset, verdicts: Verdicts) -> None:
        self.verdicts = verdicts
        self.stored: dict[Any, NDArray[Any]] = {
            name: variable.values for name, variable in group.variables.items()
        }

    def of(self, prior: int, quantity: int) -> Diagnosis:
        code = self.verdicts.code[prior, quantity]
        if code == NOT_ASSESSED and self.stored["role"][prior] == "random effect":
            family = self.stored["prior_variable"][prior]
            grounds = f"the row of its family, {family}, carries the verdict"
            return Diagnosis(JUDGED_BY_FAMILY, grounds)
        return Diagnosis(VERDICTS[code], self._grounds((prior, quantity)))

    def _grounds(self, pair: tuple[int, int]) -> str:
        code, reason = self.verdicts.code[pair], str(self.stored["reason"][pair])
        if code == NOT_ASSESSED:
            return "no ordinary edit applies to this prior"
        if code == ROBUST:
            return "no ordinary edit matters"
        if code == SENSITIVE:
            caveat = "" if self.stored["reliable"][pair] else f"; the norm is unreliable: {reason}"
            return f"{self._movement(pair)}{caveat}"
        return self._obstacle(pair, reason)

    def _cell(self, pair: tuple[int, int]) -> tuple[int, int, int, int]:
        return (*pair, self.verdicts.edit[pair], self.verdicts.statistic[pair])

    def _action(self, edit: int) -> str:
        name = str(self.stored["edit"][edit])
        return _ACTIONS.get(name, name)

    def _first_order(self, pair: tuple[int, int]) -> bool:
        return bool(self.stored["edit_status"][pair[0], self.verdicts.edit[pair]] == FIRST_ORDER)

    def _movement(self, pair: tuple[int, int]) -> str:
        cell = self._cell(pair)
        statistic, shift = STATISTICS[cell[3]], float(self.stored["edit_shift"][cell])
        before = float(self.stored[f"posterior_{statistic}"][pair[1]])
        sds = abs(shift) / self.stored["posterior_sd"][pair[1]]
        chance = self.stored["quantity_kind"][pair[1]] == "probability"
        name = "probability" if chance else _NAMES.get(statistic, statistic)
        change = f"{self._action(cell[2])} {'raises' if shift > 0 else 'lowers'} the {name}"
        # An extrapolated value could lie outside the quantity's range, so none is quoted.
        if self._first_order(pair) and sds > _FARTHEST_QUOTED:
            return f"{change} further than the draws reach ({sds:.0f} sd to first order)"
        if self._first_order(pair):
            return f"{change} by roughly {sds:.2g} sd (to first order)"
        after = before + shift
        crossing = ", across zero" if statistic in _NAMES and before * after < 0 else ""
        start, end = told_apart(before, after)
        error = self.stored["edit_shift_mcse"][cell] / self.stored["posterior_sd"][pair[1]]
        if self.verdicts.code[pair] == SENSITIVE and error > _ROUGH * sds:
            return (
                f"{change} from {start} to roughly {end} ({sds:.2f} +/- {error:.2f} sd){crossing}"
            )
        return f"{change} from {start} to {end} ({sds:.2f} sd){crossing}"

    def _obstacle(self, pair: tuple[int, int], reason: str) -> str:
        sd = self.stored["posterior_sd"][pair[1]]
        if reason:
            return reason
        if not np.isfinite(sd):
            return "the quantity is not finite in every draw"
        untrusted = np.flatnonzero(self.stored["edit_status"][pair[0]] == UNTRUSTED)
        if untrusted.size:
            return f"the draws cannot show the effect of {self._action(untrusted[0])}"
        if np.isnan(self.verdicts.reach[pair]):
            return "the quantity is constant over the draws"
        if not (self.stored["reliable"][pair] and self.stored["draws_reliable"][pair]):
            return "the draws do not support an estimate"
        cell = self._cell(pair)
        limit = SENSITIVE_SHIFT[STATISTICS[cell[3]]]
        error = self.stored["edit_shift_mcse"][cell] / sd
        refit = self._first_order(pair) and self.stored["role"][pair[0]] != "pooled random effect"
        return (
            f"too close to call: {self._movement(pair)}, with an error of {error:.2f} against a "
            f"limit of {limit}; {'refit with that prior' if refit else 'take more draws'}"
        )
