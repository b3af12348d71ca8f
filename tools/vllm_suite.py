"""Runs vllm-ascend's own single-card tests of its operators and Triton kernels.

This downloads them to build/vllm. Each file has a process to itself, as a kernel that fails spoils its context.
"""

import argparse
import gc
import os
import re
import subprocess
import sys
from collections import Counter
from importlib.metadata import version
from pathlib import Path
from xml.etree import ElementTree

import pytest

from bench.vllm_server import PRIVATE

from .suites import BUILD, PYTEST_OPTIONS, Failure, downloaded, expect_failures

RELEASE = "0.23.0"
WORK = BUILD / "vllm"

_OPS = Path("tests/e2e/nightly/single_node/ops")
_SECONDS_FOR_A_FILE = 1800

# It imports causal_conv1d_fn, which this release does not have.
_UNIMPORTABLE = "triton/test_causal_conv1d.py"
# docs/vllm.md has the evidence.
_EXPECTED: list[Failure] = [
    ("test_fused_qkvzba", "Can't instantiate abstract class", "the test instantiates an abstract class of vLLM's"),
    ("test_hamming_dist_top_k", "aclnnHammingDistTopK .* not in libopapi", "we lack aclnnHammingDistTopK"),
    ("test_triton_fusion_ops", "FwdH .* not in libopapi", "we lack aclnnChunkGatedDeltaRuleFwdH"),
    ("test_kv_quant_sparse", "SparseFlashAttention .* not in libopapi", "we lack aclnnKvQuantSparseFlashAttention"),
]
# These turn on what the memory before a tensor holds.
_BY_CHANCE = [(r"test_penality.*dtype.-3-", "allclose", "the test's positions make the kernel read before token_ids")]


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Each file's process loads this module as a plugin."""
    expect_failures(items, _EXPECTED, _BY_CHANCE)
    gc.freeze()  # most tests end with a full collection, which would take longer than they do


def _source() -> Path:
    """Pip runs setup.py even to download. Unisolated, it needs no second PyTorch, and with these variables no card."""
    variables = {"SOC_VERSION": "ascend910b1", "COMPILE_CUSTOM_KERNELS": "0"}
    return downloaded("vllm-ascend", RELEASE, WORK, "--no-build-isolation", **variables)


def _run(file: Path, report: Path, options: list[str]) -> None:
    # The source's own vllm_ascend must not hide the wheel, so the tests run in a folder that holds only them.
    command = [sys.executable, "-m", "pytest", *PYTEST_OPTIONS, "-p", "tools.vllm_suite", "--confcutdir", str(_OPS)]
    command += ["--tb", "short", "--junitxml", str(report), str(file.relative_to(WORK)), *options]
    path = os.pathsep.join(filter(None, [str(BUILD.parent), os.environ.get("PYTHONPATH")]))
    report.unlink(missing_ok=True)
    with report.with_suffix(".log").open("w") as log:
        subprocess.run(
            [
                "timeout",
                "--foreground",
                str(_SECONDS_FOR_A_FILE),
                sys.executable,
                "-m",
                "aclnn_gpu",
                "run",
                "--",
                *command,
            ],
            cwd=WORK,
            env=os.environ | PRIVATE | {"PYTHONPATH": path},
            stdout=log,
            stderr=log,
            check=False,
        )


def _outcomes(report: Path) -> Counter[tuple[str, str]]:
    """The number of tests with each outcome and cause."""
    if not report.exists():
        return Counter([("FAILED", f"{report.stem} crashed or ran out of time")])
    outcomes = Counter[tuple[str, str]]()
    for case in ElementTree.parse(report).iter("testcase"):
        if (skip := case.find("skipped")) is not None:
            outcome = "failed as expected" if skip.get("type") == "pytest.xfail" else "skipped"
            outcomes[outcome, " ".join(skip.get("message", "").split())] += 1
        elif case.find("failure") is not None or case.find("error") is not None:
            outcomes["FAILED", f"see {report.with_suffix('.log')}"] += 1
        else:
            outcomes["passed", ""] += 1
    return outcomes


def _totals(outcomes: Counter[tuple[str, str]]) -> str:
    totals = Counter(outcome for outcome, _ in outcomes.elements())
    return ", ".join(f"{count} {outcome}" for outcome, count in totals.most_common())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments go to pytest.")
    parser.add_argument("--files", default="", help="run only the files whose paths match this pattern")
    parser.add_argument("--resume", action="store_true", help="keep the results of the files that ran before")
    options, others = parser.parse_known_args()
    if (installed := version("vllm-ascend")) != RELEASE:
        parser.error(f"vllm-ascend is {installed}; these tests are those of {RELEASE}")
    if not (tests := WORK / "tests").exists():
        tests.symlink_to(Path(_source().name, "tests"))
    (results := WORK / "results").mkdir(exist_ok=True)

    folder, outcomes = WORK / _OPS / "singlecard_ops", Counter[tuple[str, str]]()
    names = sorted(str(file.relative_to(folder)) for file in folder.rglob("test_*.py"))
    if not (names := [name for name in names if name != _UNIMPORTABLE and re.search(options.files, name)]):
        parser.error(f"--files is {options.files!r}, which matches no file in {folder}")
    for name in names:
        report = results / Path(name.replace("/", "-")).with_suffix(".xml")
        if not (options.resume and report.exists()):
            _run(folder / name, report, others)
        outcomes += (found := _outcomes(report))
        print(f"{name}: {_totals(found)}", flush=True)
    for (outcome, cause), count in sorted(outcomes.items()):
        print(f"{count:5} {outcome}{cause and ': '}{cause}")
    print(_totals(outcomes))
    return any(outcome == "FAILED" for outcome, _ in outcomes)


if __name__ == "__main__":
    sys.exit(main())
