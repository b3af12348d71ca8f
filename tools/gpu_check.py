"""Everything that needs a card, in parts, the most valuable first. A part that fails does not stop the others.

NPU_PYTHON names an interpreter that has torch_npu.
"""

import argparse
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from bench import CORE, NOTHING_TIMED

VERDICTS = Path("build/gpu-check.txt")

NPU_PYTHON = os.environ.get("NPU_PYTHON") or "NPU_PYTHON"
IN_PARALLEL = ["-n", "auto", "--maxprocesses", "8", "--dist", "worksteal"] if importlib.util.find_spec("xdist") else []
QUIETLY = ["-m", "pytest", "-q", "-p", "no:cacheprovider"]
PYTEST = [sys.executable, *QUIETLY]
TESTS = [*PYTEST, *IN_PARALLEL]
NPU_TESTS = [NPU_PYTHON, "-m", "aclnn_gpu", "run", "--", NPU_PYTHON, *QUIETLY, *IN_PARALLEL]
BENCH = [sys.executable, "-m", "bench"]
LLAMA = [sys.executable, "tools/llama"]
# A query that answers "not ready" is no error, and the tests provoke real ones on purpose.
SANITIZER = ["compute-sanitizer", "--error-exitcode", "1", "--report-api-errors", "no"]

CORE_TESTS = ["tests/test_elementwise.py", "tests/test_dropout.py", "tests/test_multinomial.py"]
STEP_TESTS = [f"tests/operators/test_{name}.py" for name in ("matmul", "attention", "norm", "scanning", "sorting")]
STEP_TESTS += ["tests/operators/test_reduction.py", "tests/operators/test_indexing.py"]
RUNTIME_TESTS = ["tests/runtime", "tests/arrays", "tests/diagnostics", "tests/collectives"]
EXAMPLES, MODELS = "tests/operators/test_examples.py", "tests/npu/test_models.py"


def without(*paths: str) -> list[str]:
    return [f"--ignore={path}" for path in paths]


class Part(NamedTuple):
    command: list[str]
    seconds: int = 540
    is_whole: bool = False  # where the suite would give a GPU only a slice
    cards: int = 0  # that it needs; with none, it can run on a simulator
    tools: tuple[str, ...] = ()


PARTS = {
    "core": Part([*TESTS, *CORE_TESTS, "-k", "Frac or DivMods or MaskedFillScalar or not test_every_"], 270),
    "core-bench": Part([*BENCH, CORE], 270),
    "steps": Part([*TESTS, *STEP_TESTS]),
    "models": Part([*NPU_TESTS, MODELS], is_whole=True),
    "examples": Part([*TESTS, f"{EXAMPLES}::test_values"], is_whole=True),
    "runtime": Part([*TESTS, *RUNTIME_TESTS]),
    "llama": Part([*LLAMA, "quick"], tools=("cmake", "ninja")),
    "model-bench": Part([*BENCH, "model"], cards=1, tools=(NPU_PYTHON,)),
    "nccl": Part([*PYTEST, "tests/collectives/test_nccl.py", "-k", "real", "-rs"], 270, cards=2),
    "torch": Part([*NPU_TESTS, "tests/npu", *without(MODELS)]),
    "operators": Part([*TESTS, "tests/operators", *without(*STEP_TESTS)]),
    "stress": Part([*TESTS, "tests/stress"]),
    "tests": Part([*TESTS, "tests", *without("tests/operators", "tests/stress", *RUNTIME_TESTS)]),
    "large": Part([*PYTEST, "-m", "large"]),
    "sanitizer": Part([*SANITIZER, *TESTS, *CORE_TESTS, *STEP_TESTS], cards=1),
    "bench": Part(BENCH),
}


def count_cards() -> int:
    listing = subprocess.getoutput("nvidia-smi -L") if shutil.which("nvidia-smi") else ""
    return sum(line.startswith("GPU ") for line in listing.splitlines())


def run(part: Part) -> str:
    command, cards = part.command, count_cards()
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for tool in (command[0], *part.tools):
        if not shutil.which(tool, path=path):
            return f"skipped: there is no {tool}"
    if cards < part.cards:
        return f"skipped: it needs {'two cards' if part.cards > 1 else 'a card'}"
    environment = os.environ | {"ACLNN_GPU_BACKEND": "cuda", "PYTHONUNBUFFERED": "1", "PATH": path}
    if part.is_whole and cards:
        environment["SOAK"] = "1"
    if NPU_PYTHON not in part.tools:  # or every run of the benchmarks would take in the models
        environment.pop("NPU_PYTHON", None)
    with subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, process_group=0) as child:
        try:
            status = child.wait(part.seconds if cards else None)
        except subprocess.TimeoutExpired:
            return "FAILED: out of time; what was compiled is kept, so it will get further next time"
        finally:
            if child.returncode is None:  # with its workers, which would disturb the next part's timings
                os.killpg(child.pid, signal.SIGKILL)
    if command[: len(BENCH)] == BENCH and status == NOTHING_TIMED:
        return "FAILED: nothing was timed" if cards else "not timed: there is no card, so results were only checked"
    return f"FAILED: exit status {status}" if status else "passed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}; by default, all")
    parts = parser.parse_args().parts or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}; choose from {', '.join(PARTS)}")
    if run(Part([sys.executable, "-m", "aclnn_gpu", "info"], 60)) != "passed":
        return 1
    outcomes = {}
    VERDICTS.parent.mkdir(exist_ok=True)
    for part in parts:
        print(f"\n== {part}", flush=True)
        start = time.monotonic()
        outcomes[part] = f"{run(PARTS[part])} ({time.monotonic() - start:.0f} s)"
        VERDICTS.write_text(summary := "".join(f"{name:12} {outcome}\n" for name, outcome in outcomes.items()))
        print(summary, flush=True)
    return any(outcome.startswith("FAILED") for outcome in outcomes.values())


if __name__ == "__main__":
    sys.exit(main())
