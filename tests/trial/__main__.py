"""The trial against long refits: `python -m tests.trial tuning|held-out [model ...]`."""

import argparse
import logging

from tests.trial import run, verdicts
from tests.trial.references import chosen_studies, stored

PARTS = {
    "what-if": (run.answers, run.scores, run.failures),
    "verdicts": (verdicts.pairs, verdicts.scores, verdicts.failures),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", choices=PARTS, help="run one part of the trial")
parser.add_argument("-v", "--verbose", action="store_true", help="list what is wrong or refused")
arguments, studies = chosen_studies(parser)
logging.disable(logging.WARNING)
references = stored(arguments.half).sort_index()
for part in [arguments.only] if arguments.only else PARTS:
    measure, scores, failures = PARTS[part]
    table = measure(studies, references)
    print(scores(table), end="\n\n", flush=True)
    if arguments.verbose:
        print(failures(table), end="\n\n", flush=True)
