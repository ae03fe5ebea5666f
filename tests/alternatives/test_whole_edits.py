"""No constant of any prior goes unmentioned."""

import numpy as np
import pymc as pm
import pytest

import pymc_sensitivity as pms
from pymc_sensitivity.alternatives.edit_weights import Held
from pymc_sensitivity.alternatives.nominal import Nominal
from pymc_sensitivity.alternatives.ordinary_edits import EditedRow, family_holding
from pymc_sensitivity.alternatives.value_change import find_constant
from pymc_sensitivity.alternatives.whole_edits import whole_edits
from pymc_sensitivity.model.fit import bind
from tests.model.priors.prior_cases import ARGUMENTS, MULTIVARIATE, model_of, prior_draws
from tests.traces import trace_of

#: A graph, and how closely PyMC holds a sum to zero.
NOT_BELIEFS = ("W", "W_is_valid", "zero_sum_stdev")
QUICK = ("AR", "Dirichlet", "LKJCholeskyCov", "MvStudentT", "NormalMixture", "TruncatedNormal")


def row_ratios(nominal, name):
    """The log ratio of each one-dimensional edit on which a verdict rests."""
    for block in nominal.priors.blocks(name):
        rows = []
        if block.pool is not None:
            held = family_holding(block, Held(*block.pool.learned()))
            rows.append(EditedRow(nominal.fit, name, block, None, held))
        if not (rows and block.random_effect):
            rows += [EditedRow(nominal.fit, name, block, at) for at in range(block.elements.size)]
        for row in rows:
            yield from row.prior.summed_ratios(row.draws(nominal.fit)).values()


@pytest.mark.parametrize("random_parent", [False, True])
@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in ARGUMENTS]
)
def test_each_constant_is_edited_or_listed_or_does_what_other_edits_do(name, random_parent):
    model = model_of(name, random_parent)
    fit = bind(trace_of(model, **prior_draws(name, random_parent)), model)
    nominal = Nominal(fit)
    whole = whole_edits(nominal, "x")
    edited = (edit.split()[0].replace("concentration", "a") for edit in whole.changes)
    mentioned = {*(f"x.{label}" for label in edited), *whole.not_assessed}
    ratios = [change.weigh(fit).log_weights for change in whole.changes.values()]
    assert all(np.isfinite(ratio).all() and ratio.std() > 0 for ratio in ratios)
    pool = nominal.priors.blocks("x")[-1].pool
    if name in MULTIVARIATE and not random_parent:
        assert whole.changes or pool
    edits = np.column_stack([np.ones(fit.n_rows), *ratios, *row_ratios(nominal, "x")])
    for constant in nominal.constants.hyperparameters:
        last = constant.site.path[-1]
        if constant.owner != "x" or constant.name in mentioned or last in NOT_BELIEFS:
            continue
        if last in ("lower", "upper", "m"):  # One row's edits add and remove mass beside a bound.
            assert not nominal.priors.blocks("x")[-1].random_effect
            continue
        if last in ("factor", "colchol") and pool is not None and pool.learns_scale:
            continue  # The learned scale, whose own prior is edited, would undo a change.
        value = constant.value
        nearby = value * 0.99 if value.any() else value + 0.01
        if last == "p" and value.ndim:
            nearby = value**0.99 / (value**0.99).sum()
        score = find_constant(nominal, constant.name).change(nearby).weigh(fit).log_weights
        left = score - edits @ np.linalg.lstsq(edits, score, rcond=None)[0]
        assert left.var() < 0.5 * score.var(), constant.name


def test_named_edits_in_what_if():
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        b = pm.Flat("b")
        pm.Potential("ridge", -0.5 * b**2)
        pm.Normal("y", b, 0.5, observed=1.0)
        w = pm.Dirichlet("w", pm.Data("weight", np.full(3, 2.0)))
        pm.Multinomial("counts", 12, w, observed=[8, 3, 1])
    idata = trace_of(model, b=rng.normal(0.8, 5**-0.5, 4000), w=rng.dirichlet([10, 5, 3], 4000))
    edits = {"ridge": "strength quadrupled", "w": "concentration doubled"}
    got = pms.what_if(idata, edits, model=model).isel(alternative=0).sel(quantity=["b", "w[0]"])
    np.testing.assert_allclose(got["mean"], [4 / 8, 12 / 24], atol=0.025)
    for wrong in ({"ridge": "scale halved"}, {"w": "scale halved"}):
        with pytest.raises(pms.SensitivityError, match=r"strength|concentration"):
            pms.what_if(idata, wrong, model=model)
