"""The kinds of alternative that a posterior can be compared with."""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import xarray as xr

from pymc_sensitivity.alternatives.log_weights import Reweighting
from pymc_sensitivity.model.fit.bambi import is_bambi_model
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.importance import smooth


class SecondFit(NamedTuple):
    """Another trace, and its model if that was given."""

    idata: Any
    model: Any


class PriorWeights(NamedTuple):
    """The weights that turn the nominal posterior into that under another prior."""

    values: Floats
    pareto_k: float
    doubts: list[str]


def as_second_fit(alternative: Any) -> SecondFit | None:
    """Recognise a trace, or a trace and a model in either order."""
    if _is_trace(alternative):
        return SecondFit(alternative, None)
    if isinstance(alternative, tuple | list) and len(alternative) == 2:
        for idata, model in (alternative, alternative[::-1]):
            if _is_trace(idata) and (isinstance(model, pm.Model) or is_bambi_model(model)):
                return SecondFit(idata, model)
    return None


def prior_weights(reweighting: Reweighting) -> PriorWeights:
    """Smooth a change of prior's weights, and say why they cannot be trusted if so."""
    [values], [trusted], [pareto_k], [efficiency] = smooth(
        reweighting.log_weights[None], always_fit=True
    )
    doubts = list(reweighting.doubts)
    if np.isnan(values[0]):
        doubts.append("the alternative prior gives the draws no usable weights; refit with it")
    elif not trusted:
        tail = f"Pareto k {pareto_k:.2f}, " if np.isfinite(pareto_k) else ""
        doubts.append(
            f"the weights are too uneven ({tail}{efficiency * len(values):.0f} effective draws); "
            "refit with the alternative prior"
        )
    return PriorWeights(values, float(pareto_k), doubts)


def _is_trace(candidate: Any) -> bool:
    return isinstance(candidate, xr.DataTree) or type(candidate).__name__ == "InferenceData"
