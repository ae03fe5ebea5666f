import os
import shutil
import signal
import subprocess
import sys
import time

import arviz as az
import h5netcdf
import h5py
import numpy as np
import pytest
import xarray as xr

import pymc_sensitivity as pms
from pymc_sensitivity import attachment
from pymc_sensitivity.errors import SensitivityError, StaleResultError
from pymc_sensitivity.results.builder import Kind, stamp
from pymc_sensitivity.results.trace import read_result, set_group
from tests.results import made_up
from tests.traces import load_tree


@pytest.fixture
def saved(tmp_path):
    """A trace with root attributes, a nested group and awkward types, but no results."""
    extra = xr.Dataset(
        {"flag": ("day", [True, False]), "word": ("day", ["é", "longer"]), "scalar": 1.5},
        coords={"day": np.array(["2020-01-01", "2020-01-02"], "M8[ns]")},
        attrs={"numbers": [1, 2], "names": ["a", "b"], "empty": ""}
        | {f"k{i}": i for i in range(9)},
    )
    groups = {"/": xr.Dataset(attrs={"study": "μ"}), "posterior": made_up.posterior()}
    tree = xr.DataTree.from_dict(groups | {"extra": extra, "extra/inner": extra})
    path = tmp_path / "trace.nc"
    tree.to_netcdf(path, engine="h5netcdf", encoding={"/posterior": {"alpha": {"zlib": True}}})
    return path


def load(path):
    return load_tree(path)


def test_adding_and_replacing_leave_everything_else_as_it_was(saved):
    before = load(saved)
    for sites in (["a"], ["a much longer name", "b", "c"], ["z"]):
        group = made_up.group(sites=sites)
        pms.attach(saved, group)
        after = load(saved)
        xr.testing.assert_identical(after["sensitivity"].to_dataset(), group)
        xr.testing.assert_identical(after.drop_nodes("sensitivity"), before)
        assert list(after.children) == ["posterior", "extra", "sensitivity"]
        assert after["posterior/alpha"].encoding["zlib"]
    assert [path.name for path in saved.parent.iterdir()] == ["trace.nc"]


def test_replacing_keeps_dimension_scales_attached(saved):
    pms.attach(saved, made_up.group())
    pms.attach(saved, made_up.group())
    with h5py.File(saved) as file:
        alpha, site = file["posterior/alpha"], file["posterior/site"]
        assert h5py.h5ds.is_attached(alpha.id, site.id, 2)


def test_replacing_keeps_the_fill_value_that_the_netcdf_c_library_gives_to_strings(saved):
    with h5netcdf.File(saved, "a") as file:
        file["extra"].create_variable("filled", ["day"], h5py.string_dtype(), fillvalue="none")
    pms.attach(saved, made_up.group())
    pms.attach(saved, made_up.group())
    with h5py.File(saved) as file:
        assert file["extra/filled"].fillvalue == b"none"


def test_the_file_does_not_grow_with_each_replacement(saved):
    small, large = made_up.group(), made_up.group(sites=range(100))
    sizes = []
    for group in (large, small) * 3:
        pms.attach(saved, group)
        sizes.append(saved.stat().st_size)
    assert sizes[3:] == [sizes[1], sizes[2], sizes[1]]
    assert sizes[1] < sizes[0]


def test_both_groups_are_written_and_an_absent_one_is_kept(saved):
    trace = made_up.trace()
    curves = xr.Dataset({"l1": ("observation", [0.1]), "kl": ("observation", [0.2])})
    set_group(trace, "predictive_sensitivity", stamp(curves, Kind.PREDICTIVE, made_up.posterior()))
    pms.attach(saved, trace)
    pms.attach(saved, made_up.group(seed=1))
    assert read_result(saved, "predictive_sensitivity")["kl"].item() == 0.2
    xr.testing.assert_equal(read_result(saved), made_up.group(seed=1))


def test_a_trace_that_is_open_lazily_stays_readable_and_reopens_with_the_results(saved):
    for sites in (["a"], ["longer", "b"]):
        lazy = az.from_netcdf(str(saved))
        set_group(lazy, "sensitivity", made_up.group(sites=sites))
        pms.attach(saved, lazy)
        np.testing.assert_array_equal(lazy.posterior["alpha"], made_up.posterior()["alpha"])
        reopened = az.from_netcdf(str(saved))
        assert reopened["sensitivity"]["prior"].values[2] == f"alpha[{sites[0]}]"


@pytest.mark.filterwarnings("ignore:.*will show its old content")
def test_another_open_trace_never_mixes_old_labels_with_new_numbers(saved):
    pms.attach(saved, made_up.group())
    lazy = az.from_netcdf(str(saved))
    pms.attach(saved, made_up.group(quantities=("g", "tau"), seed=1))
    xr.testing.assert_equal(read_result(lazy)["norm"], made_up.group()["norm"])


def test_permissions_and_symbolic_links_are_kept(saved):
    saved.chmod(0o640)
    link = saved.with_name("link.nc")
    link.symlink_to(saved.name)
    pms.attach(link, made_up.trace())
    assert link.is_symlink()
    assert saved.stat().st_mode & 0o777 == 0o640
    assert "sensitivity" in load(saved)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "truncated"),
        (lambda path: path.write_text("a,b\n1,2\n"), "not a netCDF-4 file"),
        (lambda path: path.write_bytes(b""), "not a netCDF-4 file"),
        (lambda path: path.chmod(0o444), "read-only"),
        (lambda path: xr.Dataset({"a": 1}).to_netcdf(path, engine="h5netcdf"), "no posterior"),
    ],
)
def test_a_bad_file_is_named_and_not_touched(saved, spoil, cause):
    spoil(saved)
    before = saved.read_bytes()
    with pytest.raises(SensitivityError, match=cause):
        pms.attach(saved, made_up.trace())
    assert saved.read_bytes() == before
    assert len(list(saved.parent.iterdir())) == 1


