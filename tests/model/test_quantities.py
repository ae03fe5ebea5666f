import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

from pymc_sensitivity import SensitivityError
from pymc_sensitivity.model.fit import bind
from pymc_sensitivity.model.quantities import select_elements, select_quantities
from tests.traces import posterior_of, trace, trace_of

RNG = np.random.default_rng(0)
N = 40
COORDS = {"arm": ["x", "y", "z"], "day": pd.date_range("2024-01-30", periods=4), "dose": [10, 20]}

with pm.Model(coords=COORDS) as MODEL:
    MU = pm.Normal("mu", dims="arm")
    SD = pm.HalfNormal("sd")
    pm.Normal("grid", dims=("day", "dose"))
    pm.Poisson("count", 3)
    pm.Deterministic("scaled", MU * SD, dims="arm")
    pm.Deterministic("absent", MU.sum())
    OBSERVED = pm.Normal("y", MU[0], SD, observed=1.0)

DRAWS = {
    "mu": RNG.normal(size=(N, 3)),
    "sd": RNG.gamma(2, size=N),
    "grid": RNG.normal(size=(N, 4, 2)),
    "count": RNG.poisson(3, N),
    "added": RNG.normal(size=N),
}
DRAWS |= {"scaled": DRAWS["mu"] * DRAWS["sd"][:, None], "sd_log__": np.log(DRAWS["sd"])}
POSTERIOR = posterior_of(MODEL, DRAWS).isel(arm=[2, 0, 1])
FIT = bind(trace(posterior=POSTERIOR), MODEL)


def labels(**selection):
    return [element.label for element in select_quantities(FIT, **selection).elements]


def variables(**selection):
    return list(dict.fromkeys(label.split("[")[0] for label in labels(**selection)))


def test_names_are_chosen_as_in_arviz():
    assert variables() == ["mu", "sd", "grid", "count", "scaled", "added"]
    assert variables(var_names=["~grid", "~mu"]) == ["sd", "count", "scaled", "added"]
    assert variables(var_names=["sd_log__", "absent", "mu"]) == ["sd_log__", "absent", "mu"]
    assert variables(var_names="^s[cd]a?l?e?d?$", filter_vars="regex") == ["sd", "scaled"]
    assert variables(var_names="ed", filter_vars="like") == ["scaled", "added"]


@pytest.mark.parametrize(
    "coords",
    [
        {"dose": 20},
        {"dose": [20, 10], "day": "2024-01-31"},
        {"day": slice("2024-01-31", "2024-02-01")},
        {"day": "2024-02"},
        {"day": [np.datetime64("2024-02-02"), np.datetime64("2024-01-30")]},
        {"day": [pd.Timestamp("2024-02-02"), pd.Timestamp("2024-01-30")]},
        {"day": POSTERIOR["day"][1:3], "dose": slice(15, None)},
        {"day": np.array([True, False, False, True])},
    ],
)
def test_coords_pick_what_xarray_picks(coords):
    expected = POSTERIOR["grid"].sel(coords).values.reshape(N, -1)
    chosen = select_quantities(FIT, var_names=["grid", "sd"], coords=coords)
    np.testing.assert_array_equal(chosen.values[:, :-1], expected)
    np.testing.assert_array_equal(
        FIT.values("grid", select_elements(FIT, "grid", coords)), expected
    )
    for element, column in zip(chosen.elements[:-1], expected.T, strict=True):
        index = {"day": element.index["day"], "dose": int(element.index["dose"])}
        np.testing.assert_array_equal(POSTERIOR["grid"].sel(index).values.ravel(), column)


