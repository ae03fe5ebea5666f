"""Checks of the arguments that several public calls share, made before any work starts."""

import functools
import inspect
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, ParamSpec, TypeVar

import numpy as np

from pymc_sensitivity.errors import SensitivityError

P = ParamSpec("P")
R = TypeVar("R")
Rule = tuple[Callable[[Any], bool], str]


def _is_seed(value: Any) -> bool:
    return value is None or (isinstance(value, Integral) and int(value) >= 0)


def _is_visuals(value: Any) -> bool:
    return isinstance(value, Mapping) and all(isinstance(v, Mapping | bool) for v in value.values())


def _optional(test: Callable[[Any], bool], wanted: str) -> Rule:
    return lambda value: value is None or test(value), wanted


_FLAG: Rule = (lambda value: isinstance(value, bool | np.bool_), "True or False")
_RULES: dict[str, Rule] = {
    **dict.fromkeys(("curves", "extend_inferencedata", "include_group_specific", "priors"), _FLAG),
    **dict.fromkeys(("progressbar", "sharey", "unimodal"), _FLAG),
    "log": _optional(*_FLAG),
    "random_seed": (_is_seed, "a whole number of zero or more, a NumPy Generator or None"),
    "filter_vars": _optional(
        lambda value: isinstance(value, str) and value in ("like", "regex"),
        'None, "like" or "regex"',
    ),
    "sample_kwargs": _optional(lambda value: isinstance(value, Mapping), "a dict"),
    "backend": _optional(lambda value: isinstance(value, str), "the name of a back end"),
    "labeller": _optional(lambda value: hasattr(value, "make_label_flat"), "an ArviZ labeller"),
    "plot_collection": _optional(lambda value: hasattr(value, "get_target"), "a PlotCollection"),
    "visuals": _optional(_is_visuals, "a dict from each visual's name to its style or False"),
}


def checked(function: Callable[P, R]) -> Callable[P, R]:
    """Check a public call's keyword arguments by their names."""
    names = _RULES.keys() & inspect.signature(function).parameters

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        # Results record their seed, and each alternative starts from it afresh.
        if isinstance(rng := kwargs.get("random_seed"), np.random.Generator):
            kwargs["random_seed"] = int(rng.integers(2**31))
        for name in names & kwargs.keys():
            test, wanted = _RULES[name]
            if not test(kwargs[name]):
                raise SensitivityError(f"{name} must be {wanted}, not {kwargs[name]!r:.60}.")
        return function(*args, **kwargs)

    return call


def between(name: str, value: Any, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not low < float(value) < high:
        raise SensitivityError(f"{name} must be a number between {low} and {high}, not {value!r}.")
    return float(value)
