"""True shifts from the stored references, and the rules that judge by them."""

import numpy as np
import pandas as pd

from tests.trial.references import NOMINAL

#: The shift of each statistic, in nominal sds, from which a change matters.
LIMITS = {"mean": 0.3, "sd": 0.3, "lower": 0.5, "upper": 0.5}
#: An answer is right within this many nominal sds, or this share of the true shift.
TOLERANCE_SDS, TOLERANCE_SHARE = 0.3, 0.2
#: A refit is unsound from this share of divergent draws, or this R-hat.
DIVERGENT_SHARE, RHAT = 0.005, 1.02
#: An sd whose MCSE is this share of itself, after so long a refit, is infinite in effect.
SD_ERROR_SHARE = 0.1


def is_sound(refit):
    divergent = refit["divergences"] / refit["draws"]
    return bool(((divergent < DIVERGENT_SHARE) & (refit["rhat"] < RHAT)).all())


def has_variance(refit):
    return refit["sd_mcse"] < SD_ERROR_SHARE * refit["sd"]


def true_shifts(references, study, case):
    """One row for each quantity and statistic. `left_out` says why a row is not scored."""
    refits = references.loc[study.name]
    nominal, changed = refits.loc[NOMINAL], refits.loc[case.name]
    rows = []
    for statistic, limit in LIMITS.items():
        left_out = pd.Series("", nominal.index)
        if not is_sound(changed):
            left_out[:] = "unsound refit"
        elif statistic in ("mean", "sd"):
            left_out[~has_variance(changed)] = "no finite variance"
        mcse = f"{statistic}_mcse"
        columns = {
            "model": study.name,
            "case": case.name,
            "statistic": statistic,
            "limit": limit,
            "left_out": left_out,
            "nominal_sd": nominal["sd"],
            "true_value": changed[statistic],
            "true_shift": (changed[statistic] - nominal[statistic]) / nominal["sd"],
            "true_mcse": np.hypot(changed[mcse], nominal[mcse]) / nominal["sd"],
        }
        rows.append(pd.DataFrame(columns).reset_index())
    return pd.concat(rows, ignore_index=True)


def share(flags):
    return f"{flags.sum()} of {len(flags)} ({flags.mean():.1%})" if len(flags) else "none to score"
