"""Running a question over every pair, and laying its answers out as a result."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import xarray as xr

from pymc_sensitivity.bounds.binned_posterior import BinnedPosterior
from pymc_sensitivity.bounds.extremes import Extreme
from pymc_sensitivity.bounds.half_samples import estimate
from pymc_sensitivity.bounds.integrands import Integrands
from pymc_sensitivity.bounds.pairs import Pairs
from pymc_sensitivity.bounds.search import Solution, solve_pairs
from pymc_sensitivity.progress import progress
from pymc_sensitivity.results.builder import Kind, build_result
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.doubts import Cause, Doubt, reasons
from pymc_sensitivity.stats.monte_carlo import Estimate

SIDES = {"lower": -1, "upper": 1}
NO_ESTIMATE: Estimate = Estimate(np.nan, np.nan)

#: From a variable's name to its dimensions after (prior, quantity), and its value where missing.
#: The first is the main estimate, which `reliable` and `reason` are about.
Layout = Mapping[str, tuple[tuple[str, ...], Any]]

_CELLS = ("z", "z_lower", "z_upper", "prior_mass", "prior_density", "posterior_mass")
_SHARED: Layout = {
    "statement": ((), ""),
    "estimator": ((), ""),
    **dict.fromkeys(_CELLS, (("point",), np.nan)),
    "trusted": (("point",), False),
}
_TITLES = {
    Kind.WORST_CASE: "Worst cases",
    Kind.CONTAMINATION: "Contamination bounds",
    Kind.TIPPING_POINT: "Tipping points",
}


@dataclass(frozen=True)
class Answer:
    """What a result says of one pair."""

    variables: dict[str, Any]
    statement: str
    #: For each side, or once if there are no sides.
    doubts: Sequence[Sequence[Doubt]]


@dataclass(frozen=True)
class Question(ABC):
    """What one of the three calls asks of each pair. `at` is the quantity's position."""

    pairs: Pairs
    integrands: Integrands

    @property
    def anywhere(self) -> bool:
        """Whether the answer depends on values at which the prior has next to no mass."""
        return True

    @abstractmethod
    def solve(self, binned: BinnedPosterior, at: int) -> Sequence[Extreme]:
        """The extreme priors. It may be asked again with better cells."""

    @abstractmethod
    def answer(self, solution: Solution, binned: BinnedPosterior, at: int, prior: str) -> Answer:
        """What to store and say of the final solution."""


def answer_pairs(
    kind: Kind, question: Question, layout: Layout, progressbar: bool, **settings: Any
) -> xr.Dataset:
    """The answers over (prior, quantity)."""
    pairs, quantities = question.pairs, question.pairs.quantities
    texts: dict[str, list[str]] = {}
    for plan in pairs.plans:
        for name, own in plan.descriptions(pairs.fit).items():
            texts.setdefault(name, []).extend(own)
    answers = []
    with np.errstate(all="ignore"), progress(_TITLES[kind], pairs.n_priors, progressbar) as advance:
        solved = solve_pairs(pairs, question.integrands, question.solve, question.anywhere)
        for solutions, prior in zip(solved, texts["prior"], strict=True):
            answers += [_answer(question, own, at, prior) for at, own in enumerate(solutions)]
            advance(1)

    variables = _stacked(answers, {**layout, **_SHARED}, pairs.n_priors)
    main = next(iter(layout))
    dims, figures = variables[main]
    variables[main] = dims, figures.doubted(*_stacked_doubts(answers, figures.value.shape))
    variables["posterior_mean"] = "quantity", pairs.setting.targets.mean
    variables["posterior_sd"] = "quantity", pairs.setting.targets.sd
    coords = {name: ("prior", np.array(own, object)) for name, own in texts.items()}
    coords |= quantities.coords()
    if "side" in dims:
        coords["side"] = "side", np.array(list(SIDES), object)
    return build_result(
        kind,
        variables,
        coords,
        main=main,
        posterior=pairs.fit.posterior,
        settings=settings | {"method": pairs.method},
        not_assessed=pairs.not_assessed,
        quantities_left_out=quantities.left_out,
    )


