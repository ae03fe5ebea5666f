"""The report's section on conflict between priors and data."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from pymc_sensitivity.reporting.markup import heading, number, paragraph, table
from pymc_sensitivity.results.conflict import conflict_sentences, places, written_pvalue
from pymc_sensitivity.stats.thresholds import CONFLICT_LEVEL


def section(group: xr.Dataset, top: int | None) -> Iterator[str]:
    """Each conflict in a sentence, then every prior's figures. Nothing for format 1."""
    rows = np.flatnonzero(group["role"].values != "random effect")
    if "conflict" not in group or not rows.size:
        return
    rows = rows[np.argsort(group["conflict_pvalue"].values[rows], kind="stable")]
    own = group.drop_dims("quantity").isel(prior=rows)
    yield heading("Conflict with the data")
    if np.isfinite(own["conflict_pvalue"].values).any() and not own["conflict"].values.any():
        whole = ", taken as a whole," if "component_weight" in group else ""
        yield paragraph(f"No prior that could be checked{whole} conflicts with the data.")
    yield from map(paragraph, conflict_sentences(own))
    data, prior = zip(*(places(own, row) for row in range(len(rows))), strict=True)
    yield table(
        {
            "Prior": own["prior"].values,
            "p-value": list(map(written_pvalue, own["conflict_pvalue"].values)),
            "Data's share": list(
                map(number, own["data_share"].values, own["data_share_mcse"].values)
            ),
            "The data alone put it": list(data),
            "The prior puts it": list(prior),
            "Note": own["conflict_reason"].values,
        },
        top,
    )
    yield paragraph(
        "The p-value is the two-sided prior predictive tail of what the data say about that "
        f"variable. A conflict is declared below {CONFLICT_LEVEL}, allowing for the number of a "
        "vector's elements, unless the prior's density is high where the data are. "
        "The share is the part of the posterior's precision that the data supply. Ranges are 95% "
        "intervals.",
        "note",
    )
