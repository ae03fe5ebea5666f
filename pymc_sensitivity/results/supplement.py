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
    read_what_if,
)
from pymc_sensitivity.results.export import UNNAMED, SupplementTable
from pymc_sensitivity.results.migrate import kind_of
from pymc_sensitivity.results.numbers import one_digit
from pymc_sensitivity.results.paragraph import nominal_priors, write_up
from pymc_sensitivity.results.schema import Kind
from pymc_sensitivity.results.selection import Coords, FilterVars, Names, select
from pymc_sensitivity.results.sweep import as_alternatives, sweep_paragraph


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
    is_sweep = kind_of(result) is Kind.SWEEP
    result = as_alternatives(result) if is_sweep else read_what_if(result)
    as_ratios = ratio_labels(result, ratios)
    result = select(result, var_names=var_names, filter_vars=filter_vars, coords=coords)
    if var_names is not None:
        result = result.assign_coords(
            quantity_role=xr.full_like(result["quantity"], "named", object)
        )
    compared = comparisons(result, as_ratios)
    paragraph = sweep_paragraph(result) if is_sweep else write_up(result, compared)
    return Supplement(tabulated(result, compared), paragraph)


def tabulated(result: xr.Dataset, compared: list[Comparison]) -> SupplementTable:
    """Columns that would be blank are left out."""
    table = SupplementTable([row for one in compared for row in _rows(result, one)])
    return table.loc[:, table.ne("").any()]


def _rows(result: xr.Dataset, one: Comparison) -> Iterator[dict[str, str]]:
    priors = [", ".join(nominal_priors(result)), *result["description"].values]
    methods = ["original fit", *result["method"].values]
    needs = f" ≥ {one.required:g}" if np.isfinite(one.required) else ""
    for row, prior, method in zip(one.rows, priors, methods, strict=True):
        yield {
            "Quantity": f"{one.title()} ({one.statistic}{needs})",
            "Analysis": UNNAMED if row.name == prior else row.name,
            "Prior": str(prior),
            "Estimate": "withheld" if row.reason else one.estimate(row),
            f"{interval_name(result)} interval": one.interval(row),
            "MC error": one_digit(row.mcse),
            "Decision": row.outcome.value,
            "Method": str(method),
            "Why withheld": row.reason,
        }
