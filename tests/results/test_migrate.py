"""Results of format 1, which have no attribute `kind`."""

from pathlib import Path

import pandas as pd
import pytest
import xarray as xr

import pymc_sensitivity as pms
from pymc_sensitivity.results.migrate import kind_of, migrated
from pymc_sensitivity.results.schema import FORMAT_VERSION, Kind
from pymc_sensitivity.results.trace import MADE_BY, read_result
from tests.results.test_tables import CALLS, NEAR, fitted
from tests.traces import load_tree

STORED = Path(__file__).with_name("format_1") / "pymc6.nc"


def as_format_1(result):
    old = result.copy()
    old.attrs = result.attrs | {"format_version": 1}
    del old.attrs["kind"]
    if isinstance(old, pd.DataFrame):
        del old.attrs["format_version"], old.attrs["posterior_fingerprint"]
    return old


@pytest.mark.parametrize("name", MADE_BY)
def test_a_stored_group_gets_its_kind_from_any_source(name):
    trace = load_tree(STORED)
    bare = trace[name].to_dataset()
    for source in (STORED, trace, trace[name], bare):
        assert read_result(source, name).attrs["kind"] == MADE_BY[name]
    assert "kind" not in bare.attrs and "kind" not in trace[name].attrs


@pytest.mark.parametrize("name", CALLS)
def test_a_saved_result_reads_like_a_new_one(name, tmp_path):
    new = CALLS[name][0](*fitted())
    assert new.attrs["format_version"] == FORMAT_VERSION
    as_format_1(new).to_netcdf(tmp_path / "old.nc", engine="h5netcdf")
    old = xr.load_dataset(tmp_path / "old.nc", engine="h5netcdf")
    assert kind_of(old) == new.attrs["kind"]
    assert repr(pms.summary(old)) == repr(pms.summary(new))


def test_an_old_table_of_levels_is_reported_as_unchecked(tmp_path):
    idata, model = fitted()
    pms.compute_sensitivity(idata, model=model, var_names="a", prior_var_names="a")
    old = as_format_1(pms.compare_levels(idata, NEAR, model=model))
    page = pms.report(idata, tmp_path / "page.html", results=old).read_text(encoding="utf-8")
    assert "Levels of the hierarchy" in page and "were not checked" in page
    assert "kind" not in old.attrs


def test_an_old_asymptotic_result_is_known():
    new = pms.asymptotic_influence(*pms.examples.gamma_exponential(m=5), mean=10, variance=5)
    assert kind_of(new.drop_attrs()) is Kind.ASYMPTOTIC


def test_a_new_result_is_known_by_its_attribute_and_not_its_variables():
    idata, model = fitted()
    result = pms.what_if(idata, NEAR, model=model)
    assert kind_of(result.assign(edit_shift=0.0)) is Kind.WHAT_IF
    with pytest.raises(pms.SensitivityError, match="what_if has lost 'shift'"):
        pms.summary(result[["mean"]])
    with pytest.raises(pms.SensitivityError, match="Upgrade"):
        pms.plot_what_if(result.assign_attrs(format_version=FORMAT_VERSION + 1))


@pytest.mark.parametrize("other", [None, xr.Dataset(attrs={"kind": "survey"}), pd.DataFrame()])
def test_anything_else_has_no_kind(other):
    assert migrated(other) is other
    assert kind_of(other) is None
