"""A model of the trial with its priors, and the changes that are made to them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import pymc as pm

from tests.trial.priors import CovariancePrior, Prior

FACTORS = (0.2, 0.5, 2, 5)


class Varied(NamedTuple):
    """A nominal prior, the other family that it is swapped for, and its move in prior sds."""

    nominal: Prior
    swap: Prior
    move: float = 0


class Case(NamedTuple):
    variable: str
    change: str
    prior: Prior

    @property
    def name(self):
        return f"{self.variable} {self.change}"

    @property
    def widened(self):
        return self.change in ("x2", "x5")

    def alternative(self):
        return {self.variable: self.prior.dist()}


@dataclass(frozen=True)
class Study:
    write: Callable
    priors: dict[str, Varied]
    other_quantities: tuple[str, ...] = ()
    reference_draws: int = 40_000

    @property
    def name(self):
        return self.write.__name__

    @property
    def var_names(self):
        # A packed Cholesky factor is reported through its sds and correlation.
        plain = [n for n, p in self.priors.items() if not isinstance(p.nominal, CovariancePrior)]
        return [*plain, *self.other_quantities]

    def cases(self):
        for variable, (nominal, swap, move) in self.priors.items():
            for factor in FACTORS:
                yield Case(variable, f"x{factor:g}", nominal.scaled(factor))
            if move:
                yield Case(variable, f"moved {move:+g}", nominal.moved(move))
            yield Case(variable, f"to {swap.family.__name__}", swap)

    def priors_under(self, case=None):
        nominal = {variable: varied.nominal for variable, varied in self.priors.items()}
        return nominal | ({case.variable: case.prior} if case else {})

    def build(self, case=None):
        priors = self.priors_under(case)
        with pm.Model() as model:
            self.write(lambda name, **kwargs: priors[name].variable(name, **kwargs))
        return model
