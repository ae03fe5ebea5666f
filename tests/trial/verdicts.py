"""Score the default verdicts against the refits with a prior's scale halved and doubled."""

import time

import pandas as pd
import pymc as pm

import pymc_sensitivity as pms
from tests.trial.fits import nominal_trace, refit_seconds, start_clock
from tests.trial.truth import share, true_shifts

#: A pair is clearly sensitive when a true shift, less two MCSEs, is this many times its limit.
CLEARLY = 1.25


def least_reaches(study, references):
    """For each (prior, quantity), the largest true shift over its limit, less two MCSEs."""
    shifts = pd.concat(
        true_shifts(references, study, case).assign(prior=case.variable)
        for case in study.cases()
        # A Uniform's new bound changes its support, which no ordinary edit does.
        if case.change in ("x0.5", "x2") and case.prior.family is not pm.Uniform
    ).query("left_out == ''")
    reach = (shifts["true_shift"].abs() - 2 * shifts["true_mcse"]) / shifts["limit"]
    return shifts.assign(reach=reach).groupby(["prior", "quantity"])["reach"].max()


def diagnoses(study):
    """The diagnosis of each pair that is assessed, and the default call's CPU time."""
    idata, model = nominal_trace(study), study.build()
    start = start_clock()
    pms.compute_sensitivity(idata, model=model, progressbar=False)
    seconds = time.process_time() - start
    diagnosis = pms.summary(idata, var_names=study.var_names, top=None)["diagnosis"]
    return diagnosis[~diagnosis.str.startswith("not assessed")], seconds


def pairs(studies, references):
    """One row for each pair that has a verdict, a reference, or both."""
    diagnoses(studies[0])  # Pays for the imports.
    rows = {}
    for study in studies:
        diagnosis, seconds = diagnoses(study)
        columns = {"diagnosis": diagnosis, "reach": least_reaches(study, references)}
        table = pd.DataFrame(columns).fillna({"diagnosis": "none"})
        rows[study.name] = table.assign(
            verdict=table["diagnosis"].str.partition(":")[0],
            seconds=seconds,
            cost=seconds / refit_seconds(study).first,
            compiled=seconds / refit_seconds(study).compiled,
        )
    return pd.concat(rows, names=["model"])


def scores(table):
    clear = table.loc[table["reach"] >= CLEARLY, "verdict"]
    given = table[table["verdict"] != "none"]
    costs = table.groupby("model", sort=False)[["seconds", "cost", "compiled"]].first()
    lines = {
        "clearly sensitive pairs called sensitive": share(clear == "sensitive"),
        "  called robust": share(clear == "robust"),
        "  called unreliable": share(clear == "unreliable"),
        "  with no row of their own": share(clear == "none"),
        "pairs undecided": share(given["verdict"] == "unreliable"),
        "  too close to call": share(given["diagnosis"].str.contains("too close to call")),
        "    of which ties": share(given["diagnosis"].str.endswith("a tie")),
        "  left open by the budget": share(
            given["diagnosis"].str.match("unreliable.*the budget ran out")
        ),
        "cost beside pm.sample, median model": f"{costs['cost'].median():.0%}",
        "  dearest model": f"{costs['cost'].max():.0%}",
        "  median, with the model already compiled": f"{costs['compiled'].median():.0%}",
    }
    text = "\n".join(f"{label:<46}{value}" for label, value in lines.items())
    return f"{costs.to_string(float_format='%.2f')}\n\n{text}"


def failures(table):
    missed = (table["reach"] >= CLEARLY) & (table["verdict"] != "sensitive")
    return "\n".join(
        f"{', '.join(pair.Index)} (true reach at least {pair.reach:.2f}): {pair.diagnosis}"
        for pair in table[missed | (table["verdict"] == "unreliable")].itertuples()
    )
