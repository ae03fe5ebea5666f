"""The benchmark: `python -m tests.benchmarks [PART ...]`. It prints Markdown tables."""

import argparse
import logging
import os
import warnings

# One thread, so that CPU time is wall time and the ratios hold on any number of cores.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", NUMBA_NUM_THREADS="1")

import pymc as pm

from tests.benchmarks import accuracy, batching, belonging, calls, leaving_out, refits, speed

PARTS = {
    "accuracy": accuracy.run,
    "peer": speed.peer,
    "first-call": speed.first_call,
    "batching": batching.run,
    "growth": speed.growth,
    "attach": speed.attaching,
    "calls": calls.run,
    "refits": refits.run,
    "groups": leaving_out.groups,
    "observations": leaving_out.observations,
    "belonging": belonging.run,
    "samplers": belonging.samplers,
}


def markdown(table):
    table = table.reset_index().rename(columns={"index": ""})
    rows = [
        [f"{float(f'{x:.3g}'):,g}" if isinstance(x, float) else str(x) for x in row]
        for row in table.values
    ]
    lines = [table.columns, ["---"] * table.shape[1], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default, all")
    logging.disable(logging.WARNING)
    warnings.filterwarnings("ignore", module="arviz_stats")
    for name in parser.parse_args().parts or PARTS:
        print(f"\n## {name}, PyMC {pm.__version__}\n\n{markdown(PARTS[name]())}", flush=True)


main()
