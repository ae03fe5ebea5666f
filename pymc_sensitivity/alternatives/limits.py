"""How many alternatives one call takes."""

from pymc_sensitivity.errors import SensitivityError

#: Alternatives times draws. A few weights of each are kept until the result is made.
MOST_WEIGHTS = 4_000_000
#: Alternatives times quantities.
MOST_PAIRS = 500_000


def refuse_many(
    count: int, n_quantities: int, n_draws: int = 0, noun: str = "alternatives"
) -> None:
    """`n_draws` is for a call that keeps each alternative's weights."""
    most = max(min(MOST_WEIGHTS // max(n_draws, 1), MOST_PAIRS // n_quantities), 1)
    if count > most:
        draws, thin = (f"{n_draws:,} draws and ", "thin the draws, ") if n_draws else ("", "")
        raise SensitivityError(
            f"{count:,} {noun} are too many; {most:,} fit with {draws}{n_quantities:,} quantities. "
            f"Give fewer at a time, {thin}or choose fewer quantities with var_names and coords."
        )
