"""One HTML page about a trace."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
import xarray as xr

from pymc_sensitivity.arguments import checked
from pymc_sensitivity.errors import SensitivityError, StaleResultError
from pymc_sensitivity.plots.ranking import check_count
from pymc_sensitivity.reporting import analysis_sections, conflict_section, sections
from pymc_sensitivity.reporting.markup import document
from pymc_sensitivity.results.analyses import read_analysis
from pymc_sensitivity.results.comparison import ROW_DIMS, ratio_names
from pymc_sensitivity.results.files import PathLike, check_writable, replacing
from pymc_sensitivity.results.names import as_list, listed, match_names
from pymc_sensitivity.results.schema import PREDICTIVE_GROUP
from pymc_sensitivity.results.selection import Coords, FilterVars, Names, select
from pymc_sensitivity.results.trace import agree, find_result, read_result


@checked
def report(
    idata: Any,
    path: PathLike = "sensitivity.html",
    *,
    results: Any = (),
    ratios: Names = None,
    title: str = "Prior sensitivity",
    top: int | None = 20,
    var_names: Names = None,
    filter_vars: FilterVars = None,
    coords: Coords = None,
    prior_var_names: Names = None,
    prior_coords: Coords = None,
) -> Path:
    """Write one self-contained HTML page: verdicts, tables, figures, omissions and methods.

    Parameters
    ----------
    idata : InferenceData, DataTree, Dataset or path
        A trace that has been through `compute_sensitivity`, or its `sensitivity` group. A
        `predictive_sensitivity` group is shown too.
    path : str or path
        The page to write.
    results : list, optional
        Results of `what_if`, `sweep`, `data_influence` or any other further analysis of the same
        draws. Each gets a section.
    ratios : str or list of str, optional
        Quantities on a log scale, to show exponentiated as `supplement` does: in the sections of
        `what_if` and `sweep`, and in the figure of `data_influence`.
    title : str
        The page's heading.
    top : int or None
        The most rows in a table; None for all.
    var_names, filter_vars, coords, prior_var_names, prior_coords : optional
        Select quantities and priors of the `sensitivity` group, as in `summary`.

    Returns
    -------
    pathlib.Path
        The page.

    Examples
    --------
    >>> wider = pms.what_if(idata, {"tau": pm.HalfNormal.dist(1)}, model=model)
    >>> pms.report(idata, "cream.html", results=[wider], title="Topical cream").name
    'cream.html'
    """
    check_count("top", top)
    if not isinstance(title, str):
        raise SensitivityError(f"title must be text, not {title!r:.60}.")
    target = check_writable(path)
    if h5py.is_hdf5(target):
        raise SensitivityError(f"{path} is a netCDF file. Give the report a path of its own.")
    group = select(
        read_result(idata),
        var_names=var_names,
        filter_vars=filter_vars,
        coords=coords,
        prior_var_names=prior_var_names,
        prior_coords=prior_coords,
    )
    results = () if results is None else results
    further = list(results) if isinstance(results, list | tuple) else [results]
    for result in further:
        _check_same_draws(result, group)
    if (predictive := find_result(idata, PREDICTIVE_GROUP)) is not None:
        further.append(predictive)
    page = document(title, _parts(group, further, top, _read_ratios(ratios, further)))
    with replacing(target) as draft:
        draft.write_text(page, encoding="utf-8")
    return Path(path).expanduser()


def _check_same_draws(result: Any, group: xr.Dataset) -> None:
    kind, _, data = read_analysis(result)
    theirs = data.attrs.get("posterior_fingerprint")
    if theirs is not None and not agree(theirs, group.attrs["posterior_fingerprint"]):
        raise StaleResultError(f"The result of {kind} comes from other draws than this trace's.")


def _read_ratios(ratios: Names, further: Sequence[Any]) -> list[str]:
    if not as_list(ratios):
        return []
    read = map(read_analysis, further)
    known = [name for kind, _, data in read if kind in ROW_DIMS for name in ratio_names(data)]
    if not known:
        raise SensitivityError(f"ratios needs a result of {listed(ROW_DIMS, 'or')} in results.")
    return match_names(ratios, list(dict.fromkeys(known)), argument="ratios")


def _parts(
    group: xr.Dataset, further: Sequence[Any], top: int | None, ratios: list[str]
) -> Iterator[str]:
    read = map(read_analysis, further)
    findings = [text for _, analysis, data in read for text in analysis.findings(data)]
    yield from sections.verdicts(group, findings, top)
    yield from conflict_section.section(group, top)
    yield from sections.pairs(group, top)
    for result in further:
        yield from analysis_sections.section(result, top, ratios)
    yield from sections.omissions(group, top)
    yield from sections.methods(group)
