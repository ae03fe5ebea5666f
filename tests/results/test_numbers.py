import math

import pytest

from pymc_sensitivity.results.numbers import four_digits, plus_minus, to_precision, told_apart


@pytest.mark.parametrize(
    ("value", "sd", "text"),
    [(1234.5678, 1.0, "1234.57"), (0.12345, 10.0, "0.123"), (2.5678, 0.0, "2.57")],
)
def test_a_number_shows_a_hundredth_of_its_sd(value, sd, text):
    assert to_precision(value, sd) == text


@pytest.mark.parametrize(("mcse", "text"), [(0.026, " ± 0.03"), (340.0, " ± 300"), (math.nan, "")])
def test_an_error_in_a_sentence_has_one_digit(mcse, text):
    assert plus_minus(mcse) == text


@pytest.mark.parametrize(("value", "text"), [(12345.6, "12346"), (-0.0, "0"), (math.nan, "")])
def test_a_cell_has_four_digits_or_is_whole(value, text):
    assert four_digits(value) == text


def test_close_numbers_are_told_apart():
    assert told_apart(100.001, 100.0043) == ["100.0010", "100.0043"]
