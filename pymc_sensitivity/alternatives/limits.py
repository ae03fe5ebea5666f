"""How many alternatives one call takes."""

from pymc_sensitivity.errors import SensitivityError

#: Alternatives times draws. A few weights of each are kept until the result is made.
MOST_WEIGHTS = 4_000_000
#: Alternatives times quantities.
MOST_PAIRS = 500_000


def refuse_many(count: int, n_draws: int, n_quantities: int, noun: str = "alternatives") -> None:
    most = max(min(MOST_WEIGHTS // n_draws, MOST_PAIRS // n_quantities), 1)
    if count > most:
        raise SensitivityError(
            f"{count:,} {noun} are too many; {most:,} fit with {n_draws:,} draws and "
            f"{n_quantities:,} quantities. Give fewer at a time, thin the draws, or choose fewer "
            "quantities with var_names and coords."
        )
