"""Runs Liger Kernel's own tests of its Ascend operators, on one device and at their small sizes.

This downloads them to build/liger.
"""

import argparse
import math
import os
import random
import sys
from collections.abc import Generator
from pathlib import Path

import pytest
import torch

from .suites import BUILD, PYTEST_OPTIONS, downloaded, expect_failures

RELEASE = "0.8.7"

_MOST_ELEMENTS = 1 << 22  # the product of a test's sizes

_KL = r"kl_div.py::test_mixed_dtype_backward\w+\[.\.0-"
_NOT_CLOSE = "Tensor-likes are not close"

# Failures that a card would have too: the tests, what their error says, and why. The first match counts.
# docs/coverage.md has the evidence.
_EXPECTED = [
    (_KL + r"True-\w+-target_dtype1", "'exp' does not support dtype 'bfloat16'", "the wheel refuses exp of bf16"),
    (
        _KL + r"(\w+-mean-target_dtype0-student_dtype[02]|True-\w+-target_dtype0-student_dtype0)",
        _NOT_CLOSE,
        "Liger stores the gradient in the target's f16",
    ),
    (
        r"softmax.py::(test_liger_softmax.*shape[67]|test_dominant_entry.*-(65536|100003))",
        "'dtype' object is not callable",
        "Liger's kernel for long rows calls tl.float32",
    ),
    (
        r"fused_add_rms_norm.py::test_torch_compile|kl_div.py::test_torch_compile.*False",
        "does not support dtype 'float64'",
        "Inductor passes eps as f64, which the wheel refuses",
    ),
    (r"(cross_entropy|grpo_loss).py::test_(dominant_target|k3_kl_near)", _NOT_CLOSE, "Liger's formula cancels in f32"),
    (r"softmax.py::test_dominant_entry", "^$", "Liger's formula cancels in f32"),
    (r"fused_linear_jsd.py::test_student_near_teacher", "beta=0.0", "Liger's formula cancels in f32"),
    (r"per_row_multiply\[.*dtype0", "assert False", "Liger's Ascend and CUDA formulas differ in the last bits"),
    (r"fused_linear_jsd.py::test_disjoint", "float32 != torch.float64", "torch_npu casts to f32 in place of f64"),
    (r"fused_linear_jsd.py::test_scaled_gradient_respects", "Mismatch", "Liger's kernel ignores the columns' stride"),
]
# These turn on the random inputs or on the order of a sum, so they may pass on a card, or on another processor.
_BY_CHANCE = [
    (r"poly_norm.py::test_correctness\[dtype1.*-(512|1024)", "elements: 1\n", "rounding to bf16 exceeds the tolerance"),
    (r"tvd.py::test_torch_compile.*(mean|sum)", "assert False", "Inductor's sum and the operator's differ in a bit"),
]


class Selection:
    def __init__(self, count: int | None) -> None:
        self._count = count

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if _size(item) <= _MOST_ELEMENTS and "world_size" not in item.fixturenames]
        if self._count:
            items[:] = random.Random(0).sample(items, self._count)
        expect_failures(items, _EXPECTED, _BY_CHANCE)


class Isolation:
    """Some files ask for deterministic algorithms when imported, under which torch_npu's Inductor cannot autotune.

    This keeps that to the file which asks, as if each were run alone.
    """

    def __init__(self) -> None:
        self._is_deterministic: dict[Path, bool] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, object, object]:
        torch.use_deterministic_algorithms(False)
        report = yield
        self._is_deterministic.setdefault(collector.path, torch.are_deterministic_algorithms_enabled())
        return report

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        torch.use_deterministic_algorithms(self._is_deterministic[item.path])


def _size(item: pytest.Item) -> int:
    values = getattr(getattr(item, "callspec", None), "params", {})
    sizes = [value for name, value in values.items() if "index" not in name]
    flat = [each for value in sizes for each in (value if isinstance(value, tuple) else [value])]
    return math.prod(each for each in flat if type(each) is int and each > 0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments go to pytest.")
    parser.add_argument("--sample", type=int, help="run only so many tests, chosen with a fixed seed")
    options, others = parser.parse_known_args()
    os.chdir(root := downloaded("liger-kernel", RELEASE, BUILD / "liger"))
    sys.path[:0] = [str(root / "src"), str(root)]
    operators = sorted((root / "src/liger_kernel/ops/backends/_ascend/ops").glob("*.py"))
    files = [path for each in operators if (path := Path(f"test/transformers/test_{each.name}")).exists()]
    arguments = [*PYTEST_OPTIONS, *map(str, files), *others]
    return pytest.main(arguments, [Selection(options.sample), Isolation()])


if __name__ == "__main__":
    sys.exit(main())
