"""A marginal from its density alone, by quadrature on a mesh that finds the mass."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.line import Line
from pymc_sensitivity.stats.marginals.tails import FromTails, Tails, score_of_tails

#: The mesh ends where the square of a value would overflow, or a value would round to an edge.
_REACH, _REACH_BESIDE_EDGE = 340.0, 34.0
_VALUES_AT_ONCE, _MOST_KEPT = 400_000, 40_000
_GAUSS_NODES, _GAUSS_WEIGHTS = np.polynomial.legendre.leggauss(5)


@dataclass(frozen=True, eq=False)
class Integrated(FromTails):
    """A density that need not be normalised. Results are NaN where it does not integrate."""

    #: Called with values shaped (row, n) and with each parameter shaped (row, 1).
    log_density: Callable[..., Floats]
    parameters: tuple[Floats, ...]
    lower: Floats
    upper: Floats

    @property
    def support(self) -> tuple[Floats, Floats]:
        return self.lower, self.upper

    def logpdf(self, z: Floats) -> Floats:
        return self._by_row(z, _Mesh.logpdf)[0]

    def log_tails(self, z: Floats) -> Tails:
        below, above = self._by_row(z, _Mesh.log_tails)
        return below, above

    @cached_property
    def _rows(self) -> list[Floats]:
        return list(np.broadcast_arrays(self.lower, self.upper, *self.parameters))

    def _meshes(self) -> Iterator["_Mesh"]:
        columns = [np.reshape(array, (-1, 1)) for array in self._rows]
        n_rows = len(columns[0])
        n_nodes = 1024 if n_rows <= 32 else 96
        step = _VALUES_AT_ONCE // n_nodes
        for start in range(0, n_rows, step):
            lower, upper, *parameters = (column[start : start + step] for column in columns)
            yield _Mesh(self.log_density, parameters, Line(lower, upper), n_nodes)

    @cached_property
    def _kept_meshes(self) -> list["_Mesh"]:
        return list(self._meshes())

    def _by_row(self, z: Floats, method: Callable[..., tuple[Floats, ...]]) -> list[Floats]:
        """Apply a mesh's method, with one row for each distinct set of parameters."""
        rows = self._rows[0]
        shape = np.broadcast_shapes(np.shape(z), rows.shape)
        varying = [axis for axis in range(-rows.ndim, 0) if rows.shape[axis] > 1]
        leading = list(range(len(varying)))
        arranged = np.moveaxis(np.broadcast_to(z, shape), varying, leading)
        table, start, parts = arranged.reshape(rows.size, -1), 0, []
        for mesh in self._kept_meshes if rows.size <= _MOST_KEPT else self._meshes():
            values = table[start : start + len(mesh.nodes)]
            pieces = np.array_split(values, 1 + values.size // _VALUES_AT_ONCE, axis=1)
            parts.append(np.concatenate([method(mesh, piece) for piece in pieces], axis=2))
            start += len(mesh.nodes)
        return [
            np.moveaxis(result.reshape(arranged.shape), leading, varying)
            for result in np.concatenate(parts, axis=1)
        ]


class _Mesh:
    """Nodes on the real line, a row for each density, with both tails at every node."""

    def __init__(
        self, log_density: Callable[..., Floats], parameters: list[Floats], line: Line, n_nodes: int
    ) -> None:
        self._log_density, self._parameters, self._line = log_density, parameters, line
        start, end = (
            np.arcsinh(np.where(np.isfinite(edge) & (edge != 0), _REACH_BESIDE_EDGE, _REACH))
            for edge in (line.lower, line.upper)
        )
        with np.errstate(all="ignore"):
            self.nodes = self._adapt(np.sinh(-start + (start + end) * np.linspace(0, 1, n_nodes)))
            below, above = _tails_at_nodes(self._mass(self.nodes[:, :-1], self.nodes[:, 1:]))
            at_ends = self._on_line(self.nodes[:, [0, -1]]).max(axis=1, keepdims=True)
            self._total = np.where(at_ends < below[:, -1:] - 9, below[:, -1:], np.nan)
        self._below, self._above = below, above

    def logpdf(self, z: Floats) -> tuple[Floats]:
        outside = (z < self._line.lower) | (z > self._line.upper)
        return (np.where(outside, -np.inf, self._unnormalised(z)) - self._total,)

    def log_tails(self, z: Floats) -> Tails:
        t = self._line.forward(np.clip(z, self._line.lower, self._line.upper))
        t = np.clip(t, self.nodes[:, :1], self.nodes[:, -1:])
        cell = _cell_of(self.nodes, t)
        start, end = _pick(self.nodes, cell), _pick(self.nodes, cell + 1)
        below, above = _pick(self._below, cell), _pick(self._above, cell + 1)
        lower_half = below < above
        with np.errstate(all="ignore"):
            part = self._mass(np.where(lower_half, start, t), np.where(lower_half, t, end))
            near = np.logaddexp(np.minimum(below, above), part) - self._total
            near = np.where(np.isnan(z), np.nan, near)
            far = np.log1p(-np.exp(near))
        return np.where(lower_half, near, far), np.where(lower_half, far, near)

    def _unnormalised(self, z: Floats) -> Floats:
        with np.errstate(all="ignore"):
            density = self._log_density(z, *self._parameters)
        return np.where(np.isfinite(density), density, -np.inf)

    def _on_line(self, t: Floats) -> Floats:
        return self._unnormalised(self._line.backward(t)) + self._line.log_slope(t)

    def _mass(self, start: Floats, end: Floats) -> Floats:
        half = (end - start) / 2
        points = (start + half)[:, None] + half[:, None] * _GAUSS_NODES[:, None]
        logs = self._on_line(points.reshape(len(points), -1)).reshape(points.shape)
        peak = np.maximum(logs.max(axis=1), -1e300)
        return np.asarray(peak + np.log(half * (_GAUSS_WEIGHTS @ np.exp(logs - peak[:, None]))))

    def _adapt(self, nodes: Floats) -> Floats:
        """Move the nodes until they are about evenly spread in normal score."""
        even = np.linspace(0, 1, nodes.shape[1])
        for attempt in range(12):
            logs = np.maximum(self._on_line(nodes), -1e300)
            drop = np.clip(np.abs(np.diff(logs)), 1e-9, 30)
            mass = np.maximum(logs[:, 1:], logs[:, :-1])
            mass = mass - mass.max(axis=1, keepdims=True)
            mass += np.log(np.diff(nodes) * -np.expm1(-drop) / drop)
            below, above = _tails_at_nodes(mass)
            score = score_of_tails(below - below[:, -1:], above - below[:, -1:])
            spread = np.arcsinh(np.clip(score, -40, 40) / 4) / (2 * np.arcsinh(10)) + 0.5
            # The score hardly moves on the flank of a mode that faces another.
            steep = np.cumsum(drop * np.exp((mass - below[:, -1:]) / 4), axis=1)
            steep = np.pad(steep / steep[:, -1:], ((0, 0), (1, 0)))
            # The outermost cells run to infinite score, so they always take a large share.
            if attempt and np.diff(spread + steep / 2)[:, 4:-4].max() < 5 / len(even):
                break
            progress = 0.55 * spread + 0.2 * steep + 0.25 * even
            cell = _cell_of(progress, np.broadcast_to(even, nodes.shape))
            start, end = _pick(progress, cell), _pick(progress, cell + 1)
            fraction = np.clip((even - start) / (end - start), 0, 1)
            nodes = _pick(nodes, cell) + fraction * _pick(np.diff(nodes), cell)
        return nodes


def _tails_at_nodes(cell_mass: Floats) -> Tails:
    empty = np.full((len(cell_mass), 1), -np.inf)
    below = np.logaddexp.accumulate(np.hstack([empty, cell_mass]), axis=1)
    above = np.logaddexp.accumulate(np.hstack([empty, cell_mass[:, ::-1]]), axis=1)
    return below, above[:, ::-1]


def _pick(table: Floats, columns: Ints) -> Floats:
    return np.take_along_axis(table, columns, axis=1)


def _cell_of(nodes: Floats, points: Floats) -> Ints:
    """`searchsorted`, row by row."""
    last = nodes.shape[1] - 2
    cell = np.zeros(points.shape, dtype=int)
    for bit in reversed(range(last.bit_length())):
        trial = np.minimum(cell + (1 << bit), last)
        cell = np.where(_pick(nodes, trial) <= points, trial, cell)
    return cell
