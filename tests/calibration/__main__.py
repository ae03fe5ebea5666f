"""Compare verdicts with the truth: `python -m tests.calibration [tuning | held-out]`."""

import argparse
import logging

import pandas as pd

from tests.calibration.cases import HELD_OUT, TUNING
from tests.calibration.run import run, tally

HALVES = {"tuning": TUNING, "held-out": HELD_OUT}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("half", nargs="?", choices=HALVES, default="held-out")
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()
logging.disable(logging.WARNING)
cases = pd.concat([run(model, arguments.seed) for model in HALVES[arguments.half]])
print(cases.to_string(index=False, float_format="%.2f"), tally(cases).to_string(), sep="\n\n")
