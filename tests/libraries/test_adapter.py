"""Which objects `model=` takes, on stand-ins that need none of the libraries."""

import pymc as pm
import pytest

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.fit import resolve_model


def stand_in(module, **attributes):
    """An instance of a user's subclass of a class from the given module."""
    base = type("Base", (), {"__module__": module})
    return type("Custom", (base,), attributes)()


@pytest.mark.parametrize("module", ["pymc_marketing.mmm.mmm", "causalpy.experiments.base"])
def test_a_subclass_of_a_librarys_class_gives_its_model(module):
    model = pm.Model()
    assert resolve_model(stand_in(module, model=model)) is model


def test_a_state_space_experiment_gives_the_model_that_was_sampled():
    outer = pm.Model()
    outer.second_model = pm.Model()
    assert resolve_model(stand_in("causalpy.experiments.base", model=outer)) is outer.second_model


def test_an_unfitted_object_does_not_fall_back_on_the_model_in_context():
    with pm.Model(), pytest.raises(SensitivityError, match="Custom holds no PyMC model"):
        resolve_model(stand_in("pymc_marketing.mmm.mmm", model=None))


def test_an_unknown_wrapper_is_refused():
    """It may have changed the draws, as Bambi does."""
    with pytest.raises(SensitivityError, match="not a Custom"):
        resolve_model(stand_in("another_library", model=pm.Model()))
