"""Numbers as text, each with the digits that its use calls for."""

import math

import numpy as np


def or_blank(value: float, style: str) -> str:
    """A number in a format, or nothing if it is missing."""
    return "" if math.isnan(value) else format(value, style)


def four_digits(value: float) -> str:
    """A number in a table, where thousands read better whole than with an exponent."""
    return or_blank(value, "z.0f" if 1000 <= abs(value) < 1e12 else "z.4g")


def to_precision(value: float, sd: float) -> str:
    """A number with enough digits to show a hundredth of `sd`."""
    digits = np.ceil(np.log10(max(abs(value) / sd, 1))) + 2 if sd > 0 else 3
    return f"{value:.{int(np.clip(digits, 3, 12))}g}"


def plus_minus(mcse: float) -> str:
    """What follows a number in a sentence: one digit of its error, or nothing if it has none."""
    return f" ± {float(f'{mcse:.1g}'):g}" if math.isfinite(mcse) else ""


def with_error(value: float, mcse: float = math.nan) -> str:
    """A number and its error, both rounded where the error starts."""
    if not (math.isfinite(value) and 0 < mcse < math.inf):
        return or_blank(value, "z.3g")
    # One digit of the error is shown, or two if the first is 1 or 2.
    decimals = -math.floor(math.log10(mcse / 3))
    if abs(decimals) > 6:
        return f"{value:z.3g} ± {mcse:.2g}"
    decimals = max(decimals, 0)
    return f"{value:z.{decimals}f} ± {mcse:.{decimals}f}"


def told_apart(before: float, after: float) -> list[str]:
    """Write two numbers with enough digits to show two of their difference."""
    gap, size = abs(after - before), max(abs(before), abs(after))
    if not gap:
        return [f"{before:.3g}", f"{after:.3g}"]
    last = math.floor(math.log10(gap)) - 1
    if size < 1e7 and last > -7:
        return [f"{round(value, -last):z.{max(-last, 0)}f}" for value in (before, after)]
    digits = math.floor(math.log10(size)) - last + 1
    return [f"{before:.{digits}g}", f"{after:.{digits}g}"]


def last_place(mcse: float) -> int:
    """The power of ten at which an error starts."""
    return math.floor(math.log10(float(f"{mcse:.1g}")))


def to_place(value: float, place: int) -> str:
    """A number rounded to a power of ten, or nothing if it is missing."""
    if not math.isfinite(value):
        return or_blank(value, "g")
    value = round(float(value), -place)
    if place >= -6 and abs(value) < 1e9:
        return f"{value:z.{max(-place, 0)}f}"
    return f"{value:.{max(math.floor(math.log10(abs(value))) - place, 0)}e}" if value else "0"


def one_digit(mcse: float) -> str:
    """An error, or nothing if it is not known."""
    return to_place(mcse, last_place(mcse)) if 0 < mcse < math.inf else or_blank(mcse, "g")
