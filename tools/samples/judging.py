"""What becomes of a program. Most that cannot run are found out by reading them."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Collection
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from aclnn_gpu.core.soc import Product
from aclnn_gpu.ops import OPERATORS

from .sdk import Sdk
from .vendor import Program


class Outcome(StrEnum):
    PASSED = "Runs"
    SEVERAL_DEVICES = "Needs several devices"
    OUTSIDE = "Needs files, sockets or other programs"
    NOT_FOR_A2 = "Needs an operator that we and Atlas A2 lack"
    NO_OPERATOR = "Needs another operator that we lack"
    NO_FUNCTION = "Needs a header or a function that we lack"
    NOT_BUILT = "Does not compile"
    REFUSED = "Makes a call that we refuse"
    SKIPPED = "Skips itself, or calls no operator"
    FAILED = "Prints a failure, or exits with one"
    CRASHED = "Crashes, or runs out of time"
    PENDING = "Not tried"


class Verdict(NamedTuple):
    outcome: Outcome
    cause: str = ""


_REACHES_OUT = re.compile(
    r"\b(system|popen|fork|exec[lv]p?e?|dlopen|socket|f?open|remove|unlink)\s*\(|\b[io]?fstream\s+\w"
)
_OUR_ERROR = re.compile(r"\[ERROR\] aclnn-gpu: (.*)")
# A tally of no failures, and a release of NULL or a second one, whose status the program ignores.
_HARMLESS = re.compile(
    r"pass\w*[^a-z\n]*(\b0 fail\w*|fail\w* ?[=:] ?0\b)|\[ERROR\] aclnn-gpu: acl(rtFree|Destroy\w+): .*",
    re.IGNORECASE,
)
_FAILURE = re.compile(r"^.*(fail|error|mismatch|失败|错误).*", re.IGNORECASE | re.MULTILINE)
_SKIP = re.compile(r"^.*\bskip.*", re.IGNORECASE | re.MULTILINE)
_VARIABLES = {"ASCEND_SLOG_PRINT_TO_STDOUT": "1", "ACLNN_GPU_CPU_DEVICES": "8"}  # some choose a device other than 0
_PRECOMPILED = ("iostream", "vector", "memory")
_COMPILER = ("c++", "-O0", "-w", "-pipe", "-pthread", *["-fuse-ld=gold"] * bool(shutil.which("ld.gold")))


def read(program: Program, sdk: Sdk, absent_from_a2: Collection[str]) -> Verdict | None:
    """None if only a run can tell."""
    if any(name.startswith("Hccl") for name in program.calls):
        return Verdict(Outcome.SEVERAL_DEVICES)
    if missing := sorted(program.operators - OPERATORS.keys()):
        is_foreign = any(name in absent_from_a2 for name in missing)
        return Verdict(Outcome.NOT_FOR_A2 if is_foreign else Outcome.NO_OPERATOR, " ".join(missing))
    if call := _REACHES_OUT.search(program.code):
        return Verdict(Outcome.OUTSIDE, call[0])
    for header in program.includes:
        if re.search("acl|opdev|securec", header) and not sdk.find(header):
            return Verdict(Outcome.NO_FUNCTION, header)
    return None if program.operators else Verdict(Outcome.SKIPPED)


class Runner:
    def __init__(self, sdk: Sdk, folder: Path, seconds: float) -> None:
        self._sdk, self._folder, self._seconds = sdk, folder, seconds
        folder.mkdir(parents=True, exist_ok=True)

    def judge(self, program: Program) -> Verdict:
        executable = self._folder / program.digest
        with tempfile.TemporaryDirectory() as empty:
            if not executable.exists() and (failure := self._build(program, executable)):
                return failure
            try:
                done = subprocess.run(
                    [executable],
                    cwd=empty,
                    env=self._sdk.environment | _VARIABLES | _product_for(program),
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    timeout=self._seconds,
                )
            except subprocess.TimeoutExpired:
                return Verdict(Outcome.CRASHED, f"over {self._seconds:g} s")
        return _verdict_of(done.returncode, done.stdout.decode(errors="replace"))

    def _build(self, program: Program, executable: Path) -> Verdict | None:
        partial = executable.with_suffix(".partial")
        options = [f"-I{folder}" for folder in (*self._sdk.include_path, program.path.parent)]
        # Only headers that it includes anyway, so that no missing include is hidden.
        if standard := [name for name in _PRECOMPILED if name in program.includes]:
            options += ["-include", str(self._precompiled(standard))]
        command = [*_COMPILER, *options, "-xc++", "-", "-o", str(partial), "-lopapi", "-lascendcl", "-lnnopbase"]
        built = subprocess.run(command, input=program.source, env=self._sdk.environment, capture_output=True, text=True)
        if not built.returncode:
            shutil.move(partial, executable)
            return None
        error = re.search(r"(error: |undefined reference).*", built.stderr)
        is_undeclared = re.search(r"\W(acl|ACL_)\w+\W (was not declared|is not a member)", built.stderr)
        return Verdict(Outcome.NO_FUNCTION if is_undeclared else Outcome.NOT_BUILT, error[0] if error else built.stderr)

    def _precompiled(self, names: list[str]) -> Path:
        header = self._folder / f"{'-'.join(names)}.h"
        if not header.with_suffix(".h.gch").exists():
            header.write_text("".join(f"#include <{name}>\n" for name in names))
            subprocess.run([*_COMPILER, "-xc++-header", header, "-o", header.with_suffix(".h.gch")], check=True)
        return header


def _product_for(program: Program) -> dict[str, str]:
    """Atlas A2, unless only other products have its operators."""
    supports = [OPERATORS[name].support for name in program.operators]
    products = [product for product in Product if all(product in support.products for support in supports)]
    return {"ACLNN_GPU_SOC": f"Ascend{products[0].value[0]}"} if products and Product.A2 not in products else {}


def _verdict_of(status: int, output: str) -> Verdict:
    """Many programs return 0 whatever happens, and some do not even look at a status."""
    output = _HARMLESS.sub("", output)
    if refusal := _OUR_ERROR.search(output):
        return Verdict(Outcome.REFUSED, refusal[1])
    if status < 0:
        return Verdict(Outcome.CRASHED, f"signal {-status}")
    if (failure := _FAILURE.search(output)) or status:
        return Verdict(Outcome.FAILED, failure[0] if failure else f"status {status}")
    if skip := _SKIP.search(output):
        return Verdict(Outcome.SKIPPED, skip[0])
    return Verdict(Outcome.PASSED)
