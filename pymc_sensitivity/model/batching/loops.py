"""Operations with a graph inside, which PyTensor would run once for each draw or element."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply, Variable

from pymc_sensitivity.model.batching.arrays import Step, common, count_draws, is_array, spread
from pymc_sensitivity.model.compat import core_node, inner_graph

#: Makes a step from a graph's inputs, its outputs, and whether each input has draws.
Compiler = Callable[[Sequence[Variable], Sequence[Variable], Sequence[bool]], Step]


def blockwise(node: Apply, compiler: Compiler) -> Step:
    """Treat the batch axes of an operation as more draws of its core."""
    core = core_node(node)
    run = compiler(core.inputs, core.outputs, [True] * len(core.inputs))
    edge = node.op.batch_ndim(node) + 1

    def step(*args: Any) -> list[Any]:
        batch = np.broadcast_shapes(*(a.shape[:edge] for a in args))
        flat = [
            a.reshape(1, *a.shape[edge:])
            if prod(a.shape[:edge]) == 1
            else np.broadcast_to(a, batch + a.shape[edge:]).reshape(prod(batch), *a.shape[edge:])
            for a in args
        ]
        return [spread(r, prod(batch)).reshape(batch + r.shape[1:]) for r in run(*flat)]

    return step


def scan(node: Apply, batched: Sequence[bool], compiler: Compiler) -> Step:
    """Step through time once, with all draws together."""
    info, graph = node.op.info, inner_graph(node.op)
    taps_read = [*info.mit_mot_in_slices, *info.mit_sot_in_slices, *info.sit_sot_in_slices]
    taps_written = [*info.mit_mot_out_slices]
    taps_written += [(0,)] * (len(taps_read) - len(taps_written))
    states_in = graph.inputs[info.n_seqs : len(graph.inputs) - info.n_non_seqs]
    n_carried = len(states_in) - sum(map(len, taps_read))
    edges = np.cumsum([0, info.n_seqs, len(taps_read), n_carried, info.n_nit_sot])
    with_draws = [
        *batched[1 : 1 + info.n_seqs],
        *map(is_array, states_in),
        *batched[1 + edges[-1] :],
    ]
    advance = compiler(graph.inputs, graph.outputs, with_draws)
    collected_ndims = [v.type.ndim for v in node.op.outer_nitsot_outs(node.outputs)]

    def step(n_steps: Any, *args: Any) -> list[Any]:
        n, length = count_draws(*args), int(common(n_steps))
        sequences, initial, carried, _, fixed = (
            list(args[a:b]) for a, b in zip(edges, [*edges[1:], None], strict=True)
        )
        # Time goes first, so that each step reads and writes contiguous memory.
        states = [np.array(np.moveaxis(spread(x, n), 1, 0), order="C") for x in initial]
        collected: list[list[Any]] = [[] for _ in range(info.n_nit_sot)]
        for t in range(length):
            past = [
                state[t - min(taps) + tap]
                for state, taps in zip(states, taps_read, strict=True)
                for tap in taps
            ]
            inputs = [*(sequence[:, t] for sequence in sequences), *past, *carried, *fixed]
            # Copied, since an output may be a view of a state that is about to be overwritten.
            results = iter([
                r.copy() if isinstance(r, np.ndarray) and r.base is not None else r
                for r in advance(*inputs)
            ])  # fmt: skip
            for state, read, written in zip(states, taps_read, taps_written, strict=True):
                for tap in written:
                    state[t - min(read) + tap] = next(results)
            for values in collected:
                values.append(spread(next(results), n))
            carried = list(results)
            if info.as_while and common(carried.pop()):
                states = [state[: len(state) - (length - t - 1)] for state in states]
                break
        stacked = [
            np.stack(values, axis=1) if values else np.empty((n,) + (0,) * ndim)
            for values, ndim in zip(collected, collected_ndims, strict=True)
        ]
        return [*(np.moveaxis(state, 0, 1) for state in states), *stacked, *carried]

    return step
