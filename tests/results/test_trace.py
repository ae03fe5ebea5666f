import tempfile

import arviz as az
import numpy as np
import pytest
import xarray as xr

from pymc_sensitivity.errors import SensitivityError, StaleResultError
from pymc_sensitivity.results.trace import (
    fingerprint,
    get_group,
    read_result,
    same_draws,
    set_group,
)
from tests.results import made_up


def saved_and_loaded(dataset):
    with tempfile.TemporaryDirectory() as folder:
        dataset.to_netcdf(f"{folder}/saved.nc", engine="h5netcdf")
        return xr.load_dataset(f"{folder}/saved.nc", engine="h5netcdf")


@pytest.mark.parametrize("names", [["tau", "alpha"], ["alpha"]])
@pytest.mark.parametrize(
    "change",
    [
        lambda ds: ds.transpose("site", "draw", "chain"),
        lambda ds: ds[list(ds)[::-1]],
        lambda ds: ds.assign(a=ds["alpha"].sum("site"), word="text"),
        lambda ds: ds.astype("float32"),
        lambda ds: ds.isel(site=[2, 0, 1]),
        saved_and_loaded,
        lambda ds: ds.chunk(draw=7),
    ],
)
def test_the_fingerprint_survives(names, change):
    posterior = made_up.posterior()[names]
    assert same_draws(fingerprint(posterior), change(posterior))


@pytest.mark.parametrize("names", [["tau", "alpha"], ["alpha"]])
@pytest.mark.parametrize(
    "change",
    [
        lambda ds: ds.isel(draw=slice(1, None)),
        lambda ds: ds.isel(draw=slice(None, None, 2)),
        lambda ds: ds.isel(chain=[0]),
        lambda ds: ds.isel(chain=0),
        lambda ds: ds.assign(alpha=ds["alpha"] * 1.001),
        lambda ds: made_up.posterior(seed=1),
        lambda ds: ds.rename({name: f"other_{name}" for name in ds}),
    ],
)
def test_the_fingerprint_notices(names, change):
    posterior = made_up.posterior()[names]
    assert not same_draws(fingerprint(posterior), change(posterior))


def test_a_single_chain_need_not_have_its_dimension():
    posterior = made_up.posterior()
    assert same_draws(fingerprint(posterior.sel(chain=0)), posterior.sel(chain=[0]))
    assert not same_draws(fingerprint(posterior.sel(chain=0)), posterior.sel(chain=1))


def test_the_fingerprint_of_a_huge_posterior_reads_almost_none_of_it():
    posterior = made_up.posterior()
    huge = np.broadcast_to(0.0, (2, 50, 10**10))
    assert fingerprint(posterior.assign(huge=(("chain", "draw", "row"), huge))) == fingerprint(
        posterior
    )


def test_a_result_is_read_from_every_kind_of_source(tmp_path):
    trace, path = made_up.trace(), tmp_path / "trace.nc"
    trace.to_netcdf(path, engine="h5netcdf")
    for source in (
        trace,
        trace["sensitivity"],
        made_up.group().transpose(),
        path,
        az.from_netcdf(str(path)),
    ):
        xr.testing.assert_identical(read_result(source), made_up.group())


def test_a_replaced_group_is_listed_once_and_a_sliced_trace_is_stale(tmp_path):
    made_up.trace().to_netcdf(tmp_path / "trace.nc", engine="h5netcdf")
    idata = az.from_netcdf(str(tmp_path / "trace.nc"))
    set_group(idata, "sensitivity", made_up.group(sites=["x"]))
    assert sorted(idata) == ["posterior", "sensitivity"]
    assert get_group(idata, "sensitivity").sizes["prior"] == 3
    assert get_group(idata, "prior") is None
    with pytest.raises(StaleResultError, match="compute_sensitivity again"):
        read_result(idata.sel(draw=slice(10, None)))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (made_up.trace().drop_nodes("sensitivity"), "Run compute_sensitivity first"),
        (made_up.posterior(), "Run compute_sensitivity first"),
        (made_up.group().assign_attrs(format_version=3), "Upgrade"),
        (made_up.group().drop_attrs(), "lacks this package's attributes"),
        (made_up.group().sel(prior="tau"), "lost its 'prior' dimension"),
        ({"tau": [1.0]}, "not a dict"),
    ],
)
def test_what_is_not_a_result_is_refused(source, message):
    with pytest.raises(SensitivityError, match=message):
        read_result(source)
