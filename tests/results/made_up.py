"""Traces and `sensitivity` groups of invented numbers, for tests that only show or store them."""

import json

import numpy as np
import xarray as xr
from scipy.stats import norm

from pymc_sensitivity.results.builder import Kind, stamp
from pymc_sensitivity.results.schema import COORDINATES, STATISTICS, VARIABLES
from pymc_sensitivity.results.selection import elements_of

AWKWARD = ["a$b$c", "<script>x</script>", "p|q", "größe_μ", "$\\frac{$"]


def posterior(seed=0, groups=3, draws=50):
    rng = np.random.default_rng(seed)
    return xr.Dataset(
        {
            "tau": (("chain", "draw"), rng.gamma(2, size=(2, draws))),
            "alpha": (("chain", "draw", "site"), rng.normal(size=(2, draws, groups))),
        },
        coords={"chain": [0, 1], "draw": range(draws), "site": [f"s{i}" for i in range(groups)]},
    )


def group(draws=None, sites=("s0", "s1", "s2"), quantities=("tau", "g"), seed=0):
    """Priors tau, alpha and alpha[site]; only the very first pair is sensitive."""
    rng = np.random.default_rng(seed)
    effects = elements_of("alpha", ["site"], {"site": sites})
    labels = {
        "prior": ["tau", "alpha", *(effect.label for effect in effects)],
        "quantity": list(quantities),
        "edit": ["scale halved", "scale doubled"],
        "statistic": list(STATISTICS),
    }
    sizes = {dim: len(values) for dim, values in labels.items()} | {"point": 25}
    values = {
        name: rng.uniform(0.01, 0.02, [sizes[dim] for dim in dims])
        for name, dims in VARIABLES.items()
    }
    pairs = values["norm"].shape
    z = np.linspace(-3, 3, 25) + np.zeros((pairs[0], 1))
    values |= {
        "norm": rng.uniform(0.1, 0.9, pairs),
        "reliable": np.ones(pairs, bool),
        "draws_reliable": np.ones(pairs, bool),
        "gross_error_is_lower_bound": np.zeros(pairs, bool),
        "reason": np.full(pairs, "", object),
        "influence": np.sin(z[:, None] + rng.normal(size=(*pairs, 1))),
        "edit_status": np.zeros((pairs[0], 2), "int8"),
        "z": z,
        "prior_density": norm.pdf(z),
        "posterior_density": norm.pdf(z, 0.5, 0.5),
        "posterior_sd": np.ones(pairs[1]),
        "shift_unit": np.ones(pairs[1]),
        "judged_without_norm": np.zeros(pairs, bool),
        "edit_description": np.full((pairs[0], 2), "", object),
        "unsettled": np.full((pairs[0], 2), "", object),
    }
    values["edit_status"][:2] = 1
    values["edit_shift"][2:] = np.nan
    values["edit_shift"][0, 0, 1, 0] = 0.9
    texts = dict.fromkeys(COORDINATES, "") | {
        "prior_variable": ["tau"] + ["alpha"] * (len(effects) + 1),
        "prior_index": ["{}", "{}", *(json.dumps(effect.index) for effect in effects)],
        "family": "Normal(0, 1)",
        "perturbed": "marginal",
        "role": ["scalar", "pooled random effect"] + ["random effect"] * len(effects),
        "measure": "continuous",
        "constraint": "none",
        "estimator": "series",
        "quantity_variable": list(quantities),
        "quantity_index": "{}",
        "quantity_kind": "continuous",
        "quantity_statistic": "mean",
    }
    coords = {
        name: (dim, np.broadcast_to(texts[name], sizes[dim]).astype(object))
        for name, dim in COORDINATES.items()
    }
    coords["decision_probability"] = "quantity", np.full(pairs[1], np.nan)
    ds = xr.Dataset(
        {name: (dims, values[name]) for name, dims in VARIABLES.items()}, labels | coords
    )
    return stamp(
        ds,
        Kind.SENSITIVITY,
        posterior() if draws is None else draws,
        settings={"method": "series"},
        not_assessed={"flat": "the prior is improper"},
        quantities_left_out={},
    )


def trace(seed=0, **group_kwargs):
    draws = posterior(seed)
    return xr.DataTree.from_dict({"posterior": draws, "sensitivity": group(draws, **group_kwargs)})
