"""What each command does. Imports wait until needed, so that `--help` and `summary` start fast."""

import sys
from pathlib import Path
from typing import Any

import pymc_sensitivity as pms
from pymc_sensitivity.cli.model_file import load_model

_CREAM_QUANTITIES = ["g1", "g2", "g3", "g4"]
_FIGURE_1_PRIORS = ["mu[0]", "mu[1]", "tau", "alpha"]


def example(out: Path, draws: int) -> None:
    """Analyse the topical cream trial of Gustafson (1996), and write its trace and figures."""
    from pymc_sensitivity.results.files import check_writable, replacing
    from pymc_sensitivity.results.netcdf import add_groups
    from pymc_sensitivity.results.trace import get_group, read_result

    out.mkdir(parents=True, exist_ok=True)
    trace = out / "topical_cream.nc"
    check_writable(trace)
    print(f"Sampling the topical cream model, 4 x {draws:,} draws ...", file=sys.stderr)
    model = pms.examples.topical_cream()
    idata = pms.examples.fit(model, draws=draws)
    pms.compute_sensitivity(
        idata,
        model=model,
        var_names=_CREAM_QUANTITIES,
        constraints={"alpha": "quartiles"},
        progressbar=sys.stderr.isatty(),
    )
    group = read_result(idata)
    print("Derivative norms (Monte Carlo errors). A bare name is all its elements together,")
    print("and the row alpha holds the prior's quartiles.\n")
    print(_norm_table(group), end="\n\n")
    summary(group, csv=False, top=8)
    print()

    with replacing(trace) as draft:
        groups = {name: get_group(idata, name) for name in idata}
        add_groups(draft, {name: own for name, own in groups.items() if own is not None})
    _draw_off_screen()
    figures = {
        "influence.png": pms.plot_influence(group.sel(prior=_FIGURE_1_PRIORS), sharey=True),
        "norms.png": pms.plot_norms(idata),
        "norms_heatmap.png": pms.plot_norms(idata, kind="heatmap"),
    }
    for name, figure in figures.items():
        figure.savefig(out / name, dpi=130)
    pms.report(idata, out / "report.html", title="Prior sensitivity of the topical cream trial")
    print(f"Wrote {', '.join([trace.name, *figures])} and report.html in {out}")


def _norm_table(group: Any) -> str:
    norms, errors = (group[name].to_pandas() for name in ("norm", "norm_mcse"))
    flags = group["reliable"].to_pandas().map(lambda reliable: "" if reliable else " unreliable")
    cells = norms.map("{:.4f}".format) + errors.map(" ({:.4f})".format) + flags
    return str(cells.rename_axis(index=None, columns=None).to_string())


def _draw_off_screen() -> None:
    import matplotlib

    matplotlib.use("agg")


def summary(trace: Any, csv: bool, **options: Any) -> None:
    """Print which prior matters to which result in a saved trace."""
    import pandas as pd

    from pymc_sensitivity.results.export import for_spreadsheets

    table = pms.summary(trace, **options)
    if csv:
        cells = (
            pd.DataFrame(table).reset_index().map(for_spreadsheets).rename(columns=for_spreadsheets)
        )
        cells.to_csv(sys.stdout, index=False)
        return
    with pd.option_context("display.max_rows", None):
        print(repr(table).replace("top=None", "--top all"))


def attach(trace: Path, model: str, **options: Any) -> None:
    """Compute the sensitivity of a saved trace and store it in the file."""
    from pymc_sensitivity.results.files import check_writable
    from pymc_sensitivity.results.netcdf import open_groups

    # A bad trace is refused before the model's file, which may take long, is run.
    with open_groups(trace, []):
        check_writable(trace)
    pms.attach(trace, model=load_model(model), progressbar=sys.stderr.isatty(), **options)
    print(f"Stored the sensitivity group in {trace}")


def report(trace: Path, out: Path, **options: Any) -> None:
    """Write a self-contained HTML page about a saved trace."""
    _draw_off_screen()
    print(f"Wrote {pms.report(trace, out, **options)}")


ALL = (example, summary, attach, report)
