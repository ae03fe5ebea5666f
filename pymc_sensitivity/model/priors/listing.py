"""List what would be perturbed in a model, before or after it is sampled."""

from typing import Any

import pandas as pd

from pymc_sensitivity.model.fit import resolve_model
from pymc_sensitivity.model.priors.blocks import NotAssessed, PriorBlock
from pymc_sensitivity.model.priors.catalogue import Priors
from pymc_sensitivity.model.priors.potentials import Potential, Roles
from pymc_sensitivity.results.table import WordyTable
from pymc_sensitivity.stats.doubts import joined

_COLUMNS = ("family", "assessed", "perturbed", "elements", "pooled", "random_effect", "learns")


def find_priors(model: Any = None, *, potentials: Roles = None) -> pd.DataFrame:
    """Say for each variable and Potential what is perturbed, or why nothing is. Needs no trace.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
        By default, the model in context.
    potentials : dict, optional
        By name, whether a Potential is a "prior", a "likelihood" or a "constraint". By default
        that is judged from what it reads.

    Returns
    -------
    pandas.DataFrame
        Indexed by variable, in the model's order, and then by Potential, with these columns:

        - ``family``: the prior, as it would be written.
        - ``assessed``: whether any of it can be perturbed.
        - ``perturbed``: "marginal", "noise", "score", "declared density", "strength" (of a
          Potential) or "not assessed".
        - ``elements``: how many one-dimensional priors it has.
        - ``pooled``: whether there is also a row that perturbs them all together.
        - ``random_effect``: whether that pooled row carries the elements' verdict.
        - ``learns``: which of the family's location and scale the model learns. By default the
          pooled row holds the mean for the one and the variance for the other.
        - ``note``: conventions and caveats.
        - ``reason``: why the variable, or a part of it, is not assessed.
        - ``taken_for``: "prior", or for a Potential also "likelihood" or "constraint".

    Examples
    --------
    >>> import pymc_sensitivity as pms
    >>> pms.find_priors(pms.examples.eight_schools()).loc["eta", "learns"]
    'location and scale'
    """
    priors = Priors(resolve_model(model), potentials)
    rows = [_row(priors.subject(name).family, priors.blocks(name)) for name in priors.free]
    rows += [_row(part.family, [part]) for part in priors.summed_out.values()]
    rows += map(_potential_row, priors.potentials.values())
    index = pd.Index([*priors.free, *priors.summed_out, *priors.potentials], name="variable")
    return WordyTable(rows, index=index, columns=[*_COLUMNS, "note", "reason", "taken_for"])


def _potential_row(potential: Potential) -> tuple[Any, ...]:
    if potential.role == "prior":
        return "Potential", True, "strength", 0, False, False, "", potential.note, "", "prior"
    reason = potential.omission or "it is a part of the likelihood"
    return "Potential", False, "not assessed", 0, False, False, "", "", reason, potential.role


def _row(family: str, parts: list[PriorBlock | NotAssessed]) -> tuple[Any, ...]:
    blocks = [part for part in parts if isinstance(part, PriorBlock)]
    pools = [block.pool for block in blocks if block.pool is not None]
    learned = {
        "location": any(pool.learns_location for pool in pools),
        "scale": any(pool.learns_scale for pool in pools),
    }
    notes = [note for block in blocks for note in block.notes]
    notes += [f"pooled: {pool.note}" for pool in pools if pool.note]
    return (
        family,
        bool(blocks),
        blocks[-1].perturbed if blocks else "not assessed",
        sum(block.elements.size for block in blocks),
        bool(pools),
        any(block.random_effect for block in blocks),
        " and ".join(name for name, is_learned in learned.items() if is_learned),
        joined(*notes),
        "; ".join(part.reason for part in parts if isinstance(part, NotAssessed)),
        "prior",
    )
