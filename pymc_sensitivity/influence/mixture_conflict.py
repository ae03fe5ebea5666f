"""Each component of a mixture prior: its posterior weight, and its own conflict with the data."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from pymc_sensitivity.alternatives.edit_names import named_prior
from pymc_sensitivity.influence.setting import Setting
from pymc_sensitivity.model.priors.blocks import PriorBlock
from pymc_sensitivity.results.schema import COMPONENT_FAMILY, COMPONENT_VARIABLES
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.batch_moments import FARTHEST_SCORE
from pymc_sensitivity.stats.conflict import Likelihoods, pvalue
from pymc_sensitivity.stats.marginals.base import Marginal
from pymc_sensitivity.stats.marginals.derived import Mixture
from pymc_sensitivity.stats.monte_carlo import batch_means_error

# Stands for the infinite score of a value outside a component's support.
_FARTHEST = 2 * FARTHEST_SCORE
#: A row, its block and element, and its likelihood with the rivals that show its error, if known.
MixtureRow = tuple[int, PriorBlock, int, Sequence[Likelihoods]]


def component_variables(setting: Setting, n_rows: int, rows: list[MixtureRow]) -> dict[str, Any]:
    """Over (prior, component), and NaN for other priors. Empty if no prior is a mixture."""
    found = {row: _components(setting, *rest) for row, *rest in rows}  # type: ignore[arg-type]
    if not found:
        return {}
    most = max(own.shape[1] for own in found.values())
    table = np.full((len(COMPONENT_VARIABLES), n_rows, most), np.nan)
    for row, own in found.items():
        table[:, row, : own.shape[1]] = own
    families = np.full((n_rows, most), "", object)
    for row, block, element, _ in rows:
        components = _mixture(block, element).components
        families[row, : len(components)] = list(map(_family, components))
    figures = {
        name: (dims, table[at]) for at, (name, dims) in enumerate(COMPONENT_VARIABLES.items())
    }
    return figures | {COMPONENT_FAMILY: (("prior", "component"), families)}


def _mixture(block: PriorBlock, element: int) -> Mixture:
    mixture = block.elements.marginal.take(np.array([element]))
    assert isinstance(mixture, Mixture)
    return mixture


def _family(component: Marginal) -> str:
    if (named := named_prior(component)) is not None:
        return str(named)
    return f"the component with median {component.value(np.zeros((1, 1))).item():z.3g}"


def _components(
    setting: Setting, block: PriorBlock, element: int, likelihoods: Sequence[Likelihoods]
) -> Floats:
    """(variable, component), in the order of `COMPONENT_VARIABLES`."""
    chosen, batches = np.array([element]), setting.batches
    mixture = _mixture(block, element)
    z, figures = block.elements.draws(setting.fit, chosen), []
    whole = mixture.logpdf(z)
    nodes = [mixture.value(own.scores.T) for own in likelihoods]
    skewed = likelihoods[0].root_error(mixture.value) if likelihoods else np.nan
    for weight, component in zip(mixture.weights, mixture.components, strict=True):
        chances = (weight * np.exp(component.logpdf(z) - whole))[:, 0]
        surprise = error = np.array([np.nan])
        if likelihoods:
            surprise, *others = map(partial(_surprise, component), nodes, likelihoods)
            error = np.hypot(np.abs(np.array(others) - surprise).max(axis=0), skewed)
        p, mcse = pvalue(surprise, error), batch_means_error(batches.sums(chances) / batches.sizes)
        figures.append([np.ravel(weight)[0], chances.mean(), mcse, p.value[0], p.mcse[0]])
    return np.array(figures).T


def _surprise(component: Marginal, nodes: Floats, likelihood: Likelihoods) -> Floats:
    scores = np.nan_to_num(component.score(np.clip(nodes, *component.support)).T)
    return Likelihoods(np.clip(scores, -_FARTHEST, _FARTHEST), likelihood.logs).surprise()
