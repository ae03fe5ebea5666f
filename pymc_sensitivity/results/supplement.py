"""The table and the paragraph that report a sensitivity analysis in a paper."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr

from pymc_sensitivity.arguments import checked
from pymc_sensitivity.results.comparison import (
    Comparison,
    comparisons,
    interval_name,
    ratio_labels,
    read_compared,
)
from pymc_sensitivity.results.export import SupplementTable
from pymc_sensitivity.results.migrate import kind_of
from pymc_sensitivity.results.numbers import one_digit
from pymc_sensitivity.results.paragraph import nominal_priors, write_up
from pymc_sensitivity.results.schema import Kind
from pymc_sensitivity.results.selection import Coords, FilterVars, Names, select


class Supplement(NamedTuple):
    table: SupplementTable
    paragraph: str

    def __repr__(self) -> str:
        return f"{self.table!r}\n\n{self.paragraph}"


@checked
def supplement(
    result: xr.Dataset,
    *,
    var_names: Names = None,
    filter_vars: FilterVars = None,
    coords: Coords = None,
    ratios: Names = None,
) -> Supplement:
    """Write up the result of `what_if` or `sweep` as one table and one paragraph.

    Parameters
    ----------
    result : Dataset
        From `what_if` or `sweep`.
    var_names, filter_vars, coords : optional
        Select quantities, as in ArviZ. By default the table has every one.
    ratios : str or list of str, optional
        Quantities on a log scale, such as a log odds ratio, to show exponentiated.

    Returns
    -------
    table : DataFrame
        Text, with a row for each quantity under the nominal prior and under each alternative.
        Its ``to_latex``, ``to_markdown`` and ``to_csv`` escape what they write.
    paragraph : str
        What was done and found.

    Examples
    --------
    >>> result = pms.what_if(idata, {"tau": pm.HalfNormal.dist(1)}, model=model, var_names="tau")
    >>> table, paragraph = pms.supplement(result)
    >>> latex = table.to_latex(caption="Sensitivity to the prior", label="tab:priors")
    """
    result = read_compared(result, Kind.SWEEP if kind_of(result) is Kind.SWEEP else Kind.WHAT_IF)
    as_ratios = ratio_labels(result, ratios)
    result = select(result, var_names=var_names, filter_vars=filter_vars, coords=coords)
    if var_names is not None:
        result = result.assign_coords(
            quantity_role=xr.full_like(result["quantity"], "named", object)
        )
    compared = comparisons(result, as_ratios)
    return Supplement(tabulated(result, compared), write_up(result, compared))


def tabulated(result: xr.Dataset, compared: list[Comparison]) -> SupplementTable:
    """Columns that would be blank are left out."""
    table = SupplementTable([row for one in compared for row in _rows(result, one)])
    return table.loc[:, table.ne("").any()]


def _rows(result: xr.Dataset, one: Comparison) -> Iterator[dict[str, str]]:
    names = [row.name for row in one.rows]
    priors = [", ".join(nominal_priors(result)), *map(str, result["description"].values)]
    if names[1:] == priors[1:]:  # Each analysis is known by its change, so one column says both.
        names[0] += f" ({priors[0]})" if priors[0] else ""
        priors = [""] * len(names)
    methods = ["original fit", *result["method"].values]
    statistic = one.estimand.removeprefix("posterior ")
    needs = f" ≥ {one.required:g}" if np.isfinite(one.required) else ""
    for row, name, prior, method in zip(one.rows, names, priors, methods, strict=True):
        yield {
            "Quantity": f"{one.title()} ({statistic}{needs})",
            "Analysis": name,
            "Prior": prior,
            "Estimate": "withheld" if row.reason else one.estimate(row),
            f"{interval_name(result)} interval": one.interval(row),
            "MC error": one_digit(row.mcse),
            "MC errors of ends": ", ".join(filter(None, map(one_digit, row.end_errors))),
            "Decision": row.outcome.value,
            "Method": str(method),
            "Why withheld": row.reason,
        }
