"""Verdicts in plain words."""

from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from pymc_sensitivity.results.numbers import told_apart
from pymc_sensitivity.results.schema import STATISTICS, EditStatus
from pymc_sensitivity.results.verdict import NOT_ASSESSED, ROBUST, SENSITIVE, VERDICTS, Verdicts
from pymc_sensitivity.stats.thresholds import (
    FARTHEST_EXTRAPOLATED,
    ROUGH_SHARE,
    SENSITIVE_SHIFT,
    SIGNIFICANT_ERRORS,
)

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
_NAMES = {"lower": "95% interval's lower end", "upper": "95% interval's upper end"}


#: Stands for a verdict in the row of a single random effect.
JUDGED_BY_FAMILY = f"{VERDICTS[NOT_ASSESSED]} singly"


def action(edit: str, description: str) -> str:
    """An edit in words, with the distribution that it makes if that has a name."""
    return _ACTIONS.get(edit, edit) + (f" ({description})" if description else "")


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
        self.verdicts, self._is_format_1 = verdicts, group.attrs.get("format_version") == 1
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

    def _in_units(self, pair: tuple[int, int]) -> tuple[float, float]:
        """The deciding shift and its error, in posterior sds or on the probit scale."""
        cell = self._cell(pair)
        if self._on_probit(pair):
            return self._figure("edit_probit_shift", cell[:3])
        shift, error = self._figure("edit_shift", cell)
        unit = self.stored["shift_unit"][pair[1]]
        return shift / unit, error / unit

    def _grounds(self, pair: tuple[int, int]) -> str:
        code, reason = self.verdicts.code[pair], str(self.stored["reason"][pair])
        if code == NOT_ASSESSED:
            return "no ordinary edit applies to this prior"
        if code == ROBUST:
            return "no ordinary edit matters"
        if code != SENSITIVE:
            return self._obstacle(pair, reason)
        parts = [self._movement(pair)]
        rival = pair[0], self.verdicts.unsettled[pair]
        if rival[1] >= 0 and (why := self.stored["unsettled"][rival]):
            parts.append(f"{self._action(*rival)} may do more, but {why}")
        if not self.stored["reliable"][pair]:
            parts.append(f"the norm is unreliable: {reason}")
        return "; ".join(parts)

    def _cell(self, pair: tuple[int, int]) -> tuple[int, int, int, int]:
        return (*pair, self.verdicts.edit[pair], self.verdicts.statistic[pair])

    def _figure(self, name: str, cell: tuple[int, ...]) -> tuple[float, float]:
        return float(self.stored[name][cell]), float(self.stored[f"{name}_mcse"][cell])

    def _action(self, prior: int, edit: int) -> str:
        return action(self.stored["edit"][edit], self.stored["edit_description"][prior, edit])

    def _first_order(self, pair: tuple[int, int]) -> bool:
        status = self.stored["edit_status"][pair[0], self.verdicts.edit[pair]]
        return bool(status == EditStatus.FIRST_ORDER)

    def _on_probit(self, pair: tuple[int, int]) -> bool:
        chance = self.stored["quantity_kind"][pair[1]] == "probability"
        return chance and "edit_probit_shift" in self.stored

    def _movement(self, pair: tuple[int, int]) -> str:
        cell = self._cell(pair)
        statistic, shift = STATISTICS[cell[3]], float(self.stored["edit_shift"][cell])
        before = float(self.stored[f"posterior_{statistic}"][pair[1]])
        sds, error = np.abs(self._in_units(pair))
        action = self._action(pair[0], cell[2])
        rough = self.verdicts.code[pair] == SENSITIVE and error > ROUGH_SHARE * sds
        roughly, size = ("roughly ", f"{sds:.2f} +/- {error:.2f}") if rough else ("", f"{sds:.2f}")
        if self._on_probit(pair):
            after = float(self.stored["edit_probability"][cell[:3]])
            start, end = _probabilities(before, after)
            change = f"{action} takes the probability from {start} to {roughly}{end}"
            required = self.stored["decision_probability"][pair[1]]
            if (before >= required) != (after >= required):
                change += f", {'under' if after < required else 'over'} {required:g}"
            return f"{change} ({size} on the probit scale)"
        chance = self.stored["quantity_kind"][pair[1]] == "probability"
        name = "probability" if chance else _NAMES.get(statistic, statistic)
        change = f"{action} {'raises' if shift > 0 else 'lowers'} the {name}"
        # An extrapolated value could lie outside the quantity's range, so none is quoted.
        if self._first_order(pair) and sds > FARTHEST_EXTRAPOLATED:
            return f"{change} further than the draws reach ({sds:.0f} sd to first order)"
        if self._first_order(pair):
            return f"{change} by roughly {sds:.2g} sd (to first order)"
        after = before + shift
        crossing = ", across zero" if statistic in _NAMES and before * after < 0 else ""
        start, end = told_apart(before, after)
        return f"{change} from {start} to {roughly}{end} ({size} sd){crossing}"

    def _obstacle(self, pair: tuple[int, int], reason: str) -> str:
        excused = self.stored["judged_without_norm"][pair]
        if reason and not excused:
            return reason
        if not np.isfinite(self.stored["posterior_sd"][pair[1]]):
            return "the quantity is not finite in every draw"
        if (edit := self.verdicts.unsettled[pair]) >= 0:
            why = self.stored["unsettled"][pair[0], edit]
            effect = f"the draws cannot show the effect of {self._action(pair[0], edit)}"
            return f"{effect}: {why}" if why else effect
        if np.isnan(self.verdicts.reach[pair]):
            return "the quantity is constant over the draws"
        if not ((self.stored["reliable"][pair] or excused) and self.stored["draws_reliable"][pair]):
            return "the draws do not support an estimate"
        return f"too close to call: {self._movement(pair)}, {self._margin(pair)}"

    def _margin(self, pair: tuple[int, int]) -> str:
        """How close a call is, and what would settle it."""
        cell = self._cell(pair)
        limit, (size, error) = SENSITIVE_SHIFT[STATISTICS[cell[3]]], self._in_units(pair)
        margin = f"with an error of {error:.2f} against a limit of {limit}"
        required = self.stored["decision_probability"][pair[1]]
        if not np.isnan(required) and abs(size) + SIGNIFICANT_ERRORS * error < limit:
            error = self.stored["edit_probability_mcse"][cell[:3]]
            margin = f"with an error of {error:.1g} against the decision's {required:g}"
        if self.verdicts.tie[pair] and not self._is_format_1:
            return f"{margin}; a tie"
        refit = self._first_order(pair) and self.stored["role"][pair[0]] != "pooled random effect"
        advice = "refit with that prior" if refit else "take more draws"
        return f"{margin}; {self.stored['unsettled'][pair[0], cell[2]] or advice}"


def _probabilities(before: float, after: float) -> list[str]:
    """With three decimals, or as many more as tell them apart."""
    decimals = int(np.clip(np.ceil(-np.log10(max(abs(after - before), 1e-9))), 3, 5))
    return [f"{value:.{decimals}f}" for value in (before, after)]
