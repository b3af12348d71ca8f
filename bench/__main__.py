"""Runs the benchmarks for the back end in use, and keeps the results in bench/results."""

import argparse
import importlib.metadata
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from aclnn_gpu.cli.info import versions
from aclnn_gpu.runtime.device import system

from . import CORE, NOTHING_TIMED, report

RESULTS = Path(__file__).parent / "results"


def measure(label: str, pattern: str, environment: dict[str, str]) -> Iterator[dict[str, Any]]:
    """In a child process, because the number of threads is fixed at start-up."""
    print(f"\n{label}\n{report.line(report.COLUMNS)}")
    command = [sys.executable, "-m", "bench.measure", pattern]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | environment) as child:
        for result in map(json.loads, child.stdout or ()):
            print(report.line(report.cells(result)), flush=True)
            yield result
    if child.returncode:
        sys.exit("A case failed.")


def processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", cpuinfo)
    return (model[1] if model else os.uname().machine) + " with AVX-512" * ("avx512f" in cpuinfo)


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    choice = f"`{CORE}` for the five core operators; otherwise run only cases with this in their name, and keep nothing"
    parser.add_argument("pattern", nargs="?", default="", help=choice)
    parser.add_argument("--output", type=Path, default=RESULTS, help="the folder for the results and the chart")
    options = parser.parse_args()

    device = system().devices[0].native
    if system().backend.name == "cuda":
        hardware, runs = device.name, {"timed with events": {}}
    else:
        hardware, runs = processor_name(), {"one thread": {"ACLNN_GPU_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}}
        runs |= {f"{device.processors} threads": {}} if device.processors > 1 else {}
    commit = subprocess.getoutput("git rev-parse --short HEAD 2>/dev/null") or "unknown"
    packages = versions() | {"torch": importlib.metadata.version("torch")}
    record: dict[str, Any] = {"hardware": hardware, "commit": commit, "versions": packages, "runs": []}
    path = options.output / (re.sub(r"\W+", "-", f"{hardware} {options.pattern}".lower()).strip("-") + ".json")

    is_kept, has_timed = options.pattern in ("", CORE, *["model"] * (system().backend.name == "cuda")), False
    for label, environment in runs.items():
        record["runs"].append({"label": label, "results": []})
        for result in measure(label, options.pattern, environment):
            record["runs"][-1]["results"].append(result)
            has_timed |= "ours" in result
            if is_kept and has_timed:  # after each case, as the run may be cut short
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(json.dumps(record, indent=1) + "\n")
    if not has_timed:
        print("\nNothing was timed: no case has that name, or the GPU is simulated and cases were only checked.")
        return NOTHING_TIMED
    if is_kept:
        report.draw_chart(record, path.with_suffix(".png"))
        print(f"\nWrote {path}. `make generate` brings the docs up to date.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
