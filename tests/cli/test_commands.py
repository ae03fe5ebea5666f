import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from pymc_sensitivity.cli import main
from pymc_sensitivity.results.trace import read_result
from tests.results import made_up

MODEL = """
import pymc as pm

def build():
    with pm.Model() as model:
        pm.Normal("größe", 0, 2)
    return model

model = build()
if __name__ == "__main__":
    raise RuntimeError("sampling again")
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", list(sys.argv))
    made_up.trace().to_netcdf("trace.nc", engine="h5netcdf")
    (tmp_path / "model.py").write_text(MODEL, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "broken.py").write_text("import math\nmath.log(0)\n")
    return tmp_path


def test_summary_prints_a_table_or_csv(capsys):
    assert main(["summary", "trace.nc", "--top", "1"]) == 0
    printed = capsys.readouterr().out
    assert "sensitive" in printed and "--top all" in printed
    assert main(["summary", "trace.nc", "--csv", "--top", "all", "--var-names", "g"]) == 0
    table = pd.read_csv(io.StringIO(capsys.readouterr().out), index_col="prior").drop("flat")
    expected = made_up.group()["norm"].sel(quantity="g", prior=table.index.values)
    np.testing.assert_allclose(table["norm"], expected)
    assert len(table) == 5


@pytest.mark.parametrize("name", ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1"])
def test_csv_keeps_text_from_running_as_a_formula(capsys, monkeypatch, name):
    index = pd.MultiIndex.from_tuples([(name, "g")], names=["prior", "quantity"])
    table = pd.DataFrame({"shift": [-0.5], "reason": [name]}, index)
    monkeypatch.setattr("pymc_sensitivity.summary", lambda *_, **__: table)
    assert main(["summary", "trace.nc", "--csv"]) == 0
    assert capsys.readouterr().out.splitlines()[1] == f"'{name},g,-0.5,'{name}"


@pytest.mark.parametrize("name", ["model", "build"])
def test_attach_computes_from_the_file(name):
    draws = np.random.default_rng(0).normal(0, 2, (4, 1000))
    posterior = xr.Dataset({"größe": (("chain", "draw"), draws)})
    posterior.to_netcdf("bare.nc", group="posterior", engine="h5netcdf")
    assert main(["attach", "bare.nc", "--model", f"model.py:{name}"]) == 0
    # With no data, the norm of a prior on its own variable is its standard deviation.
    assert read_result("bare.nc")["norm"].item() == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("summary absent.nc", "No such file"),
        ("summary model.py", "not a netCDF-4 file"),
        ("summary .", "Cannot read"),
        ("summary trace.nc --var-names tua", "Did you mean 'tau'"),
        ("report trace.nc --out trace.nc", "a path of its own"),
        ("report trace.nc --out absent/page.html", "no folder"),
        ("attach trace.nc --model model.py", "FILE.py:NAME"),
        ("attach trace.nc --model absent.py:model", "no file absent.py"),
        ("attach trace.nc --model model.py:modle", "Did you mean 'model'"),
        ("attach trace.nc --model broken.py:model", "broken.py, line 2: ValueError"),
        ("attach trace.nc --model model.py:pm", "module"),
        ("attach trace.nc --model model.py:model", "größe"),
        ("example --out trace.nc", "File exists"),
    ],
)
def test_an_error_is_one_line_and_harms_nothing(arguments, cause, capsys, folder):
    before = (folder / "trace.nc").read_bytes()
    assert main(arguments.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("pymc-sensitivity: error: ") and cause in line
    assert (folder / "trace.nc").read_bytes() == before


WITHOUT_PYMC = """
import sys
import pymc_sensitivity as pms
from pymc_sensitivity.cli import main
assert main(["summary", "trace.nc"]) == main(["report", "trace.nc", "--out", "page.html"]) == 0
pms.plot_norms("trace.nc")
pms.attach("trace.nc", "trace.nc")
assert not {"pymc", "pytensor"} & sys.modules.keys()
"""


def test_a_saved_trace_is_read_without_importing_pymc():
    run = subprocess.run([sys.executable, "-c", WITHOUT_PYMC], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


@pytest.mark.slow
def test_the_example_reproduces_the_paper_s_norms_of_tau(folder, capsys):
    assert main(["example", "--out", "new/cream", "--draws", "1000"]) == 0
    out = folder / "new/cream"
    group = read_result(out / "topical_cream.nc")
    np.testing.assert_allclose(
        group["norm"].sel(prior="tau"), [0.01, 0.01, 0.151, 0.138], atol=0.015
    )
    assert group["constraint"].sel(prior="alpha").item().startswith("quartiles")
    assert f"{group['norm'].sel(prior='tau', quantity='g3').item():.4f}" in capsys.readouterr().out
    assert (out / "influence.png").read_bytes().startswith(b"\x89PNG")
    assert "Gustafson" in (out / "report.html").read_text(encoding="utf-8")
