"""Runs trials, prints those whose verdict has changed, and rewrites the expectations and the docs' table."""

import argparse
import random
import re
import sys

from . import isolation, records
from .judging import PASSES


def main():
    parser = argparse.ArgumentParser("opinfo", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help='a regular expression to find in "ENTRY COLUMN VERDICT"')
    parser.add_argument("--check", type=int, metavar="N", help="only try N of those that passed, and write nothing")
    options = parser.parse_args()

    expected, seen = records.read(), {}
    chosen = [trial for trial in expected if re.search(options.pattern, " ".join([*trial, expected[trial].verdict]))]
    if options.check:
        chosen = [trial for trial in chosen if expected[trial].verdict == PASSES]
        chosen = sorted(chosen, key=lambda trial: random.Random(str(trial)).random())[: options.check]
    try:
        for trial, outcome in isolation.outcomes(chosen):
            seen[trial] = outcome
            if outcome.verdict != expected[trial].verdict:
                print(*trial, *outcome, flush=True)
    finally:
        if not options.check:
            records.write(expected | seen)
            print(records.table(expected | seen))
    return any(expected[trial].verdict == PASSES != outcome.verdict for trial, outcome in seen.items())


sys.exit(main())
