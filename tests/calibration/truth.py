"""Posteriors by quadrature, under the nominal priors and under each rival. No package code."""

import numpy as np

#: For the mean, the sd and the two ends, in posterior sds.
LIMITS = np.array([0.3, 0.3, 0.5, 0.5])


class Grid:
    def __init__(self, model):
        self.model = model
        self.edges = [parameter.edges for parameter in model.parameters.values()]
        self.centres = [(edges[1:] + edges[:-1]) / 2 for edges in self.edges]
        self.mesh = np.meshgrid(*self.centres, indexing="ij")
        self.log_likelihood = model.likelihood.log(*self.mesh)

    def mass(self, rivals=(), log_likelihood=None):
        log = self.log_likelihood if log_likelihood is None else log_likelihood
        priors = {name: p.prior for name, p in self.model.parameters.items()} | dict(rivals)
        for axis, prior in enumerate(priors.values()):
            cells = prior.logpdf(self.centres[axis]) + np.log(np.diff(self.edges[axis]))
            log = log + np.expand_dims(cells, [i for i in range(log.ndim) if i != axis])
        mass = np.exp(log - log.max())
        return mass / mass.sum()

    def mass_with_family(self, family):
        """The posterior when the standardised effects follow `family`."""
        effects = np.linspace(-16, 16, 801)
        each = np.exp(self.model.likelihood.group_log(effects))
        z = np.linspace(-60, 60, 24001)
        density = family.pdf(z)
        log = np.empty(self.log_likelihood.shape)
        mu, tau = self.centres
        for row, location in enumerate(mu):
            spread = np.interp((effects[:, None] - location) / tau, z, density) / tau
            log[row] = np.log(each @ spread + 1e-300).sum(axis=0)
        return self.mass(log_likelihood=log)

    def statistics(self, mass):
        """Mean, sd and interval ends, shaped (parameter, statistic)."""
        rows = []
        for axis, (edges, x) in enumerate(zip(self.edges, self.centres, strict=True)):
            p = mass.sum(axis=tuple(i for i in range(mass.ndim) if i != axis))
            ends = np.interp([0.025, 0.975], np.append(0, p.cumsum()), edges)
            rows.append([p @ x, np.sqrt(p @ (x - p @ x) ** 2), *ends])
        return np.array(rows)

    def reaches(self):
        """For each (prior, quantity), the largest shift under a rival, over its limit."""
        masses = {
            name: [self.mass({name: rival}) for rival in parameter.rivals]
            for name, parameter in self.model.parameters.items()
        }
        if self.model.families:
            masses["z"] = [self.mass_with_family(f) for f in self.model.families.values()]
        nominal = self.statistics(self.mass())
        found = {}
        for prior, rivals in masses.items():
            shifts = np.array([self.statistics(mass) - nominal for mass in rivals])
            reach = (np.abs(shifts) / nominal[:, 1:2] / LIMITS).max(axis=(0, 2))
            found |= {(prior, q): r for q, r in zip(self.model.parameters, reach, strict=True)}
        return found

    def draws(self, rng, size):
        """Independent draws of every free variable from the nominal posterior."""
        mass = self.mass()
        cells = np.unravel_index(rng.choice(mass.size, size, p=mass.ravel()), mass.shape)
        draws = {
            name: rng.uniform(edges[cell], edges[cell + 1])
            for name, edges, cell in zip(self.model.parameters, self.edges, cells, strict=True)
        }
        if self.model.likelihood.effects:
            draws["z"] = self.model.likelihood.effects(rng, *draws.values())
        return draws
