"""Timings of the calls that show and store a result."""

import io
import shutil
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt

import pymc_sensitivity as pms
from tests.benchmarks.models import SIZES, logistic_fit

FOLDER = TemporaryDirectory()


@cache
def analysed(size):
    model, idata = logistic_fit(*SIZES[size])
    return pms.compute_sensitivity(idata, model=model, progressbar=False)


@cache
def saved(size):
    path = Path(FOLDER.name, f"{size}.nc")
    analysed(size).to_netcdf(str(path), engine="h5netcdf")
    return path


def attach(size):
    path, idata = saved(size), analysed(size)
    return lambda: pms.attach(path, idata)


def copy_the_file(size):
    path = saved(size)
    return lambda: shutil.copyfile(path, path.with_suffix(".copy"))


def summary_of_a_file(size):
    path = saved(size)
    return lambda: repr(pms.summary(path))


def rendered(plot):
    def set_up(size):
        idata = analysed(size)

        def call():
            figure = plot(idata).viz["figure"].item()
            figure.savefig(io.BytesIO())
            plt.close(figure)

        return call

    return set_up


def report(size):
    idata = analysed(size)
    return lambda: pms.report(idata, Path(FOLDER.name, "report.html"))


CASES = {
    "attach": attach,
    "a plain copy of the same file": copy_the_file,
    "summary of a file": summary_of_a_file,
    "plot_influence": rendered(pms.plot_influence),
    "plot_norms": rendered(pms.plot_norms),
    "report": report,
}
