"""Binding a trace to its model."""

from pymc_sensitivity.model.fit.bind import bind, resolve_model
from pymc_sensitivity.model.fit.fit import Fit

__all__ = ["Fit", "bind", "resolve_model"]
