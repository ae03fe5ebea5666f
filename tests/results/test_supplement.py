import csv
import io
import re

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pymc_sensitivity as pms
from pymc_sensitivity.results.numbers import last_place, to_place
from tests.alternatives.test_what_if import hierarchy, located, trace

NAMES = ["a_b", "50%", "1|g", "=1+1", "[σ] <b>$x$"]


def exact(prior_mean, prior_sd):
    """The posterior of `located` under a normal prior."""
    variance = 1 / (1 + prior_sd**-2)
    return stats.norm(variance * (1 + prior_mean / prior_sd**2), variance**0.5)


def decided(required=0.78):
    """P(x > 0) is 0.814 nominally, 0.921 under "keen" and 0.638 under "wary"."""
    idata, model = located()
    rivals = {
        "keen": {"x": pm.Normal.dist(1, 1)},
        "wary": {"x": pm.Normal.dist(-0.5, 1)},
        "unmixed": trace(x=np.linspace(-2, 2, 4000)),
    }
    decisions = {"positive": pms.Decision(model["x"] > 0, required)}
    return pms.what_if(idata, rivals, model=model, var_names="x", decisions=decisions)


def as_format_1(result):
    new = [f"{name}_mcse" for name in ("mean", "sd", "lower", "median", "upper")]
    new += [f"posterior_{name}" for name in (*new, "reason", "holds")]
    old = result.drop_vars([*new, "holds", "quantity_kind", "quantity_role"])
    kept = ("package_version", "posterior_fingerprint", "settings", "priors")
    old.attrs = {name: result.attrs[name] for name in kept} | {"format_version": 1}
    return old.drop_vars("decision_probability")


@pytest.fixture(scope="module")
def result():
    return decided()


@pytest.fixture(scope="module")
def awkward():
    idata, model = located()
    rivals = {name: {"x": pm.Normal.dist(0, 1.5)} for name in NAMES}
    return pms.supplement(pms.what_if(idata, rivals, model=model)).table


def test_the_table_agrees_with_the_closed_form(result):
    table = pms.supplement(result).table
    assert table["Analysis"].tolist() == ["nominal", "keen", "wary", "unmixed"] * 2
    assert table["Prior"].tolist()[:2] == ["x ~ Normal(0, 2)", "x ~ Normal(1, 1)"]
    for at, truth in enumerate([exact(0, 2), exact(1, 1), exact(-0.5, 1)]):
        ends = [float(end) for end in table["95% interval"][at].strip("()").split(",")]
        np.testing.assert_allclose(ends, truth.interval(0.95), atol=0.08)
        assert float(table["Estimate"][at]) == pytest.approx(truth.mean(), abs=0.04)
        event = table.iloc[4 + at]
        assert abs(float(event["Estimate"]) - truth.sf(0)) < 4 * float(event["MC error"])
        assert event["95% interval"] == ""
    assert table["Decision"].tolist()[4:] == ["holds", "holds", "fails", ""]
    assert table.iloc[3]["Estimate"] == "withheld"
    assert table.iloc[3]["Why withheld"] == result["reason"].sel(alternative="unmixed")[0]


def test_the_nominal_row_has_what_each_kind_of_alternative_replaces():
    idata, model = located()
    result = pms.what_if(idata, [{"x.sigma": 1.5}, {"x": "scale doubled"}], model=model)
    assert pms.supplement(result).table["Analysis"].tolist() == [
        "nominal (x.sigma = 2, x ~ Normal(0, 2))",
        "x.sigma = 1.5",
        "x ~ Normal(0, 4)",
    ]


def test_the_ends_have_the_errors_of_a_quantile(result):
    """Of independent draws, that is sqrt(p (1 - p) / n) over the density there."""
    truth = exact(0, 2)
    error = np.sqrt(0.025 * 0.975 / 8000) / truth.pdf(truth.ppf(0.025))
    errors = pms.supplement(result).table["MC errors of ends"]
    assert list(map(float, errors[0].split(", "))) == pytest.approx([error] * 2, rel=0.5)
    assert errors[3] == errors[4] == ""


def test_only_a_quantity_with_noise_of_its_own_has_a_prediction_interval():
    idata, model = located()
    quantities = {"twice": 2 * model["x"], "next": pm.Normal.dist(model["x"], 1)}
    result = pms.what_if(idata, {"x.sigma": 1.8}, model=model, quantities=quantities)
    table, paragraph = pms.supplement(result)
    assert table["Quantity"].unique().tolist() == ["twice (mean)", "next (predictive mean)"]
    said = re.findall(r"The (\w+) mean of (\w+) is \S+ \(95% (\w+) interval", paragraph)
    assert said == [("posterior", "twice", "credible"), ("predictive", "next", "prediction")]


