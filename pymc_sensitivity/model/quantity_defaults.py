"""Which quantities are taken when the user names none."""

import math
import re
from collections.abc import Collection, Sequence

import numpy as np
import pymc as pm

from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.graph import sources
from pymc_sensitivity.model.priors.declared import is_imputed
from pymc_sensitivity.model.priors.random_effects import random_effect_names
from pymc_sensitivity.model.quantity_sources import Source
from pymc_sensitivity.stats.arrays import Ints

#: By default, random effects and Deterministics with more elements than this are left out.
DEFAULT_EFFECTS = 50
#: By default, other variables with more elements than this are left out.
DEFAULT_ELEMENTS = 200

Chosen = list[tuple[Source, Ints]]


def default_choice(
    fit: Fit, chosen: Chosen, room: int, spared: Collection[str]
) -> tuple[Chosen, dict[str, str]]:
    """What is kept within `room` quantities, and why each of the rest is left out."""
    model, left_out = fit.model, {}
    copies = {value.name for rv, value in model.rvs_to_values.items() if value.name != rv.name}
    imputed = _imputed(model)
    effects = (
        random_effect_names(model) if any(len(flat) > DEFAULT_EFFECTS for _, flat in chosen) else ()
    )
    for source, flat in chosen:
        name, size = source.name, len(flat)
        variable = model.named_vars.get(name)
        free = variable in model.free_RVs
        if variable is None and (name in copies or re.fullmatch(r".+_[a-z-]+__", name)):
            left_out[name] = "an unconstrained copy of another variable"
        elif name in imputed:
            left_out[name] = "imputed data"
        elif name not in spared and size > (
            DEFAULT_ELEMENTS if free and name not in effects else DEFAULT_EFFECTS
        ):
            left_out[name] = f"{size:,} elements"
    kept = sorted(
        (pair for pair in chosen if pair[0].name not in left_out), key=lambda p: len(p[1])
    )
    total = sum(len(flat) for _, flat in kept)
    while total > room and len(kept) > 1:
        source, flat = kept.pop()
        left_out[source.name] = f"{len(flat):,} more quantities would make the result too large"
        total -= len(flat)
    sized = [pair for pair in chosen if len(pair[1])]
    if (kept and total <= max(room, 1)) or not sized:
        return [pair for pair in chosen if pair[0].name not in left_out], left_out

    # Something is better than nothing: the first elements of the smallest variable.
    real = [pair for pair in sized if pair[0].name not in copies | imputed]
    source, flat = min(kept or real or sized, key=lambda pair: len(pair[1]))
    first = flat[: max(min(room, DEFAULT_EFFECTS), 1)]
    left_out.pop(source.name, None)
    if len(first) < len(flat):
        left_out[source.name] = f"all but the first {len(first):,} of {len(flat):,} elements"
    return [(source, first)], left_out


def single_effects(fit: Fit, candidates: Sequence[Source]) -> set[str]:
    """The random effects, and the Deterministics with an element for each of theirs or more."""
    model = fit.model
    vectors = [s for s in candidates if s.grid.size > 1 and s.name in model.named_vars]
    effects = random_effect_names(model) if vectors else set()
    return {
        source.name
        for source in vectors
        for variable in sources([model[source.name]], model.free_RVs)
        if variable.name in effects and math.prod(fit.shape(variable.name)) <= source.grid.size
    }


def varying_elements(fit: Fit, source: Source, flat: Ints, left_out: dict[str, str]) -> Ints:
    """Drop the fixed elements of a Deterministic, such as a correlation matrix's diagonal."""
    if len(flat) < 2 or source.expr not in fit.model.deterministics:
        return flat
    block = source.read(flat)
    if block.dtype.kind != "f":  # An event that never happened in the draws is worth a row.
        return flat
    rounding = 16 * np.finfo(block.dtype).eps
    # Only at 0 and 1: an element that barely varies about another value is still a result.
    fixed = (block == 0).all(axis=0) | (np.abs(block - 1.0) <= rounding).all(axis=0)
    if fixed.all() or not fixed.any():
        return flat
    left_out.setdefault(source.name, f"{fixed.sum()} elements that are always 0 or 1")
    return flat[~fixed]


def _imputed(model: pm.Model) -> set[str]:
    """The names of imputed values, and of the data that they complete."""
    names = {str(rv.name) for rv in model.free_RVs if is_imputed(model, rv)}
    return names | {name.removesuffix("_unobserved") for name in names}
