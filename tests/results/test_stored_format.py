import shutil
from pathlib import Path

import arviz as az
import numpy as np
import pytest
import xarray as xr

import pymc_sensitivity as pms
from pymc_sensitivity.results import schema
from pymc_sensitivity.results.trace import read_result
from tests.traces import load_tree


@pytest.fixture(params=[f"format_{n}/pymc{stack}.nc" for n in (1, 2) for stack in (5, 6)])
def stored(request, tmp_path):
    return str(shutil.copy(Path(__file__).parent / request.param, tmp_path))


def test_plain_arviz_reads_it_and_the_fingerprint_holds(stored, request):
    idata = az.from_netcdf(stored)
    group = read_result(idata)
    assert group.attrs["format_version"] == int(request.node.callspec.id[len("format_")])
    assert {name: group[name].dims for name in schema.VARIABLES} == schema.VARIABLES
    assert list(group["quantity"].values) == ["effect", "tau", "größe > 0"]
    assert group["reliable"].dtype == bool
    np.testing.assert_allclose(group["posterior_sd"][1], idata.posterior["tau"].std(), rtol=1e-3)
    assert read_result(idata, schema.PREDICTIVE_GROUP)["l1"].shape == (1, 3)
    with pytest.raises(pms.StaleResultError):
        pms.summary(idata.sel(draw=slice(1, None)))


def test_it_is_summarised_and_reported(stored, tmp_path):
    table = pms.summary(stored)
    assert table.loc[("tau", "tau"), "diagnosis"].startswith("sensitive")
    page = pms.report(stored, tmp_path / "page.html", var_names="tau").read_text(encoding="utf-8")
    assert "<h2>Predictions</h2>" in page


def test_its_group_is_replaced_and_the_rest_kept(stored):
    before = load_tree(stored)
    pms.attach(stored, model=pms.examples.three_studies(), var_names="tau", method="series")
    after = load_tree(stored)
    assert list(after["sensitivity"]["quantity"].values) == ["tau"]
    xr.testing.assert_identical(after.drop_nodes("sensitivity"), before.drop_nodes("sensitivity"))


@pytest.mark.parametrize("stack", [5, 6])
def test_format_2_keeps_its_decision(stack):
    table = pms.summary(Path(__file__).parent / f"format_2/pymc{stack}.nc")
    assert table.lead[0].startswith("The decision “größe > 0” holds")
    assert table.loc[("tau", "tau"), "cause"] == "weak data"
