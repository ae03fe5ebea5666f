"""The named distribution that an ordinary edit makes of a prior, wherever there is one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
from scipy import stats

from pymc_sensitivity.alternatives.edit_weights import FAMILY_TAILS, FIXED_TAILS, EditablePrior
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.marginals.base import Marginal, StandardNormal
from pymc_sensitivity.stats.marginals.derived import EXP, Folded, Linked, Scaled
from pymc_sensitivity.stats.marginals.named import Named

#: A name is given when its log-density is the edited one to within this, at these normal scores.
_AGREEMENT, _PROBES = 2e-3, np.array([-3, -1.5, -0.6744897501960817, 0, 0.6744897501960817, 2, 3])

#: From SciPy's name to PyMC's, and from SciPy's location, scale and shapes to PyMC's parameters.
_IN_PYMC: dict[str, tuple[str, Callable[..., dict[str, float]]]] = {
    "norm": ("Normal", lambda at, scale: {"mu": at, "sigma": scale}),
    "t": ("StudentT", lambda at, scale, nu: {"nu": nu, "mu": at, "sigma": scale}),
    "cauchy": ("Cauchy", lambda at, scale: {"alpha": at, "beta": scale}),
    "laplace": ("Laplace", lambda at, scale: {"mu": at, "b": scale}),
    "logistic": ("Logistic", lambda at, scale: {"mu": at, "s": scale}),
    "halfnorm": ("HalfNormal", lambda _, scale: {"sigma": scale}),
    "halft": ("HalfStudentT", lambda _, scale, nu: {"nu": nu, "sigma": scale}),
    "halfcauchy": ("HalfCauchy", lambda _, scale: {"beta": scale}),
    "expon": ("Exponential", lambda _, scale: {"lam": 1 / scale}),
    "gamma": ("Gamma", lambda _, scale, alpha: {"alpha": alpha, "beta": 1 / scale}),
    "invgamma": ("InverseGamma", lambda _, scale, alpha: {"alpha": alpha, "beta": scale}),
    "weibull_min": ("Weibull", lambda _, scale, alpha: {"alpha": alpha, "beta": scale}),
    "lognorm": ("LogNormal", lambda _, scale, sigma: {"mu": np.log(scale), "sigma": sigma}),
    "beta": ("Beta", lambda _, __, alpha, beta: {"alpha": alpha, "beta": beta}),
    "uniform": ("Uniform", lambda at, scale: {"lower": at, "upper": at + scale}),
}
_LOCATED = ("norm", "t", "cauchy", "laplace", "logistic", "uniform")


@dataclass(frozen=True)
class NamedPrior:
    """A distribution in SciPy's terms."""

    name: str
    location: float
    scale: float
    shapes: tuple[float, ...] = ()

    def __str__(self) -> str:
        family, parameters = self._in_pymc()
        return f"{family}({', '.join(f'{value:z.4g}' for value in parameters.values())})"

    def dist(self) -> Any:
        family, parameters = self._in_pymc()
        return getattr(pm, family).dist(**{k: np.float64(v) for k, v in parameters.items()})

    def logpdf(self, z: Floats) -> Floats:
        """Up to a constant."""
        family = getattr(stats, self.name.removeprefix("half"))
        return np.asarray(family.logpdf(z, *self.shapes, self.location, self.scale))

    def _in_pymc(self) -> tuple[str, dict[str, float]]:
        family, convert = _IN_PYMC[self.name]
        return family, convert(self.location, self.scale, *self.shapes)


def named_prior(marginal: Marginal) -> NamedPrior | None:
    """The marginal of one element, if PyMC has a name for it."""
    if isinstance(marginal, Linked) and marginal.link is EXP:
        log = named_prior(marginal.base)
        if log is None or log.name != "norm":
            return None
        return NamedPrior("lognorm", 0, np.exp(log.location), (log.scale,))
    location, scale, prefix = 0.0, 1.0, ""
    if isinstance(marginal, Scaled):
        location, scale, marginal = marginal.location.item(), marginal.scale.item(), marginal.base
    if isinstance(marginal, Folded):
        prefix, marginal = "half", marginal.base
    if isinstance(marginal, StandardNormal):
        marginal = Named("norm")
    if not isinstance(marginal, Named) or (name := prefix + marginal.name) not in _IN_PYMC:
        return None
    if (location and name not in _LOCATED) or (name == "beta" and scale != 1):
        return None
    return NamedPrior(name, location, scale, tuple(shape.item() for shape in marginal.shapes))


def named_edits(prior: EditablePrior) -> dict[str, NamedPrior]:
    """By edit. Each guess is checked against the edit's own ratio, so a name is never wrong."""
    if (old := named_prior(prior.marginal)) is None:
        return {}
    found = {}
    with np.errstate(all="ignore"):
        z = prior.marginal.value(_PROBES[:, None])
        nominal = prior.marginal.logpdf(z)
        for edit, ratio in prior.ratios(z).items():
            for guess in _guesses(old, edit, z[2, 0], z[4, 0]):
                if np.ptp(guess.logpdf(z) - nominal - ratio) < _AGREEMENT:
                    found[edit] = guess
                    break
    return found


def descriptions(prior: EditablePrior) -> dict[str, str]:
    """Such as "Normal(0, 0.5) in place of Normal(0, 1)", for each edit that has a name."""
    old = named_prior(prior.marginal)
    return {edit: f"{new} in place of {old}" for edit, new in named_edits(prior).items()}


def _guesses(old: NamedPrior, edit: str, low: float, high: float) -> Iterator[NamedPrior]:
    """`low` and `high` are the quartiles."""
    factor, sign = 0.5 if edit.endswith("halved") else 2, -1 if edit == "moved down" else 1
    if edit.startswith("scale") and old.name not in ("beta", "uniform"):
        yield replace(old, scale=old.scale * factor)
    elif edit.startswith("log spread") and old.name == "lognorm":
        yield replace(old, shapes=(old.shapes[0] * factor,))
    elif edit.startswith("moved") and old.name in _LOCATED:
        yield replace(old, location=old.location + sign * (high - low) / 2)
    elif edit.startswith("moved") and old.name != "beta":
        yield replace(old, scale=old.scale * (high / low) ** (sign / 2))
    elif edit == "heavier tails" and old.name == "norm":
        for freedom, scale in (FIXED_TAILS, FAMILY_TAILS):
            yield NamedPrior("t", old.location, old.scale * scale, (freedom,))
    elif edit.endswith("bound"):
        for power in (-0.5,) if edit.startswith("more") else (0.5, 1):
            yield from _times_power(old, power, "upper" in edit)


def _times_power(old: NamedPrior, power: float, upper: bool) -> Iterator[NamedPrior]:
    """The density times a power of the distance from a bound."""
    if old.name in ("beta", "uniform") and (old.location, old.scale) == (0, 1):
        alpha, beta = old.shapes or (1, 1)
        shapes = (alpha, beta + power) if upper else (alpha + power, beta)
        yield replace(old, name="beta", shapes=shapes)
    elif old.name in ("gamma", "expon"):
        yield replace(old, name="gamma", shapes=((old.shapes or (1,))[0] + power,))
    elif old.name == "invgamma":
        yield replace(old, shapes=(old.shapes[0] - power,))
    elif old.name == "lognorm":
        yield replace(old, scale=old.scale * np.exp(power * old.shapes[0] ** 2))
    elif old.name == "halfnorm" and power == 1:
        yield NamedPrior("weibull_min", 0, old.scale * np.sqrt(2), (2,))
