"""The figures in the notebooks' stored output, against long refits and quadrature.

CI runs these tests again on the output that it has just made.
"""

import html
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

from tests.notebooks import references
from tests.notebooks.references import ALONE, BORROWED, DRUG, MU, bcg_mass, bcg_terms

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
STORED = pd.read_csv(references.PATH, index_col=["notebook", "analysis", "quantity"]).sort_index()
#: The error of an interval's end counts for no more than that of so many draws.
EFFECTIVE_DRAWS = 2000


def outputs(notebook, kind):
    cells = json.loads((NOTEBOOKS / f"{notebook}.ipynb").read_text(encoding="utf-8"))["cells"]
    shown = [output.get("data", {}) for cell in cells for output in cell.get("outputs", ())]
    return ["".join(data[kind]) for data in shown if kind in data]


def supplement_of(notebook):
    [page] = [page for page in outputs(notebook, "text/html") if ">MC error</th>" in page]
    header, *rows = (
        [html.unescape(cell) for cell in re.findall(r"<t[dh]\b[^>]*>(.*?)</t[dh]>", row)]
        for row in re.findall(r"<tr\b.*?</tr>", page, re.S)
    )
    return pd.DataFrame(rows, columns=header)


def quoted(pattern, notebook):
    return re.search(pattern, " ".join(outputs(notebook, "text/markdown"))).groups()


def assert_rounds_to(text, truth, slack):
    rounding = 0.5 * 10.0 ** -len(text.partition(".")[2])
    assert abs(float(text) - truth) <= slack + rounding, (text, truth, slack)


def check_row(row, truth, statistic):
    is_ratio = statistic.endswith("median")
    centre = "median" if is_ratio else "mean"

    def check(text, name, slack):
        value = np.exp(truth[name]) if is_ratio else truth[name]
        assert_rounds_to(text, value, slack * value if is_ratio else slack)

    error = float(row["MC error"]) / (np.exp(truth[centre]) if is_ratio else 1)
    assert error < max(0.05 * truth["sd"], 0.001)
    if row["Estimate"].startswith(">"):
        assert truth["mean"] > float(row["Estimate"][1:])
    else:
        check(row["Estimate"], centre, 4 * np.hypot(error, truth[f"{centre}_mcse"]))
    if statistic.startswith("probability"):
        holds = truth["mean"] >= float(statistic.split()[-1])
        assert row["Decision"] in ("holds" if holds else "fails", "too close to call")
        return
    fewer = truth["sd"] / EFFECTIVE_DRAWS**0.5 / truth["mean_mcse"]
    ends, errors = row["95% interval"].strip("()"), row["MC errors of ends"]
    for name, text, own in zip(
        ("lower", "upper"), ends.split(", "), errors.split(", "), strict=True
    ):
        error = float(own) / (np.exp(truth[name]) if is_ratio else 1)
        refit = truth[f"{name}_mcse"]
        check(text, name, 4 * min(np.hypot(error, refit), fewer * refit))


@pytest.mark.parametrize("notebook", STORED.index.unique("notebook"))
def test_every_row_of_the_supplement(notebook):
    table, truths = supplement_of(notebook), STORED.loc[notebook]
    assert (truths["rhat"] < 1.01).all()
    table["Quantity"] = table["Quantity"].mask(table["Quantity"] == "").ffill()
    seen = set()
    for _, row in table.iterrows():
        quantity, statistic = re.fullmatch(r"(.*) \((.*)\)", row["Quantity"]).groups()
        # A sweep's rows go by their values.
        analysis = re.sub(r"nominal \((.*)\)", r"\1", row["Analysis"])
        check_row(row, truths.loc[analysis, quantity], statistic)
        seen.add((analysis, quantity))
    assert seen == set(truths.index)


def test_the_weight_at_which_the_trial_flips():
    borrowed, alone = (placebo.expect(DRUG.sf) for placebo in (BORROWED, ALONE))
    needed = (0.975 - alone) / (borrowed - alone)
    truth = optimize.brentq(lambda w: references.borrowed_share(w) - needed, 0, 1)
    value, error = quoted(
        r"flips at w = ([\d.]+) ± ([\d.]+), and holds above", "historical-controls"
    )
    assert float(error) <= 0.02
    assert_rounds_to(value, truth, 4 * float(error))


def test_the_trial_has_no_conflict_with_history():
    history, vague = stats.betabinom(6, 11, 32), stats.betabinom(6, 1, 1)
    own, other = (2 * part.pmf(0) + part.pmf(1) for part in (history, vague))
    found = quoted(r"p = ([\d.]+).* p = ([\d.]+).* becomes ([\d.]+)\.", "historical-controls")
    # The p-values approximate the exact mid-p-values of six patients.
    truths = 0.8 * own + 0.2 * other, own, references.borrowed_share(0.8)
    for text, truth, slack in zip(found, truths, (0.08, 0.08, 0.02), strict=True):
        assert_rounds_to(text, truth, slack)


def test_the_meta_analysis_without_each_trial():
    terms = list(bcg_terms())
    everything = (bcg_mass(terms) * MU).sum()
    truths = [(bcg_mass(np.delete(terms, at, 0)) * MU).sum() - everything for at in range(13)]
    text = "\n".join(outputs("meta-analysis", "text/plain"))
    rows = re.findall(r"^log average risk ratio +(\d+) +\S+ +(\S+) +(\S+)", text, re.M)
    assert {*np.argsort(np.abs(truths))[-2:] + 1} < {int(trial) for trial, _, _ in rows}
    for trial, shift, error in rows:
        assert float(error) < 0.01
        assert_rounds_to(shift, truths[int(trial) - 1], 4 * float(error))


def test_the_bounds_of_the_meta_analysis():
    mu, mass = MU[:, 0], bcg_mass(bcg_terms()).sum(axis=1)
    nominal = np.interp(np.log(0.75), mu + 0.005, mass.cumsum())
    # The extremes put the tenth just outside the event, or at the likelihood's peak inside it.
    likelihood = mass / 0.01 / stats.norm.pdf(mu, 0, 2)
    edge, peak = np.interp(np.log(0.75), mu, likelihood), likelihood.max()
    truths = 9 * nominal / (9 + edge), (9 * nominal + peak) / (9 + peak)
    found = quoted(r"ranges from ([\d.]+) to ([\d.]+)\. ", "meta-analysis")
    for text, truth, slack in zip(found, truths, (0.015, 0.002), strict=True):
        assert_rounds_to(text, truth, slack)
