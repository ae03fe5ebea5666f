"""A changed prior's density beside the nominal one."""

from typing import Any

import numpy as np

from pymc_sensitivity.plots.canvas import Panel
from pymc_sensitivity.stats.arrays import Floats


def colour_of(row: int) -> str:
    """Row 0 is the nominal analysis, and the alternatives follow."""
    return f"C{(row - 1) % 10}" if row else "B1"


def draw_priors(panel: Panel, curves: dict[int, dict[str, Any]]) -> None:
    widest = max(curves.values(), key=lambda curve: curve["z"][-1] - curve["z"][0])
    drawn = [
        (widest, "nominal", colour_of(0)),
        *((c, "alternative", colour_of(at)) for at, c in curves.items()),
    ]
    heights = []
    seen: list[list[float]] = []
    for curve, name, colour in drawn:
        if curve[name] is None:
            continue
        density = np.array(curve[name], float)
        # Alternatives may share a prior, and the later curve must not hide the earlier.
        style = "C2" if curve[name] in seen else "C0"
        seen.append(curve[name])
        panel.line(name, curve["z"], density, color=colour, linestyle=style)
        if curve["discrete"]:
            panel.points(name, curve["z"], density, color=colour, size=3)
        heights.append(_height(np.array(curve["z"]), np.nan_to_num(density, posinf=0)))
    top = 1.05 * (max(heights, default=0) or 1)
    if widest["nominal"] is None:
        ends = [widest["z"][0], widest["z"][-1]]
        panel.line(
            "nominal", ends, top / 4, color=colour_of(0), linestyle="C1", label="improper prior"
        )
    if widest["draws"] is not None:
        panel.band("draws", widest["draws"], 0, top, color="B3", label="range of the nominal draws")
    panel.limits("y", 0, top)


def _height(z: Floats, density: Floats) -> float:
    """A curve's peak, unless that is a pole, which would flatten every other curve."""
    away = np.abs(z - z[density.argmax()]) > 0.01 * np.ptp(z)
    return float(min(density.max(), 2 * density[away].max(initial=0)) or density.max())
