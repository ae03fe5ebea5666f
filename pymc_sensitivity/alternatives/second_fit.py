"""An alternative that the user has fitted already."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.fit.libraries import is_model
from pymc_sensitivity.model.posterior import log_density_at, term_names
from pymc_sensitivity.model.quantities import Quantities
from pymc_sensitivity.results.selection import Element, elements_of
from pymc_sensitivity.results.trace import SAMPLE_DIMS, get_group
from pymc_sensitivity.stats.arrays import Bools, Floats
from pymc_sensitivity.stats.doubts import Cause, Doubt
from pymc_sensitivity.stats.monte_carlo import refuse_few_draws
from pymc_sensitivity.stats.thresholds import MOST_DIVERGENT


@dataclass(frozen=True)
class SecondFit:
    """Another trace, and its model if that was given."""

    idata: Any
    model: Any

    @property
    def posterior(self) -> xr.Dataset:
        posterior = get_group(self.idata, "posterior")
        if posterior is None or not {*SAMPLE_DIMS} <= posterior.sizes.keys():
            raise SensitivityError("The other trace needs a posterior group with chains and draws.")
        refuse_few_draws(posterior.sizes["chain"] * posterior.sizes["draw"])
        return posterior

    def divergences(self) -> Doubt:
        stats = get_group(self.idata, "sample_stats")
        share = 0.0 if stats is None else float(stats.get("diverging", np.zeros(1)).mean())
        return Doubt.where(share > MOST_DIVERGENT, Cause.SAMPLER, "divergent transitions")

    def draws_of(self, fit: Fit, quantities: Quantities) -> tuple[Floats, Bools]:
        """The (draw, quantity) values in this trace, and which quantities it has."""
        values, held = self._by_label(quantities.elements)
        if not held.all():
            computed, known = self._computed(fit, quantities)
            values, held = np.where(held, values, computed), held | known
        if not held.any():
            raise SensitivityError(
                f"The other trace has none of {[e.label for e in quantities.elements[:6]]}. "
                "Variables are matched by their names and coordinates."
            )
        return np.where(held, values, np.nan), held

    def _by_label(self, elements: list[Element]) -> tuple[Floats, Bools]:
        posterior = self.posterior
        n = posterior.sizes["chain"] * posterior.sizes["draw"]
        values, held = np.full((n, len(elements)), np.nan), np.zeros(len(elements), bool)
        labels = pd.Index([element.label for element in elements])
        for name, dims in {element.variable: element.index for element in elements}.items():
            if name in posterior:
                order = dims if {*dims} <= {*posterior[name].dims} else []
                draws = posterior[name].transpose(*SAMPLE_DIMS, *order, ...)
                theirs = elements_of(name, draws.dims[2:], {dim: draws[dim] for dim in draws.dims})
                columns = labels.get_indexer([element.label for element in theirs])
                found = columns >= 0
                values[:, columns[found]] = draws.values.reshape(n, -1)[:, found]
                held[columns[found]] = True
        return values, held

    def _computed(self, fit: Fit, quantities: Quantities) -> tuple[Floats, Bools]:
        """The quantities as the nominal model computes them, and which need no other draws."""
        posterior, free = self.posterior, {}
        names = {v.name for v in fit.model.free_RVs} - {*fit.missing, *fit.reported}
        for name in names.intersection(posterior.data_vars):
            values, held = self._by_label(fit.elements(name))
            if held.all():
                free[name] = values.astype(fit.model[name].type.dtype)
        # What the other trace lacks is filled in from the nominal one, in two ways.
        rows = np.arange(posterior.sizes["chain"] * posterior.sizes["draw"])
        first, second = (
            quantities.at(fit.with_values(free, (rows + offset) % fit.n_rows))
            for offset in (0, fit.n_rows // 2)
        )
        return first, (first == second).all(axis=0)


def as_second_fit(alternative: Any) -> SecondFit | None:
    """Recognise a trace, or a trace and a model in either order."""
    if _is_trace(alternative):
        return SecondFit(alternative, None)
    if isinstance(alternative, tuple | list) and len(alternative) == 2:
        for idata, model in (alternative, alternative[::-1]):
            if _is_trace(idata) and is_model(model):
                return SecondFit(idata, model)
    return None


def _is_trace(candidate: Any) -> bool:
    return isinstance(candidate, xr.DataTree) or type(candidate).__name__ == "InferenceData"


def parameters(fit: Fit) -> dict[str, tuple[tuple[int, ...], bool]]:
    """The shape of each variable of the posterior, and whether it is continuous."""
    names = term_names(fit)
    free = [v for v in fit.model.free_RVs if v.name in names]
    return {v.name: (fit.shape(v.name), v.type.dtype.startswith("float")) for v in free}


def at_draws_of(fit: Fit, other: Fit) -> Fit:
    """One Fit's model with another's draws."""
    values = {name: other.read(other.model.named_vars[name]) for name in parameters(other)}
    return fit.with_values(values, np.zeros(other.n_rows, int))


def log_ratio_of_models(fit: Fit, other: Fit) -> Floats | None:
    """Log of the other density over the nominal, at each one's draws; None if not comparable."""
    names = parameters(fit)
    if names != parameters(other) or names.keys() & {*fit.missing, *other.missing}:
        return None
    with np.errstate(invalid="ignore"):
        at_nominal = log_density_at(at_draws_of(other, fit)) - log_density_at(fit)
        at_other = log_density_at(other) - log_density_at(at_draws_of(fit, other))
    ratio = pooled_log_ratio(at_nominal, at_other)
    return ratio if np.isfinite(ratio).any() else None


def pooled_log_ratio(at_nominal: Floats, at_other: Floats) -> Floats:
    """Where the ratio is undefined, a draw stays with the distribution that it came from."""
    return np.append(
        np.where(np.isnan(at_nominal), -np.inf, at_nominal),
        np.where(np.isnan(at_other), np.inf, at_other),
    )
