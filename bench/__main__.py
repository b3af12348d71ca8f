"""Runs the benchmarks for the back end in use, and keeps the results in bench/results."""

import argparse
import os
import re
import sys
from pathlib import Path

from aclnn_gpu.runtime.device import system

from . import CORE, LAYERS, OTHERS, machine, report
from .pool import Pool

RESULTS = Path(__file__).parent / "results"


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    choice = (
        f"{CORE}, {LAYERS} or {OTHERS} for a group; otherwise run only cases with this in their name, and keep nothing"
    )
    parser.add_argument("pattern", nargs="?", default="", help=choice)
    parser.add_argument("--output", type=Path, default=RESULTS, help="the folder for the results and the chart")
    options = parser.parse_args()

    if machine.is_gpu():
        runs = {report.ON_A_CARD: {}}
    else:  # the number of threads is fixed when a process starts
        runs, threads = (
            {"one thread": {"ACLNN_GPU_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}},
            system().devices[0].native.processors,
        )
        runs |= {f"{threads} threads": {}} if threads > 1 else {}
    record, results = machine.description() | {"runs": []}, []
    path = options.output / (
        re.sub(r"\W+", "-", f"{record['hardware']} {options.pattern}".lower()).strip("-") + ".json"
    )

    is_kept, has_timed = options.pattern in ("", CORE, LAYERS, OTHERS, *["model"] * machine.is_gpu()), False
    for label, environment in runs.items():
        print(f"\n{label}\n{report.line(report.COLUMNS)}", flush=True)
        record["runs"].append({"label": label, "results": []})
        for result in Pool(
            [sys.executable, "-m", "bench.measure", options.pattern], os.environ | environment
        ).results():
            print(report.shown(result), flush=True)
            results.append(result)
            record["runs"][-1]["results"].append(result)
            has_timed |= "ours" in result
            if is_kept and has_timed:  # after each case, as the run may be cut short
                report.save(record, path)
    if not has_timed:
        print("\nNothing was timed: no case has that name, or the GPU is simulated and cases were only checked.")
    elif is_kept:
        report.draw_chart(record, path.with_suffix(".png"))
        print(f"\nWrote {path}. `make generate` brings the docs up to date.")
    if failed := [result["case"] for result in results if "failed" in result]:
        print(f"\nFAILED: {'; '.join(failed)}")
    return bool(failed) or not has_timed


if __name__ == "__main__":
    sys.exit(main())
