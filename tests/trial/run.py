"""Ask `what_if` for every change, and score its answers. Shifts are in nominal sds."""

import time

import numpy as np
import pandas as pd

import pymc_sensitivity as pms
from tests.trial.fits import nominal_trace, refit_seconds, start_clock
from tests.trial.truth import TOLERANCE_SDS, TOLERANCE_SHARE, share, true_shifts

CASE = ["model", "case"]
SHIFTS = {"mean": "shift", "sd": "sd_shift", "lower": "lower_shift", "upper": "upper_shift"}


def ask(study, case, idata):
    """What `what_if` gives, or the error that it raises, and its CPU time."""
    # A new model each time, so that no call gains from what an earlier one left on it.
    model, alternative = study.build(), case.alternative()
    start = start_clock()
    try:
        result = pms.what_if(idata, alternative, model=model, var_names=study.var_names)
    except pms.SensitivityError as error:
        result = error
    return result, time.process_time() - start


def beside_truth(result, truth):
    if isinstance(result, pms.SensitivityError):
        missing = dict.fromkeys(["value_error", "shift", "mcse"], np.nan)
        return truth.assign(**missing, reliable=False, reason=str(result), method="raised")
    answer, rows = result.isel(alternative=0), []
    for true in truth.itertuples():
        own, shift = answer.sel(quantity=true.quantity), SHIFTS[true.statistic]
        rows.append(
            {
                "value_error": (own[true.statistic].item() - true.true_value) / true.nominal_sd,
                "shift": own[shift].item() / true.nominal_sd,
                "mcse": own[f"{shift}_mcse"].item() / true.nominal_sd,
                **{name: own[name].item() for name in ("reliable", "reason", "method")},
            }
        )
    return truth.join(pd.DataFrame(rows))


def answers(studies, references):
    """One row for each model, case, quantity and statistic."""
    first = studies[0]
    ask(first, next(first.cases()), nominal_trace(first))  # Pays for the imports.
    rows = []
    for study in studies:
        idata, refit = nominal_trace(study), refit_seconds(study)
        for case in study.cases():
            result, seconds = ask(study, case, idata)
            numbers = beside_truth(result, true_shifts(references, study, case))
            times = {"seconds": seconds, "refit_seconds": refit.first, "compiled": refit.compiled}
            rows.append(numbers.assign(widened=case.widened, **times))
    return pd.concat(rows, ignore_index=True)


def judged(numbers):
    """The numbers that can be scored, each with its marks. A NaN is never right or covered."""
    numbers = numbers[numbers["left_out"] == ""]
    size, error = numbers["true_shift"].abs(), (numbers["shift"] - numbers["true_shift"]).abs()
    tolerance = np.maximum(TOLERANCE_SDS, TOLERANCE_SHARE * size)
    mcse = np.hypot(numbers["mcse"], numbers["true_mcse"])
    wrong = numbers["reliable"] & ~(error <= tolerance)
    return numbers.assign(
        matters=(size >= numbers["limit"]).groupby([numbers[key] for key in CASE]).transform("any"),
        miss=(error / tolerance).fillna(np.inf),
        wrong=wrong,
        far_wrong=wrong & ~(error <= 3 * mcse),
        value_right=numbers["reliable"] & (numbers["value_error"].abs() <= tolerance),
        covered=error <= 2 * mcse,
    )


def by_case(numbers):
    """A case is wrong if any reliable number is, and otherwise refused if any is unreliable."""
    cases = numbers.groupby(CASE, sort=False).agg(
        {
            **dict.fromkeys(["matters", "wrong", "far_wrong"], "any"),
            **dict.fromkeys(["reliable", "value_right"], "all"),
            **dict.fromkeys(["method", "seconds", "refit_seconds", "compiled"], "first"),
        }
    )
    return cases.assign(
        right=cases["reliable"] & ~cases["wrong"], refused=~cases["reliable"] & ~cases["wrong"]
    )


def by_model(cases):
    models, mattering = cases.groupby("model", sort=False), cases[cases["matters"]]
    counts = mattering.groupby("model")[["matters", "right", "refused", "wrong"]].sum()
    refit, seconds = models["refit_seconds"].first(), models["seconds"]
    return counts.reindex(refit.index, fill_value=0).assign(
        **{
            "refit s": refit,
            "mean s": seconds.mean(),
            "longest s": seconds.max(),
            "times as fast": refit / seconds.mean(),
            "where it matters": refit / mattering.groupby("model")["seconds"].mean(),
            "at worst": refit / seconds.max(),
            "if compiled": models["compiled"].first() / seconds.mean(),
        }
    )


def scores(every_number):
    numbers = judged(every_number)
    cases = by_case(numbers)
    mattering, models = cases[cases["matters"]], by_model(cases)
    left_out = every_number.groupby(CASE)["left_out"]
    lines = {
        "changes left out, their refit unsound": share(left_out.first() == "unsound refit"),
        "means and sds left out": (every_number["left_out"] == "no finite variance").sum(),
        "changes that matter": share(cases["matters"]),
        "  right": share(mattering["right"]),
        "  refused": share(mattering["refused"]),
        "  marked reliable and wrong": share(mattering["wrong"]),
        "    by over three MCSEs": share(mattering["far_wrong"]),
        "  right by its values, not its shifts": share(mattering["value_right"]),
        "other changes refused": share(cases.loc[~cases["matters"], "refused"]),
        "other changes marked reliable and wrong": share(cases.loc[~cases["matters"], "wrong"]),
    }
    reliable = numbers[numbers["reliable"]]
    for label, widened in (("widened priors", True), ("the rest", False)):
        group = reliable[reliable["widened"] == widened]
        lines[f"numbers within two MCSEs, {label}"] = share(group["covered"])
        lines[f"  where the change matters, {label}"] = share(group["covered"][group["matters"]])
    lines["methods"] = ", ".join(
        f"{n} {name}" for name, n in cases["method"].value_counts().items()
    )
    for label, speed in {
        "times as fast as a refit, median model": models["times as fast"].median(),
        "  on the changes that matter": models["where it matters"].median(),
        "  with the refit already compiled": models["if compiled"].median(),
        "  slowest model": models["times as fast"].min(),
        "  slowest change": models["at worst"].min(),
    }.items():
        lines[label] = f"{speed:.1f}"
    text = "\n".join(f"{label:<46}{value}" for label, value in lines.items())
    return f"{models.to_string(float_format='%.2f')}\n\n{text}"


def failures(every_number):
    """A line for each case that is wrong or refused, with its worst number."""
    lines = []
    for (model, case), numbers in judged(every_number).groupby(CASE, sort=False):
        wrong, refused = numbers[numbers["wrong"]], numbers[~numbers["reliable"]]
        label, faults = ("wrong", wrong) if len(wrong) else ("refused", refused)
        if faults.empty:
            continue
        worst = faults.loc[faults["miss"].idxmax()]
        lines.append(
            f"{label:<8}{model}, {case}{'' if worst['matters'] else ' (does not matter)'}: "
            f"{worst['statistic']} of {worst['quantity']} {worst['method']} "
            f"{worst['shift']:+.2f} ± {worst['mcse']:.2f}, "
            f"truly {worst['true_shift']:+.2f} ± {worst['true_mcse']:.2f}. {worst['reason']}"
        )
    return "\n".join(lines)