def test_a_sampled_effect_with_no_data_below_it_is_a_prediction():
    idata, model = located()
    with model:
        pm.Deterministic("total", pm.Normal("new", model["x"], 1) + pm.Normal("bias"))
    x = idata["posterior"]["x"].values.ravel()
    noise, bias = np.random.default_rng(1).normal(size=(2, x.size))
    idata = trace(x=x, new=x + noise, bias=bias)
    result = pms.what_if(idata, {"x.sigma": 1.8}, model=model, var_names=["bias", "total"])
    titles = pms.supplement(result).table["Quantity"].unique().tolist()
    assert titles == ["bias (mean)", "total (predictive mean)"]


def test_the_nominal_errors_are_those_of_independent_draws(result):
    errors = result["posterior_sd"] / 8000**0.5
    np.testing.assert_allclose(result["posterior_mean_mcse"], errors, rtol=0.35)
    assert result["posterior_holds"].all()


def test_a_ratio_is_the_exponential_of_the_median(result):
    row = pms.supplement(result, ratios="x").table.iloc[0]
    assert row["Quantity"] == "exp(x) (median)"
    assert float(row["Estimate"]) == pytest.approx(np.exp(0.8), abs=0.1)
    with pytest.raises(pms.SensitivityError, match="is a probability"):
        pms.supplement(result, ratios="positive")
    with pytest.raises(pms.SensitivityError, match="ratios"):
        pms.supplement(result, ratios="y")


def test_a_ratio_drops_the_log_from_its_name():
    idata, model = located()
    named = dict.fromkeys(["log odds ratio", "log_hr", "logit"], model["x"])
    result = pms.what_if(idata, {"x": pm.Normal.dist()}, model=model, quantities=named)
    titles = pms.supplement(result, ratios=list(named)).table["Quantity"].unique().tolist()
    assert titles == ["odds ratio (median)", "HR (median)", "exp(logit) (median)"]


def test_the_paragraph_names_the_widest_interval_and_one_that_changes_sides():
    idata, model = located()
    rivals = {"low": (-0.5, 1), "wide": (0, 4), "high": (2, 0.7)}
    rivals = {name: {"x": pm.Normal.dist(*prior)} for name, prior in rivals.items()}
    result = pms.what_if(idata, rivals, model=model, var_names="x")
    for ratios, null in [(None, 0), ("x", 1)]:
        table, paragraph = pms.supplement(result, ratios=ratios)
        wide, high = table["95% interval"][2:]
        assert f"The widest interval is {wide}, under “wide”." in paragraph
        assert f"The interval excludes {null} under “high” {high}, unlike" in paragraph
    plain = pms.supplement(result.sel(alternative=["low", "wide"])).paragraph
    assert "widest" not in plain and "unlike" not in plain
    noisy = result.assign(upper_mcse=result["upper_mcse"] + 0.5)
    assert "widest" not in pms.supplement(noisy).paragraph


def test_no_probability_is_written_as_certain():
    idata, model = located()
    events = {"always": model["x"] > -20, "never": model["x"] > 20}
    result = pms.what_if(idata, {"x": pm.Normal.dist(0, 1.8)}, model=model, quantities=events)
    table, paragraph = pms.supplement(result)
    assert table["Estimate"].tolist() == ["> 0.999"] * 2 + ["< 0.001"] * 2
    assert "always is > 0.999 in" in paragraph


def test_the_median_stands_in_for_a_mean_that_does_not_exist():
    idata, model = located()
    inverse = {"inverse": 1 / model["x"]}
    result = pms.what_if(idata, {"x": pm.Normal.dist(0, 1.5)}, model=model, quantities=inverse)
    table, paragraph = pms.supplement(result)
    assert set(table["Quantity"]) == {"inverse (median)"}
    assert "posterior median of inverse" in paragraph
    # Wide errors of the interval's ends must not round the median away.
    median = 1 / exact(0, 2).ppf(0.5 + exact(0, 2).cdf(0))
    assert float(table["Estimate"][0]) == pytest.approx(median, abs=0.04)
    assert pms.summary(result)["median"].notna().all()


def test_the_paragraph_says_only_what_was_shown(result):
    paragraph = pms.supplement(result).paragraph
    for said in ("holds under “keen”", "overturned under “wary”", "not be judged under “unmixed”"):
        assert said in paragraph
    assert pms.__version__ in paragraph and "No reliable result" in paragraph
    assert "every" not in pms.supplement(result.sel(alternative=["keen", "unmixed"])).paragraph
    easy = result.assign_coords(decision_probability=result["decision_probability"] / 2)
    assert "every alternative" not in pms.supplement(easy).paragraph
    assert "every alternative" in pms.supplement(easy.isel(alternative=[0, 1])).paragraph


