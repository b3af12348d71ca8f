"""Everything that needs a card, in parts, the most valuable first. A part that fails does not stop the others."""

import argparse
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from bench import CORE, NOTHING_TIMED

VERDICTS = Path("build/gpu-check.txt")

PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
IN_PARALLEL = ["-n", "auto", "--maxprocesses", "8"] if importlib.util.find_spec("xdist") else []
KERNEL_TESTS = ["tests/test_elementwise.py", "tests/test_dropout.py", "tests/test_multinomial.py"]
CORE_TESTS = [*KERNEL_TESTS, "-k", "Frac or DivMods or MaskedFillScalar or not test_every_"]
BENCH = [sys.executable, "-m", "bench"]
# A query that answers "not ready" is no error, and the tests provoke real ones on purpose.
SANITIZER = ["compute-sanitizer", "--error-exitcode", "1", "--report-api-errors", "no"]
# Each command, and its seconds. The first two together take under ten minutes.
PARTS = {
    "core": ([*PYTEST, *IN_PARALLEL, *CORE_TESTS], 270),
    "core-bench": ([*BENCH, CORE], 270),
    "tests": ([*PYTEST, *IN_PARALLEL], 540),
    "nccl": ([*PYTEST, "tests/collectives/test_nccl.py", "-k", "real", "-rs"], 270),
    "large": ([*PYTEST, "-m", "large"], 540),
    "sanitizer": ([*SANITIZER, *PYTEST, *KERNEL_TESTS], 540),
    "bench": (BENCH, 540),
}


def run(command: list[str], seconds: int) -> str:
    has_card = bool(shutil.which("nvidia-smi"))
    if not shutil.which(command[0]):
        return f"skipped: there is no {command[0]}"
    if command[0] == SANITIZER[0] and not has_card:
        return "skipped: it needs NVIDIA's driver"
    if command is PARTS["nccl"][0] and not (has_card and subprocess.getoutput("nvidia-smi -L").count("GPU ") > 1):
        return "skipped: it needs two cards"
    environment = os.environ | {"ACLNN_GPU_BACKEND": "cuda", "PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, process_group=0) as child:
        try:
            status = child.wait(seconds if has_card else None)
        except subprocess.TimeoutExpired:
            return "FAILED: out of time"
        finally:
            if child.returncode is None:  # with its workers, which would disturb the next part's timings
                os.killpg(child.pid, signal.SIGKILL)
    if command[: len(BENCH)] == BENCH and status == NOTHING_TIMED:
        return "FAILED: nothing was timed" if has_card else "not timed: there is no card, so results were only checked"
    return f"FAILED: exit status {status}" if status else "passed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}; by default, all")
    parts = parser.parse_args().parts or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}; choose from {', '.join(PARTS)}")
    if run([sys.executable, "-m", "aclnn_gpu", "info"], 60) != "passed":
        return 1
    outcomes = {}
    VERDICTS.parent.mkdir(exist_ok=True)
    for part in parts:
        print(f"\n== {part}", flush=True)
        start = time.monotonic()
        outcomes[part] = f"{run(*PARTS[part])} ({time.monotonic() - start:.0f} s)"
        VERDICTS.write_text(summary := "".join(f"{name:11} {outcome}\n" for name, outcome in outcomes.items()))
        print(summary, flush=True)
    return any(outcome.startswith("FAILED") for outcome in outcomes.values())


if __name__ == "__main__":
    sys.exit(main())
