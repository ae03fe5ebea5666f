"""Arguments, the stored group, limits and lazy traces."""

import json
import logging
import tracemalloc

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pymc_sensitivity as pms
from pymc_sensitivity.results import schema
from tests.benchmarks.models import logistic_fit
from tests.influence.helpers import group_of
from tests.traces import trace, trace_of


@pytest.fixture
def arms():
    rng = np.random.default_rng(0)
    with pm.Model(coords={"arm": ["active", "control"]}) as model:
        pm.Normal("mu", 0, 2, dims="arm")
        pm.Exponential("tau", 1)
    return model, {"mu": rng.normal(0, 2, (400, 2)), "tau": rng.exponential(size=400)}


def test_the_group_is_added_once_and_has_the_stated_layout(arms):
    model, draws = arms
    idata = trace_of(model, **draws)
    with model:
        assert pms.compute_sensitivity(idata, var_names="tau", budget=0) is idata
        pms.compute_sensitivity(idata)
    group = idata["sensitivity"]
    layout = schema.VARIABLES | dict.fromkeys(schema.CONFLICT_VARIABLES, ("prior",))
    assert {name: v.dims for name, v in group.data_vars.items()} == layout
    assert {name: group[name].dims[0] for name in schema.COORDINATES} == schema.COORDINATES
    assert set(group.attrs) == set(schema.ATTRIBUTES)
    assert group.prior.values.tolist() == ["mu", "mu[active]", "mu[control]", "tau"]
    assert group.quantity.values.tolist() == ["mu[active]", "mu[control]", "tau"]
    assert (np.diff(group.z) > 0).all() and (group.z.sel(prior="tau") > 0).all()
    np.testing.assert_array_equal(group.gross_error, np.abs(group.influence).max("point"))


@pytest.mark.parametrize(
    ("options", "priors"),
    [
        ({"prior_var_names": "tau"}, ["tau"]),
        ({"prior_var_names": ["~tau"]}, ["mu", "mu[active]", "mu[control]"]),
        ({"prior_var_names": ["mu[control]", "tau"]}, ["mu[control]", "tau"]),
        ({"prior_coords": {"arm": "active"}}, ["mu", "mu[active]", "tau"]),
    ],
)
def test_choosing_priors_changes_no_number(arms, options, priors):
    chosen, whole = group_of(*arms, **options), group_of(*arms)
    assert chosen.prior.values.tolist() == priors
    np.testing.assert_allclose(chosen.norm, whole.norm.sel(prior=priors), atol=1e-8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior_var_names": "tua"}, "Did you mean 'tau'"),
        ({"prior_var_names": "mu[placebo]"}, "mu\\[placebo\\]"),
        ({"prior_var_names": []}, "selects none"),
        ({"prior_coords": {"arms": ["active"]}}, "Did you mean 'arm'"),
        ({"constraints": {"mus": "moments"}}, "Did you mean 'mu'"),
        ({"constraints": {"mu": "quartile"}}, "quartiles"),
        ({"constraints": "quartiles"}, "maps variables"),
        ({"method": "kde"}, "method must be"),
        ({"statistics": 97.5}, "between 0 and 1"),
    ],
)
def test_bad_arguments_name_the_cause(arms, options, message):
    with pytest.raises(pms.SensitivityError, match=message):
        group_of(*arms, **options)


def test_a_variable_in_place_of_its_name_is_refused(arms):
    with pytest.raises(pms.SensitivityError, match="names as strings"):
        group_of(*arms, prior_var_names=arms[0]["mu"])


def test_a_model_with_only_improper_priors_lists_them(tmp_path):
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("x"), observed=0.0)
    idata = trace_of(model, x=np.random.default_rng(0).normal(size=400))
    idata.to_netcdf(tmp_path / "trace.nc")
    pms.compute_sensitivity(idata, model=model)
    assert list(json.loads(idata["sensitivity"].attrs["not_assessed"])) == ["x"]
    pms.attach(tmp_path / "trace.nc", idata)
    assert pms.summary(tmp_path / "trace.nc").diagnosis.item().startswith("not assessed")


def test_large_variables_are_left_out_by_name(caplog):
    model, idata = logistic_fit(100, 2000, 400)
    with caplog.at_level(logging.INFO, "pymc"):
        group = pms.compute_sensitivity(idata, model=model, budget=0, extend_inferencedata=False)
    assert "z (100 elements)" in caplog.text
    assert group.sizes["prior"] == 109 and group.sizes["quantity"] == 7


def test_too_large_a_result_is_refused_with_what_would_fit():
    with pm.Model() as model:
        pm.Normal("x", shape=1200)
    with pytest.raises(pms.SensitivityError, match="at most 832 quantities"):
        group_of(model, {"x": np.random.default_rng(0).normal(size=(40, 1200))}, var_names="x")


def test_extra_memory_is_bounded():
    model, idata = logistic_fit(1000, 10_000)
    tracemalloc.start()
    pms.compute_sensitivity(idata, model=model, extend_inferencedata=False, progressbar=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * idata["posterior"].nbytes + 200e6


@pytest.mark.parametrize("store", ["netcdf", pytest.param("zarr", marks=pytest.mark.slow)])
def test_a_lazy_trace_gives_the_same_result(tmp_path, store):
    """A netCDF file on threads, and a Zarr store on a cluster of two workers."""
    from contextlib import nullcontext

    from dask.distributed import Client, get_task_stream

    model, idata = logistic_fit(300, 2000)
    options = {"model": model, "extend_inferencedata": False, "progressbar": False}
    posterior, path = xr.Dataset(dict(idata["posterior"].data_vars)), tmp_path / "posterior"
    if store == "zarr":
        posterior.chunk(chain=1, group=100).to_zarr(path, zarr_format=2)
        cluster = Client(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        )
    else:
        posterior.to_netcdf(path, engine="h5netcdf")
        cluster = nullcontext()
    engine = "zarr" if store == "zarr" else "h5netcdf"
    with cluster as client, get_task_stream() if client else nullcontext() as stream:
        lazy = xr.open_dataset(path, engine=engine, chunks={"chain": 1, "group": 100})
        result = pms.compute_sensitivity(trace(posterior=lazy), **options)
    if client:
        assert len({task["worker"] for task in stream.data if "Chunk" in str(task["key"])}) == 2
    xr.testing.assert_allclose(result, pms.compute_sensitivity(idata, **options), rtol=1e-6)
