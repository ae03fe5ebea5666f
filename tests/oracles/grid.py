"""Exact answers for models of a few parameters, by quadrature, with no code from the package."""

from functools import cached_property

import numpy as np


class GridPosterior:
    """A posterior on a product of equal cells.

    `priors` maps names to frozen SciPy distributions and `ranges` to (low, high). The two functions
    take the parameters by name; `quantities` returns a dict.
    """

    def __init__(self, priors, ranges, log_likelihood, quantities, cells=400):
        self.priors, self.log_likelihood, self.quantities = priors, log_likelihood, quantities
        edges = {name: np.linspace(*ranges[name], cells + 1) for name in priors}
        self.axes = {name: (e[1:] + e[:-1]) / 2 for name, e in edges.items()}
        self.widths = {name: e[1] - e[0] for name, e in edges.items()}
        mesh = dict(zip(priors, np.meshgrid(*self.axes.values(), indexing="ij"), strict=True))
        log_mass = self.log_density(**mesh)
        self.mass = np.exp(log_mass - log_mass.max())
        self.mass /= self.mass.sum()
        self.values = {name: 1.0 * v for name, v in quantities(**mesh).items()}
        self.mean = {name: (v * self.mass).sum() for name, v in self.values.items()}
        self.centred = {name: v - self.mean[name] for name, v in self.values.items()}
        self.sd = {name: np.sqrt((v**2 * self.mass).sum()) for name, v in self.centred.items()}

    def log_density(self, **at):
        log_prior = sum(prior.logpdf(at[name]) for name, prior in self.priors.items())
        return log_prior + self.log_likelihood(**at)

    @cached_property
    def curves(self):
        """Each prior's name, to its grid, its mass there and its (quantity, grid) influence."""
        curves = {}
        for axis, (name, z) in enumerate(self.axes.items()):
            others = tuple(a for a in range(self.mass.ndim) if a != axis)
            prior_mass = self.priors[name].pdf(z) * self.widths[name]
            weighted = [(g * self.mass).sum(axis=others) for g in self.centred.values()]
            curves[name] = (z, prior_mass, np.array(weighted) / prior_mass)
        return curves

    def norm(self, prior):
        _, mass, influence = self.curves[prior]
        return np.sqrt(influence**2 @ mass)

    def draw(self, size, seed):
        """Independent draws."""
        rng = np.random.default_rng(seed)
        cells = np.unravel_index(
            rng.choice(self.mass.size, size, p=self.mass.ravel()), self.mass.shape
        )
        return {
            name: z[at] + self.widths[name] * rng.uniform(-0.5, 0.5, size)
            for (name, z), at in zip(self.axes.items(), cells, strict=True)
        }

    def metropolis(self, chains, length, seed, step=1.2):
        """Random-walk chains, one after another, which start from exact draws."""
        rng, names = np.random.default_rng(seed), list(self.priors)
        root = np.linalg.cholesky(np.atleast_2d(np.cov(list(self.draw(2000, seed).values()))))
        state = np.array(list(self.draw(chains, seed + 1).values()))
        path, current = [], np.full(chains, -np.inf)
        for move in range(length):
            proposal = state + bool(move) * step * root @ rng.normal(size=state.shape)
            with np.errstate(all="ignore"):
                proposed = self.log_density(**dict(zip(names, proposal, strict=True)))
                accept = np.log(rng.random(chains)) < proposed - current
            state, current = np.where(accept, proposal, state), np.where(accept, proposed, current)
            path.append(state)
        return dict(zip(names, np.transpose(path, (1, 2, 0)).reshape(len(names), -1), strict=True))
