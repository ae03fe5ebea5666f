"""The model inside an object of a library that is built on PyMC. None of them is imported."""

from typing import Any

import pymc as pm

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.fit.bambi import is_bambi_model

# Each keeps its model in the attribute `model`: a `bambi.Model` in HSSM, else a `pymc.Model`.
_PACKAGES = {"causalpy", "hssm", "pymc_marketing"}


def is_model(candidate: Any) -> bool:
    """Whether an object is of a kind that `model=` takes."""
    return _is_bare(candidate) or _from_library(candidate)


def unwrap(given: Any) -> Any:
    """The PyMC or Bambi model that a library's object holds. Anything else is returned as it is."""
    if not _from_library(given):
        return given
    held = given if _is_bare(given) else getattr(given, "model", None)
    # CausalPy's state-space model stays empty, and samples another that it holds.
    held = getattr(held, "second_model", held)
    if not _is_bare(held):
        raise SensitivityError(
            f"This {type(given).__name__} holds no PyMC model. Pass as model= an object that has "
            "been fitted, and with PyMC."
        )
    return held


def _is_bare(candidate: Any) -> bool:
    return isinstance(candidate, pm.Model) or is_bambi_model(candidate)


def _from_library(candidate: Any) -> bool:
    # The base classes count, since users subclass these libraries' models.
    return any(kind.__module__.partition(".")[0] in _PACKAGES for kind in type(candidate).__mro__)
