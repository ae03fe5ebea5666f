"""What the changes to a likelihood or a Potential have in common."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable

from pymc_sensitivity.alternatives.change import Change, Weighing
from pymc_sensitivity.alternatives.edited_model import ModelEditor
from pymc_sensitivity.alternatives.nominal import Nominal, with_inputs
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.graph import rebuild
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.doubts import Cause, Doubt


class DensityChange(Change):
    """A change that is known by its log ratio alone, which may take its numbers as inputs.

    The ratio is to the model under the `earlier` changes, so that a sum counts no term twice.
    """

    ratio: TensorVariable
    inputs: Mapping[Variable, Any] = {}

    def __init__(self, nominal: Nominal, earlier: Sequence[Change]) -> None:
        self.nominal, self.earlier = nominal, tuple(earlier)

    def log_ratio(self) -> TensorVariable:
        return self.filled(self.ratio)

    def weigh(self, fit: Fit) -> Weighing:
        return Weighing(self.at(fit, self.ratio))

    def filled(self, graph: TensorVariable) -> Any:
        """A graph with the numbers in place of their inputs."""
        numbers = {v: pt.constant(x, dtype=v.type.dtype) for v, x in self.inputs.items()}
        return rebuild([graph], numbers)[0]  # type: ignore[arg-type]

    def at(self, fit: Fit, graph: TensorVariable) -> Floats:
        for change in (*self.earlier, self):
            fit = change.completed(fit)
        return np.broadcast_to(with_inputs(fit, self.inputs).evaluate([graph])[0], fit.n_rows)

    @cached_property
    def probed(self) -> Floats:
        """The log ratio far around the draws. It is infinite where only one density is zero."""
        return self.at(self.nominal.probes, self.ratio)

    @cached_property
    def keeps_support(self) -> bool:  # type: ignore[override]
        return bool(np.isfinite(self.probed).all())

    def doubts(self) -> tuple[Doubt, ...]:
        text = f"the change to {self.key} allows values that the nominal model rules out"
        return (Doubt.where(np.isposinf(self.probed).any(), Cause.SUPPORT, text),)


class TermChange(DensityChange):
    """Another term in place of that of one observed variable or Potential."""

    after: TensorVariable

    def __init__(self, nominal: Nominal, name: str, earlier: Sequence[Change]) -> None:
        super().__init__(nominal, earlier)
        self.key = name
        same = [c for c in earlier if isinstance(c, TermChange) and c.key == name]
        self.before = same[-1].filled(same[-1].after) if same else nominal.term(name)

    def edit(self, editor: ModelEditor) -> None:
        editor.replace_term(self.key, self.filled(self.after))