def _answer(question: Question, solution: Solution, at: int, prior: str) -> Answer:
    """The question's own answer, with the cells and the solution's doubts added."""
    if (binned := solution.binned) is None:
        return Answer({}, f"Not computed: {reasons(solution.doubts)}.", [solution.doubts])
    own, partition = question.answer(solution, binned, at, prior), binned.partition
    cells = {
        "z": partition.z,
        "z_lower": partition.z_edges[:-1],
        "z_upper": partition.z_edges[1:],
        "prior_mass": partition.mass,
        "prior_density": partition.density,
        "posterior_mass": binned.posterior[0].copy(),
        "trusted": binned.trusted,
        "estimator": binned.estimator,
    }
    doubts = [(*solution.doubts, *of_side) for of_side in own.doubts]
    reason = reasons(chain(*doubts)).item()
    statement = f"{own.statement} Unreliable: {reason}." if reason else own.statement
    # A row that is a view would keep all its variants alive.
    variables = {name: copy(value) for name, value in own.variables.items()}
    return Answer(variables | cells, statement, doubts)


def _stacked(answers: list[Answer], layout: Layout, n_priors: int) -> dict[str, Any]:
    """Each variable over (prior, quantity, ...), padded where a prior has fewer cells."""
    given = [own.variables | {"statement": own.statement} for own in answers]
    sizes = {"side": len(SIDES), "point": max(len(own.get("z", [0])) for own in given)}

    def stack(parts: list[Any], dims: tuple[str, ...], missing: Any) -> Any:
        if isinstance(missing, Estimate):
            values, errors = [part.value for part in parts], [part.mcse for part in parts]
            return Estimate(stack(values, dims, np.nan), stack(errors, dims, np.nan))
        dtype = object if isinstance(missing, str) else type(missing)
        array = np.full((len(parts), *(sizes[dim] for dim in dims)), missing, dtype)
        for at, part in enumerate(parts):
            filled: Any = (at, ..., *map(slice, np.shape(part)[-1:]))
            array[filled] = part
        return array.reshape(n_priors, -1, *array.shape[1:])

    variables = {}
    for name, (dims, missing) in layout.items():
        parts = [own.get(name, missing) for own in given]
        variables[name] = ("prior", "quantity", *dims), stack(parts, dims, missing)
    return variables


def _stacked_doubts(answers: list[Answer], shape: tuple[int, ...]) -> list[Doubt]:
    """Doubts over the whole result, which keep the order that each answer gives its own."""
    texts: dict[tuple[int, Cause], Any] = {}
    for at, answer in enumerate(answers):
        for side, doubts in enumerate(answer.doubts):
            sides = side if len(answer.doubts) > 1 else slice(None)
            for rank, doubt in enumerate(doubt for doubt in doubts if doubt.holds):
                if (rank, doubt.cause) not in texts:
                    texts[rank, doubt.cause] = np.full(shape, "", object).reshape(len(answers), -1)
                texts[rank, doubt.cause][at, sides] = str(doubt.text)
    in_order = sorted(texts, key=lambda key: key[0])
    return [Doubt(cause, texts[rank, cause].reshape(shape)) for rank, cause in in_order]


def log_bayes_factor(solution: Solution, extreme: Extreme) -> Estimate:
    """Of a changed prior over the nominal one."""
    if not solution.normalised:
        return NO_ESTIMATE
    return estimate(extreme.log_bayes_factor, optimised=False)


def changed_prior(binned: BinnedPosterior, mass: Floats) -> dict[str, Floats]:
    """A prior with these (..., cell) masses, as the nominal one times a constant on each cell."""
    ratio = mass / binned.partition.mass
    return {"density_ratio": ratio, "changed_density": ratio * binned.partition.density}
