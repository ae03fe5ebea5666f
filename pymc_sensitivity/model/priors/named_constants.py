"""A model's hyperparameters and `pm.Data`, under names such as "tau.sigma"."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.graph import as_plain, is_random, lower_dims, rebuild, stand_ins
from pymc_sensitivity.model.log_density import observed_values
from pymc_sensitivity.model.priors.declared import is_imputed
from pymc_sensitivity.model.priors.hyperparameters import Site, find_sites
from pymc_sensitivity.results.elements import Axes
from pymc_sensitivity.results.selection import Element, elements_of
from pymc_sensitivity.stats.arrays import Floats


@dataclass
class Hyperparameter:
    """A constant of the model, of any shape."""

    name: str
    #: The free variable whose prior it belongs to; for a `pm.Data`, its own name.
    owner: str
    site: Site
    value: Floats


class Hyperparameters:
    """Finds and names the constants of a fit's model."""

    def __init__(self, fit: Fit):
        self.fit, self.model = fit, fit.model
        # Gradients would run through a random variable into its parents, so all are cut off.
        cut, self.restore = stand_ins(self.model.free_RVs)
        self.cut = cut | observed_values(self.model)
        self.values = {rv.name: plain for rv, plain in zip(cut, self.restore, strict=True)}
        self.not_assessed: dict[str, str] = {}
        self.dists: dict[str, Variable] = {}
        for rv in self.model.free_RVs:
            others = {other: value for other, value in self.cut.items() if other is not rv}
            [self.dists[rv.name]] = lower_dims([as_plain(rebuild([rv], others)[0])])
        self.hyperparameters = list(self._find())

    def _find(self) -> Iterator[Hyperparameter]:
        data: dict[Variable, Site] = {}
        for name, dist in self.dists.items():
            if is_imputed(self.model, self.model.named_vars[name]):
                continue
            if name in self.fit.without_density:
                self.not_assessed[name] = "its prior is known only to its step method"
                continue
            found = list(find_sites(dist)) if is_random(dist) else []
            if not found and self.restore.keys().isdisjoint(ancestors([dist])):
                self.not_assessed[name] = "its prior has no parameter that varies continuously"
            literals: dict[Variable, list[Site]] = {}
            for site in found:
                if site.constant in self.model.data_vars:
                    whole = site.inner is None
                    data.setdefault(site.constant, site if whole else Site((), site.constant))
                elif read := site.data:
                    data = {variable: Site((), variable) for variable in read} | data
                else:
                    literals.setdefault(site.constant, []).append(site)
            for sites in literals.values():
                path = "=".join(".".join(site.path) for site in sites)
                yield Hyperparameter(f"{name}.{path}", name, sites[0], _value(sites[0]))
        used = set(ancestors([*self.model.basic_RVs, *self.model.potentials]))
        for variable in self.model.data_vars:
            is_number = variable.type.ndim == 0 and variable.type.dtype.startswith("float")
            if variable in data or (is_number and variable in used):
                site = data.get(variable, Site((), variable))
                yield Hyperparameter(variable.name, variable.name, site, _value(site))

    def users(self, hyper: Hyperparameter) -> list[str]:
        """The free variables whose priors a hyperparameter enters."""
        if not hyper.site.is_data:
            return [hyper.owner]
        return [n for n, dist in self.dists.items() if hyper.site.constant in ancestors([dist])]

    def step(self, hyper: Hyperparameter) -> Floats:
        """A change of ordinary size: the prior's scale for a location, else the value itself."""
        if hyper.site.scale is None:
            return np.where(hyper.value == 0, 1, np.abs(hyper.value))
        scale = self.fit.evaluate(rebuild([hyper.site.scale], self.restore))[0].mean(axis=0)
        if scale.size == hyper.value.size:
            return np.asarray(scale).reshape(hyper.value.shape)
        return np.full(hyper.value.shape, scale.mean())

    def axes(self, hyper: Hyperparameter) -> Axes:
        shape, own = hyper.value.shape, self.fit.shape(hyper.owner)
        if shape and own[-len(shape) :] == shape:
            return self.fit.axes(hyper.owner)[-len(shape) :]
        return [(f"{hyper.name}_dim_{i}", pd.RangeIndex(size)) for i, size in enumerate(shape)]

    def elements(self, hyper: Hyperparameter) -> list[Element]:
        axes = self.axes(hyper)
        return elements_of(hyper.name, [dim for dim, _ in axes], dict(axes))


def _value(site: Site) -> Floats:
    return np.asarray(constant_value(site.constant), float)
