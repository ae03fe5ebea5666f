import numpy as np
import pymc as pm
import pytest

import pymc_sensitivity as pms
from tests.oracles import normal_chain
from tests.traces import posterior_of, trace, trace_of

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SDS, NARROWED, Y = [1, 1, 1, 2, 1, 1], [1, 1, 1, 1, 1, 1], 3.0
NARROWER = {"theta3": lambda theta4: pm.Normal.dist(theta4, 1)}


def chain_fit(sds, seed=0, n=8000, y=Y):
    model = pms.examples.normal_chain(sds, y)
    return model, trace_of(model, **normal_chain.draws(sds, y, n, seed))


@pytest.fixture(scope="module")
def chain():
    return chain_fit(SDS)


@pytest.mark.parametrize("route", ["reweighting", "second trace"])
def test_result_1_the_distance_falls_away_from_the_perturbed_level(chain, route):
    model, idata = chain
    alternative = NARROWER if route == "reweighting" else chain_fit(NARROWED, seed=1)[1]
    table = pms.compare_levels(idata, alternative, model=model)
    exact = normal_chain.total_variations(SDS, NARROWED, Y)
    found, error = table["total_variation"].to_numpy(), table["total_variation_mcse"].to_numpy()

    assert table["level"].tolist() == [1, 2, 3, 4, 5]
    assert table["reliable"].all()
    assert (np.abs(found - exact) < 3 * error).all()
    assert error.max() < 0.01
    for distance in (exact, found):
        assert distance[0] <= distance[1] <= distance[2]
        assert distance[3] >= distance[4]


def test_several_alternatives_give_the_rows_of_each(chain):
    model, idata = chain
    rivals = {"prior": NARROWER, "trace": chain_fit(NARROWED, seed=1)[1]}
    table = pms.compare_levels(idata, rivals, model=model)
    for name, rival in rivals.items():
        assert table.loc[name].equals(pms.compare_levels(idata, rival, model=model))


def test_several_alternatives_are_summarised_and_drawn(chain):
    model, idata = chain
    table = pms.compare_levels(idata, {"b": NARROWER, "a": idata}, model=model)
    shown = pms.summary(table, var_names="theta3")["total_variation"]
    assert dict(shown) == {key: table.loc[key, "total_variation"] for key in shown.index}
    assert shown.index.tolist() == [("b", "theta3"), ("a", "theta3")]
    axes = pms.plot_levels(table, var_names="theta3").viz["figure"].item().axes[0]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["theta3: b", "theta3: a"]


def test_the_joint_distance_bounds_every_marginal(chain):
    model, idata = chain
    table = pms.compare_levels(idata, NARROWER, model=model)
    assert table.index[table["perturbed"]].tolist() == ["theta3"]
    assert table["total_variation"].max() < table.attrs["joint_total_variation"] < 1


def test_the_chain_s_norms_are_exact_and_ordered_as_the_stage_variances():
    sds = np.array([1.5, 2.0, 0.6, 1.2, 0.8, 2.5, 1.5])
    model, idata = chain_fit(sds, n=20_000, y=2.0)
    group = pms.compute_sensitivity(idata, model=model, extend_inferencedata=False)
    names = [f"theta{stage}" for stage in range(1, 7)]
    found = group.sel(prior=names, quantity=names)
    exact = normal_chain.norms(sds, 2.0)

    assert (np.abs(found["norm"] - exact) < 4 * found["norm_mcse"] + 0.02 * exact).all()
    for norms in (exact[:, 3], found["norm"].values[:, 3]):
        for side in (slice(0, 3), slice(3, 6)):
            assert np.argsort(norms[side]).tolist() == np.argsort(sds[1:][side]).tolist()


@pytest.mark.parametrize("centred", [True, False])
def test_levels_of_a_varying_intercept_model(centred):
    with pm.Model(coords={"group": range(60)}) as model:
        mu, tau, slope = pm.Normal("mu"), pm.HalfNormal("tau"), pm.Normal("slope")
        if centred:
            effect = pm.Normal("effect", mu, tau, dims="group")
        else:
            effect = pm.Deterministic(
                "effect", mu + tau * pm.Normal("z", dims="group"), dims="group"
            )
        pm.Deterministic("variance", tau**2)
        pm.Normal("new_effect", mu, tau)
        pm.Normal("y", effect + slope, observed=np.zeros(60))
        prior = pm.draw([*model.free_RVs, *model.deterministics], 400, 1, mode="FAST_COMPILE")
    names = [v.name for v in (*model.free_RVs, *model.deterministics)]
    idata = trace_of(model, **dict(zip(names, prior, strict=True)))

    table = pms.compare_levels(idata, {"mu": pm.Normal.dist(0, 0.8)}, model=model)
    expected = {"new_effect": 0, "effect": 1, "slope": 1, "mu": 2, "tau": 2, "variance": 2}
    assert dict(table.groupby("variable")["level"].first()) == expected | (
        {} if centred else {"z": 1}
    )
    assert (table["variable"] == "effect").sum() == 60


def test_a_wider_stage_is_answered_by_moved_draws(chain):
    model, idata = chain
    wider = [1, 1, 1, 8, 1, 1]
    table = pms.compare_levels(
        idata, {"theta3": lambda theta4: pm.Normal.dist(theta4, 8)}, model=model
    )
    exact = normal_chain.total_variations(SDS, wider, Y)
    assert (table.attrs["method"], table["reliable"].all()) == ("moved", True)
    assert (abs(table["total_variation"] - exact) < 3 * table["total_variation_mcse"]).all()
    assert table["total_variation_mcse"].max() < 0.02
    assert exact.max() < table.attrs["joint_total_variation"] < 1


def test_a_second_trace_is_matched_by_label_and_checked():
    with pm.Model(coords={"a": ["x", "y"], "b": [1, 2, 3]}) as model:
        (
            pm.Normal("only_here"),
            pm.Normal("stuck"),
            pm.Normal("w", 3 * np.arange(3), dims=("a", "b")),
        )
    rng = np.random.default_rng(0)
    draws = {"stuck": rng.normal(size=2000), "w": rng.normal(size=(2000, 2, 3)) + 3 * np.arange(3)}
    other = posterior_of(model, draws | {"stuck": np.sort(draws["stuck"])})
    other = other.isel(b=[2, 0, 1]).transpose("b", "draw", "a", "chain")
    idata = trace_of(model, only_here=rng.normal(size=2000), **draws)

    table = pms.compare_levels(idata, trace(posterior=other), model=model)
    assert (table.loc[table["variable"] == "w", "total_variation"] == 0).all()
    assert np.isnan(table.loc["only_here", "total_variation"])
    assert table.loc["only_here", "reason"] == "not in the other trace"
    assert "R-hat" in table.loc["stuck", "reason"]


def test_bad_input(chain):
    model, idata = chain
    unrelated = trace_of(model, other=np.zeros(100))
    for alternative, message in [
        ("laplace", "maps variables"),
        (unrelated, "has none of"),
        (chain_fit(SDS, n=8)[1], "8 draws"),
    ]:
        with pytest.raises(pms.SensitivityError, match=message):
            pms.compare_levels(idata, alternative, model=model)
