"""Whether an edge of a prior's support, and not the data, is what stops the posterior."""

import numpy as np
from scipy.special import ndtr

from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.posterior import log_density_at
from pymc_sensitivity.model.priors.blocks import PriorBlock
from pymc_sensitivity.stats.arrays import Floats, Ints

_MIRRORED_DRAWS = 100


def binding_bounds(fit: Fit, block: PriorBlock, elements: Ints, z: Floats) -> list[str]:
    """For each element of these (draw, element) values, the doubt about its bound, or ""."""
    doubts = [""] * len(elements)
    marginal = block.elements.marginal.take(elements)
    own_values = block.perturbed in ("marginal", "declared density") and block.labels is None
    if not own_values or block.positions is not None or marginal.has_atoms or fit.missing:
        return doubts
    for bounds, outwards in zip(marginal.support, (-1, 1), strict=True):
        if not np.isfinite(bounds).any():
            continue
        nearest, near, middle = np.quantile(outwards * (bounds - z), [0.05, 0.2, 0.5], axis=0)
        prior_mass = ndtr(-outwards * marginal.score((bounds - outwards * near)[None]))[0]
        # Piled up: the density does not fall away towards the bound, and the data put it there.
        for at in np.flatnonzero((nearest < 0.2 * middle) & (prior_mass < 0.2 / 1.5)):
            bound = float(np.broadcast_to(bounds, len(elements))[at])
            if _data_want_more(fit, block.variable, elements[at], z[:, at], bound):
                doubts[at] = f"the posterior is piled against the prior's bound at {bound:g}"
    return doubts


def _data_want_more(fit: Fit, name: str, element: int, z: Floats, bound: float) -> bool:
    """Mirror the draws nearest the bound, and see what the rest of the model makes of them."""
    nearer = np.flatnonzero(np.abs(z - bound) <= np.median(np.abs(z - bound)))
    rows = nearer[:: max(len(nearer) // _MIRRORED_DRAWS, 1)]
    model = fit.model
    others = [v.name for v in (*model.basic_RVs, *model.potentials) if v.name != name]
    values = np.array(fit.read(model[name], rows), float).reshape(len(rows), -1)
    mirrored = values.copy()
    mirrored[:, element] = 2 * bound - values[:, element]
    both = fit.with_values({name: np.vstack([values, mirrored])}, np.tile(rows, 2))
    before, after = np.split(log_density_at(both, others), 2)
    gain = np.nan_to_num(after - before, nan=-np.inf)
    # A scale that multiplies symmetric noise fits as well below zero as above, which means nothing.
    return bool(np.quantile(gain, 0.25) > 0 if bound == 0 else np.median(gain) > np.log(0.3))
