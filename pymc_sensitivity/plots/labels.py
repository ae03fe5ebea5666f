"""The text that names rows in a figure."""

import json
import textwrap
from typing import Any

import xarray as xr
from arviz_base.labels import BaseLabeller

#: Stands for a dollar sign that a labeller put in, which is meant as mathematics and not escaped.
DELIBERATE_DOLLAR = "\ue000"
_LONGEST = 36


def row_labels(result: xr.Dataset, dim: str, labeller: Any = None) -> dict[str, str]:
    """Map each label along `dim` to its text in a figure, through an ArviZ labeller if given."""
    labels = result[dim].values.tolist()
    if labeller is None:
        return {label: shortened(label) for label in labels}
    variables = result.get(f"{dim}_variable", result[dim]).values.tolist()
    stored = result[f"{dim}_index"].values if f"{dim}_index" in result else ["{}"] * len(labels)
    positions: dict[str, dict[str, int]] = {}
    texts = {}
    for label, variable, index_text in zip(labels, variables, stored, strict=True):
        index = json.loads(index_text)
        at = {}
        for name, value in index.items():
            seen = positions.setdefault(name, {})
            at[name] = seen.setdefault(value, len(seen))
        standard = BaseLabeller().make_label_flat(variable, index, at)
        text = label.replace(standard, labeller.make_label_flat(variable, index, at))
        texts[label] = text if "$" in label else text.replace("$", DELIBERATE_DOLLAR)
    return texts


def shortened(text: str, longest: int = _LONGEST) -> str:
    """Cut the middle out of a text that would crowd the panels out of a figure."""
    kept = (longest - 1) // 2
    return text if len(text) <= longest else f"{text[:kept]}…{text[-kept:]}"


def wrapped(text: str, width: int) -> str:
    """Break a text into lines, unless it holds mathematics."""
    return text if DELIBERATE_DOLLAR in text else textwrap.fill(text, width)
