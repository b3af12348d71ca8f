"""Runs the benchmarks for the back end in use, and keeps the results in bench/results."""

import argparse
import importlib.metadata
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from aclnn_gpu.cli.info import versions
from aclnn_gpu.runtime.device import system

from . import report

RESULTS = Path(__file__).parent / "results"


def measure(label: str, pattern: str, **environment: str) -> dict[str, Any]:
    """In a child process, because the number of threads is fixed at start-up."""
    print(f"\n{label}\n{report.line(report.COLUMNS)}")
    command, results = [sys.executable, "-m", "bench.measure", pattern], []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | environment) as child:
        for line in child.stdout or ():
            results.append(json.loads(line))
            print(report.line(report.cells(results[-1])), flush=True)
    if child.returncode:
        sys.exit("A case failed.")
    return {"label": label, "results": results}


def processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", cpuinfo)
    return (model[1] if model else os.uname().machine) + " with AVX-512" * ("avx512f" in cpuinfo)


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only cases with this in their name; keep nothing")
    parser.add_argument("--output", type=Path, default=RESULTS, help="the folder for the results and the chart")
    options = parser.parse_args()

    device = system().devices[0].native
    if system().backend.name == "cuda":
        hardware, runs = device.name, [measure("timed with events", options.pattern)]
    else:
        hardware, runs = processor_name(), [measure("one thread", options.pattern, ACLNN_GPU_THREADS="1")]
        runs += [measure(f"{device.processors} threads", options.pattern)] if device.processors > 1 else []
    if options.pattern:
        return
    if "ours" not in runs[0]["results"][0]:
        print("\nPyTorch cannot use this device, so the cases were checked at a small size and not timed.")
        return

    commit = subprocess.getoutput("git rev-parse --short HEAD 2>/dev/null") or "unknown"
    packages = versions() | {"torch": importlib.metadata.version("torch")}
    record = {"hardware": hardware, "commit": commit, "versions": packages, "runs": runs}
    path = options.output / (re.sub(r"\W+", "-", hardware.lower()).strip("-") + ".json")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(record, indent=1) + "\n")
    report.draw_chart(record, path.with_suffix(".png"))
    print(f"\nWrote {path} and its chart. `make generate` brings the docs up to date.")


if __name__ == "__main__":
    main()
