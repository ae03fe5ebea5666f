import numpy as np
import pandas as pd
import pytest

from tests.trial.cases import HALVES
from tests.trial.references import NOMINAL, stored
from tests.trial.run import by_case, judged
from tests.trial.truth import has_variance, is_sound


@pytest.mark.parametrize("half", HALVES)
def test_every_case_has_a_reference_for_every_quantity(half):
    references = stored(half)
    nominal = references.xs(NOMINAL, level="case")
    expected = [
        (study.name, case, quantity)
        for study in HALVES[half]
        for case in (NOMINAL, *(case.name for case in study.cases()))
        for quantity in nominal.loc[study.name].index
    ]
    assert sorted(references.index) == sorted(expected)
    for study in HALVES[half]:
        labels = nominal.loc[study.name].index
        assert {label.partition("[")[0] for label in labels} == set(study.var_names)
    assert is_sound(nominal)
    assert has_variance(nominal).all()


@pytest.mark.parametrize(
    ("shift", "true_shift", "reliable", "outcome"),
    [
        (0.75, 0.5, True, "right"),
        (0.85, 0.5, True, "wrong"),
        (4.1, 5.0, True, "right"),
        (3.9, 5.0, True, "wrong"),
        (np.nan, 0.5, True, "wrong"),
        (0.5, 0.5, False, "refused"),
    ],
)
def test_a_case_has_one_outcome(shift, true_shift, reliable, outcome):
    number = {"shift": shift, "true_shift": true_shift, "reliable": reliable, "limit": 0.3}
    number |= dict.fromkeys(["model", "case", "method", "left_out"], "")
    number |= dict.fromkeys(
        ["mcse", "true_mcse", "value_error", "seconds", "refit_seconds", "compiled"], 0.1
    )
    case = by_case(judged(pd.DataFrame([number]))).iloc[0]
    assert [name for name in ("right", "wrong", "refused") if case[name]] == [outcome]
