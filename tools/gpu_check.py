"""Everything that needs a card, in parts. A part that fails does not stop the others."""

import argparse
import importlib.util
import os
import shutil
import subprocess
import sys
import time

SECONDS_PER_PART = 470

PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
IN_PARALLEL = ["-n", "auto", "--maxprocesses", "8"] if importlib.util.find_spec("xdist") else []
KERNEL_TESTS = ["tests/test_elementwise.py", "tests/test_dropout.py", "tests/test_multinomial.py"]
# A query that answers "not ready" is no error, and the tests provoke real ones on purpose.
SANITIZER = ["compute-sanitizer", "--error-exitcode", "1", "--report-api-errors", "no"]
PARTS = {
    "tests": [*PYTEST, *IN_PARALLEL],
    "large": [*PYTEST, "-m", "large"],
    "sanitizer": [*SANITIZER, *PYTEST, *KERNEL_TESTS],
    "bench": [sys.executable, "-m", "bench"],
}


def run(command: list[str]) -> str:
    if not shutil.which(command[0]):
        return f"skipped: there is no {command[0]}"
    if command[0] == SANITIZER[0] and not shutil.which("nvidia-smi"):
        return "skipped: it needs NVIDIA's driver"
    try:
        environment = os.environ | {"ACLNN_GPU_BACKEND": "cuda", "PYTHONUNBUFFERED": "1"}
        status = subprocess.run(command, env=environment, timeout=SECONDS_PER_PART).returncode
    except subprocess.TimeoutExpired:
        return "FAILED: out of time"
    return f"FAILED: exit status {status}" if status else "passed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}; by default, all")
    parts = parser.parse_args().parts or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}; choose from {', '.join(PARTS)}")
    if run([sys.executable, "-m", "aclnn_gpu", "info"]) != "passed":
        return 1
    outcomes = {}
    for part in parts:
        print(f"\n== {part}", flush=True)
        start = time.monotonic()
        outcomes[part] = f"{run(PARTS[part])} ({time.monotonic() - start:.0f} s)"
    print(*(f"{part:10} {outcome}" for part, outcome in outcomes.items()), sep="\n")
    return any(outcome.startswith("FAILED") for outcome in outcomes.values())


if __name__ == "__main__":
    sys.exit(main())
