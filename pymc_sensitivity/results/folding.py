"""First views leave out single random effects, and say what they left out."""

import numpy as np
import xarray as xr

from pymc_sensitivity.results.names import listed
from pymc_sensitivity.results.verdict import SENSITIVE, UNRELIABLE, Verdicts
from pymc_sensitivity.stats.arrays import Bools


def unfolded(
    group: xr.Dataset, priors: bool = True, quantities: bool = True
) -> tuple[Bools, Bools]:
    """Which priors and quantities stay, when either kind is folded. Neither is left empty."""
    single = (group["role"].values == "random effect") & priors
    effect = (group["quantity_role"].values == "effect") & quantities
    return ~single | single.all(), ~effect | effect.all()


def about_folded(group: xr.Dataset, verdicts: Verdicts, rows: Bools, columns: Bools) -> str:
    """What is folded, and any prior that matters there."""
    variables = [
        *group["prior_variable"].values[~rows],
        *group["quantity_variable"].values[~columns],
    ]
    if not variables:
        return ""
    sentences = [f"The single effects of {listed(dict.fromkeys(variables))} are not shown."]
    codes = verdicts.code[np.ix_(rows, ~columns)]
    worst, priors = codes.min(axis=1, initial=UNRELIABLE + 1), group["prior"].values[rows]
    for code, words in (
        (SENSITIVE, "Some of them are sensitive to"),
        (UNRELIABLE, "Some of them cannot be judged for"),
    ):
        if (worst == code).any():
            sentences.append(f"{words} the prior on {listed(priors[worst == code])}.")
    return " ".join(sentences)