def test_wrong_arguments_are_refused(saved):
    before = saved.read_bytes()
    with pytest.raises(StaleResultError, match="other draws"):
        pms.attach(saved, made_up.trace(seed=1))
    with pytest.raises(SensitivityError, match="no results"):
        pms.attach(saved, load(saved))
    with pytest.raises(SensitivityError, match="path first"):
        pms.attach(made_up.trace(), saved)
    with pytest.raises(SensitivityError, match="var_names would have no effect"):
        pms.attach(saved, made_up.trace(), var_names="tau")
    with pytest.raises(SensitivityError, match="No such file"):
        pms.attach(saved.with_name("absent.nc"), made_up.trace())
    assert saved.read_bytes() == before


def test_a_failure_halfway_leaves_the_old_file_and_no_draft(saved):
    before = saved.read_bytes()
    with pytest.raises(TypeError):
        pms.attach(saved, made_up.group().assign_attrs(unwritable=None))
    assert saved.read_bytes() == before
    assert len(list(saved.parent.iterdir())) == 1


def test_a_change_made_meanwhile_is_not_overwritten(saved, monkeypatch):
    def change_the_file(*args):
        os.utime(saved, ns=(0, 0))
        return True

    monkeypatch.setattr(attachment, "same_draws", change_the_file)
    with pytest.raises(SensitivityError, match="changed meanwhile"):
        pms.attach(saved, made_up.trace())
    assert "sensitivity" not in load(saved)


ATTACH_FOREVER = """
import itertools, sys
import pymc_sensitivity as pms
from pymc_sensitivity.results.trace import read_result
for group in itertools.cycle([read_result(path) for path in sys.argv[2:]]):
    pms.attach(sys.argv[1], group)
    print(flush=True)
"""


@pytest.mark.slow
@pytest.mark.parametrize("part_of_a_write", [0.1, 0.4, 0.7, 0.95])
def test_a_kill_leaves_the_old_or_the_new_file_whole(saved, part_of_a_write):
    before, groups = load(saved), [made_up.group(seed=1), made_up.group(seed=2)]
    sources = [shutil.copy(saved, saved.with_name(name)) for name in ("a.nc", "b.nc")]
    for source, group in zip(sources, groups, strict=True):
        pms.attach(source, group)
    command = [sys.executable, "-c", ATTACH_FOREVER, saved, *sources]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        start = time.monotonic()
        writer.stdout.readline()
        time.sleep(part_of_a_write * (time.monotonic() - start))
        writer.kill()
    assert writer.returncode == -signal.SIGKILL
    after = load(saved)
    xr.testing.assert_identical(after.drop_nodes("sensitivity"), before)
    assert any(after["sensitivity"].to_dataset().identical(group) for group in groups)


FULL_DISK = """
import resource, sys
from pathlib import Path
import pymc_sensitivity as pms
from pymc_sensitivity.results.trace import read_result
path, group, refused = Path(sys.argv[1]), read_result(sys.argv[2]), 0
before, whole = path.read_bytes(), Path(sys.argv[2]).stat().st_size
for most in (0, 100, whole // 4, min(len(before) + 500, whole // 2), whole - 20_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (most, resource.RLIM_INFINITY))
    try:
        pms.attach(path, group)
    except pms.SensitivityError as error:
        refused += "Cannot write" in str(error) and path.read_bytes() == before
print(refused)
"""


@pytest.mark.skipif(os.name != "posix", reason="limits the size of files")
@pytest.mark.parametrize("replacing", [False, True])
def test_a_disk_that_fills_at_any_point_is_an_error_and_leaves_no_draft(saved, replacing):
    path, idata = saved, made_up.group()
    donor = shutil.copy(path, path.with_name("donor.nc"))
    pms.attach(donor, idata)
    if replacing:
        shutil.copy(donor, path)
    done = subprocess.run([sys.executable, "-c", FULL_DISK, path, donor], capture_output=True)
    assert (done.returncode, done.stdout.strip(), done.stderr) == (0, b"5", b"")
    assert not list(path.parent.glob(".*.tmp"))


def test_a_trace_saved_under_a_base_group_is_used_by_path(saved):
    path, idata = saved, made_up.group()
    nested, posterior = path.with_name("nested.nc"), made_up.posterior()
    posterior.to_netcdf(nested, group="fits/first/posterior", engine="h5netcdf")
    for _ in range(2):
        pms.attach(nested, idata)
    xr.testing.assert_equal(read_result(nested), read_result(idata))
    with h5py.File(nested) as file:
        assert list(file) == ["fits"] and "sensitivity" in file["fits/first"]
    posterior.to_netcdf(nested, "a", group="fits/second/posterior", engine="h5netcdf")
    with pytest.raises(SensitivityError, match="several traces"):
        read_result(nested)


@pytest.mark.parametrize("path", [None, 3, b"report.html", "", "a\0b"])
def test_a_report_needs_a_path(path):
    with pytest.raises(SensitivityError, match="must name a file"):
        pms.report(made_up.group(), path)