def test_expressions_and_functions_and_their_values_at_moved_draws():
    own = {
        "helps": MU > 0,
        "gap": MU[0] - MU[1],
        "first": lambda posterior: posterior["scaled"].sel(arm="x"),
        "array": lambda posterior: posterior["scaled"].values[..., 0],
        "centred": lambda posterior: posterior["sd"] - posterior["sd"].mean(),
    }
    assert variables(quantities=own) == list(own)
    chosen = select_quantities(
        FIT, var_names=["count", "added"], quantities=own, coords={"arm": "y"}
    )
    assert [e.label for e in chosen.elements][2:4] == ["helps[y]", "gap"]
    assert chosen.kinds[:4] == ["discrete", "continuous", "probability", "continuous"]

    def expected(mu, sd, count, added, centred):
        columns = [count, added, mu[:, 1] > 0, mu[:, 0] - mu[:, 1], mu[:, 0] * sd, mu[:, 2] * sd]
        return np.stack([*columns, centred], axis=1)

    mu, sd, count = DRAWS["mu"], DRAWS["sd"], DRAWS["count"]
    np.testing.assert_allclose(
        chosen.values, expected(mu, sd, count, DRAWS["added"], sd - sd.mean())
    )
    rows, unknown = np.array([3, 9]), np.full(2, np.nan)
    moved = chosen.at(FIT.with_values({"mu": -mu[rows]}, rows))
    np.testing.assert_allclose(moved, expected(-mu[rows], sd[rows], count[rows], unknown, unknown))


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"var_names": "scalde"}, "Did you mean 'scaled'"),
        ({"var_names": "q", "filter_vars": "like"}, "selects none"),
        ({"var_names": []}, "selects none"),
        ({"coords": {"arms": "x"}}, "Did you mean 'arm'"),
        ({"coords": {"arm": "w"}}, "'w' is not among"),
        ({"coords": {"arm": []}}, "selects nothing"),
        ({"coords": {"dose": slice(30, 40)}}, "selects nothing"),
        ({"coords": {"chain": 0}}, "Select from the trace first"),
        ({"quantities": {"sd": 2 * SD}}, "already the name"),
        ({"quantities": {"mu[x]": SD}, "var_names": "mu"}, "Two quantities are called"),
        ({"quantities": {"g": OBSERVED - SD}}, "observed variable 'y'"),
        (
            {"quantities": {"g": SD + pm.Normal.dist(pt.scalar("loose"))}},
            "not a variable of this model",
        ),
        ({"quantities": {"g": SD + pt.scalar("loose")}}, "not a variable of this model"),
        ({"quantities": {"g": MU[0] == MU[1]}}, r"pytensor\.tensor\.eq"),
        ({"quantities": {"g": lambda posterior: posterior["sd"].mean()}}, "each chain and draw"),
        ({"quantities": {"g": lambda posterior: posterior["nu"]}}, "which holds"),
        ({"quantities": [SD]}, "maps names"),
    ],
)
def test_bad_selections_name_their_cause(selection, message):
    with pytest.raises(SensitivityError, match=message):
        select_quantities(FIT, **selection)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_defaults_leave_out_what_is_large_or_not_a_result():
    with pm.Model() as model:
        sd = pm.HalfNormal("sd")
        parts = [
            pm.Normal("slopes", shape=60).sum(),
            pm.Normal("many", shape=201).sum(),
            pm.Normal("centred", 0, sd, shape=51).sum(),
            pm.Deterministic("effect", sd * pm.Normal("noise", shape=51)).sum(),
            pm.Normal("few", 0, sd, shape=5).sum(),
        ]
        pm.Normal("y", sum(parts), observed=np.array([0, np.nan]))
    sizes = {"slopes": 60, "many": 201, "centred": 51, "noise": 51, "effect": 51, "few": 5}
    sizes |= {"y_unobserved": 1, "y": 2}
    draws = {name: RNG.normal(size=(N, size)) for name, size in sizes.items()}
    fit = bind(trace_of(model, sd=DRAWS["sd"], **draws), model)

    def kept(**selection):
        chosen = select_quantities(fit, **selection)
        return {element.variable for element in chosen.elements}, chosen.left_out

    names, left_out = kept()
    assert names == {"sd", "slopes", "few"}
    assert left_out.keys() == sizes.keys() - names
    assert (left_out["many"], left_out["y"]) == ("201 elements", "imputed data")
    assert kept(n_priors=2000)[0] == {"sd", "few"}
    assert kept(n_priors=10**6)[0] == {"sd"}
    assert kept(var_names="many", n_priors=2000) == ({"many"}, {})


def test_defaults_leave_out_the_diagonal_of_a_correlation_matrix():
    with pm.Model() as model:
        pm.Deterministic("corr", pt.eye(2) + (1 - pt.eye(2)) * pm.Uniform("r", -1, 1))
    r = RNG.uniform(-1, 1, N)
    fit = bind(trace_of(model, r=r, corr=np.eye(2) + (1 - np.eye(2)) * r[:, None, None]), model)
    chosen = select_quantities(fit)
    assert [element.label for element in chosen.elements] == ["r", "corr[0, 1]", "corr[1, 0]"]
    assert chosen.left_out == {"corr": "2 elements that are always 0 or 1"}
    assert len(select_quantities(fit, var_names="corr").elements) == 4


def test_defaults_never_give_nothing():
    with pm.Model() as model:
        pm.Normal("x", shape=300)
    chosen = select_quantities(bind(trace_of(model, x=RNG.normal(size=(N, 300))), model))
    assert len(chosen.elements) == 50
    assert chosen.left_out == {"x": "all but the first 50 of 300 elements"}


def test_quantities_are_named_by_variable_or_label():
    chosen = select_quantities(FIT, var_names=["mu", "sd"])
    assert list(chosen.named(["sd", "mu[y]"])) == [False, True, False, True]
    with pytest.raises(SensitivityError, match="threshold: 'nu' is not among"):
        chosen.named(["nu"])
