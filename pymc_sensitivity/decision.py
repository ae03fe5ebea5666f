"""A conclusion, stated as a probability that must be reached."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

from pymc_sensitivity.errors import SensitivityError


@dataclass(frozen=True, eq=False)
class Decision:
    """A conclusion that holds when an event's posterior probability is high enough.

    Parameters
    ----------
    event : expression, function or DataArray
        Anything that `quantities` takes, with Boolean values.
    probability : float, default 0.975
        The least probability at which the decision holds.

    Examples
    --------
    >>> better = {"better": pms.Decision(model["g1"] > model["g2"], probability=0.9)}
    >>> sceptical = {"mu": pm.Normal.dist(0, 1)}
    >>> pms.what_if(idata, sceptical, decisions=better, model=model)["holds"].item()
    True
    """

    event: Any
    probability: float = 0.975

    def __post_init__(self) -> None:
        if not (isinstance(self.probability, Real) and 0 < float(self.probability) < 1):
            raise SensitivityError(
                f"A Decision's probability must be between 0 and 1, not {self.probability!r}."
            )
