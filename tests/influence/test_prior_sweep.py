"""With no data, the norm of a prior on a function of its own variable is that function's sd."""

import numpy as np
import pytest

import pymc_sensitivity as pms
from pymc_sensitivity.model.fit import bind
from pymc_sensitivity.model.priors.catalogue import prior_blocks
from tests.model.priors.prior_cases import ARGUMENTS, UNIVARIATE, model_of, prior_draws
from tests.traces import trace_of


@pytest.mark.parametrize("name", ARGUMENTS)
def test_norm_is_the_standard_deviation(name):
    model, draws = model_of(name), prior_draws(name, False)
    idata = trace_of(model, **draws)
    if name in UNIVARIATE:
        own = draws["x"]
    else:  # The last row is an element, an innovation, a correlation or a share of a stick.
        noise = prior_blocks(model)[-1].elements
        own = noise.draws(bind(idata, model), slice(None))[:, -1]
    low, middle, high = np.quantile(own, [0.1, 0.5, 0.9])
    bounded = np.tanh(2 * (own - middle) / (high - low))
    result = pms.compute_sensitivity(
        idata,
        model=model,
        quantities={"g": lambda p: p["chain"] * 0 + p["draw"] * 0 + bounded.reshape(4, -1)},
        method="series",
        extend_inferencedata=False,
    )
    result = result.isel(prior=result["role"].values != "whole").isel(prior=-1, quantity=0)
    assert result["norm_mcse"] < 0.06 * bounded.std()
    assert abs(result["norm"] - bounded.std()) < 4 * result["norm_mcse"]
    assert result["reliable"], result["reason"].item()