@pytest.mark.parametrize(
    ("errors", "said"), [(-2.1, "holds"), (-1.9, "too close"), (1.9, "too close"), (2.1, "fails")]
)
def test_a_decision_within_two_errors_is_too_close_to_call(result, errors, said):
    row = result.sel(alternative="wary", quantity="positive")
    required = float(row["mean"] + errors * row["mean_mcse"])
    close = result.assign_coords(decision_probability=("quantity", [np.nan, required]))
    table, paragraph = pms.supplement(close)
    assert table["Decision"][6].startswith(said)
    assert pms.summary(close).loc[("wary", "positive"), "decision"].startswith(said)
    assert ("too close to call under “wary”" in paragraph) == (said == "too close")


def test_unmixed_nominal_draws_are_withheld_too():
    unmixed, model = trace(x=np.sort(located()[0]["posterior"]["x"].values.ravel())), located()[1]
    table, paragraph = pms.supplement(pms.what_if(unmixed, {"x": pm.Normal.dist()}, model=model))
    assert set(table["Estimate"]) == {"withheld"}
    assert "No result is given for x" in paragraph


def test_summary_keeps_the_main_results_and_gives_a_probability_no_interval():
    idata, model = hierarchy(centred=False)
    result = pms.what_if(
        idata,
        {"mu": pm.Normal.dist(0, 1.5)},
        model=model,
        var_names="~theta",
        quantities={"gap": model["z"][0] - model["z"][1]},
        decisions={"sure": pms.Decision(model["mu"] > -20)},
    )
    table = pms.summary(result, top=1).droplevel("alternative")
    assert table.index.tolist() == ["gap", "sure"]
    assert table.loc["sure", ["lower", "upper"]].isna().all()
    assert table.loc["sure", "mean_mcse"] > 0
    assert len(pms.supplement(result).table) == 2 * result.sizes["quantity"]


def test_latex_is_escaped(awkward):
    latex = awkward.to_latex()
    for text in (r"a\_b", r"50\%", "1$|$g", "=1+1", r"{[}$\sigma${]} $<$b$>$\$x\$", r"95\% int"):
        assert text in latex
    assert latex.isascii() and latex.count("x (mean)") == 1


def test_markdown_keeps_its_cells_and_its_zeros(awkward):
    pytest.importorskip("tabulate")
    lines = awkward.assign(Estimate="0.500").to_markdown().splitlines()
    rows = [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines[3:]]
    assert [re.sub(r"\\(.)", r"\1", row[1]) for row in rows] == NAMES
    assert {row[3] for row in rows} == {"0.500"}


def test_csv_keeps_numbers_and_defuses_formulas(awkward):
    rows = list(csv.DictReader(io.StringIO(awkward.assign(Estimate="-0.50").to_csv())))
    assert [row["Analysis"] for row in rows[1:]] == [*NAMES[:3], "'=1+1", NAMES[4]]
    assert {row["Estimate"] for row in rows} == {"-0.50"}
    assert "&lt;b&gt;" in awkward._repr_html_()
    assert r"a\_b" in awkward.set_index("Analysis").to_latex()


def test_selected_saved_and_older_results(result, tmp_path):
    one = result.sel(alternative="wary", quantity="positive")
    assert pms.supplement(one).table["Decision"].tolist() == ["holds", "fails"]
    result.to_netcdf(tmp_path / "result.nc", engine="h5netcdf")
    saved = xr.load_dataset(tmp_path / "result.nc", engine="h5netcdf")
    assert repr(pms.supplement(saved)) == repr(pms.supplement(result))
    old = as_format_1(result)
    table = pms.supplement(old).table
    assert table["Quantity"][4] == "positive (probability)"
    assert table["95% interval"][4] == "" and "MC error" not in table
    assert pms.summary(old).loc[("keen", "positive"), ["lower", "upper"]].isna().all()


@pytest.mark.parametrize(
    ("value", "mcse", "text"),
    [
        (0.4381, 0.0096, "0.44"),
        (-0.001, 0.02, "0.00"),
        (1234, 40, "1230"),
        (2.54e-9, 1e-10, "2.5e-09"),
    ],
)
def test_rounding_stops_where_the_error_starts(value, mcse, text):
    assert to_place(value, last_place(mcse)) == text
