"""Every family of operators, by its first example in the tests, grown along one size. It prints a line for each.

The peer is the PyTorch code that gives the example's expected values. For one of Ascend's fused operators that is a
plain composition, so a high ratio says little. A low one, or a time that outgrows its job, finds a slow operator.
"""

import contextlib
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from cases import EXAMPLES
from example import MISFITS, Call, Example, each
from harness import Program, ok, to_torch

from aclnn_gpu import acl
from aclnn_gpu.ops import OPERATORS, full_name

from .timing import Result, fastest

ELEMENTS, ROUNDS, LEAST = 2**20, 3, 0.5
GROWTH, MOST_GROWTH = 10, 30  # the larger job no longer fits a cache
_LONGEST_PEER_SECONDS = 0.3


def counts(call: Call) -> np.ndarray:
    """Of the elements of its tensors."""
    values = [*call.inputs.values(), *call.expected.values()]
    members = [x for value in values for x in (value if isinstance(value, list) else [value])]
    return np.array([1, *(x.size for x in members if isinstance(x, np.ndarray))])


def grown(program: Program, example: Example, *change: Any) -> Call | None:
    dtype = next((dtype for dtype in example.dtypes if dtype == np.float32), example.dtypes[0])
    with contextlib.suppress(*MISFITS):
        call = Call(program, example.varied(0, *change), dtype)
        call.run()
        return call
    return None


class Growth(NamedTuple):
    """An example with one of its sizes multiplied."""

    example: Example
    size: int
    in_numbers: bool
    counts: np.ndarray  # of the tensors that grow with it, at a factor of 16
    powers: np.ndarray  # of the factor, with which they do

    def to(self, program: Program, elements: float) -> Call | None:
        factor = max(round(16 * ((elements / self.counts) ** (1 / self.powers)).min()), 1)
        return grown(program, self.example, self.size, self.size * factor, self.in_numbers)


def growths(example: Example) -> Iterator[Growth]:
    for size in reversed(example.sizes()):
        for in_numbers in (False, True)[: 1 + (size > 4)]:
            with Program() as program:
                calls = [grown(program, example, size, size * factor, in_numbers) for factor in (8, 16)]
            small, large = (counts(call) if call else np.ones(1) for call in calls)
            if None not in calls and len(small) == len(large) and (grows := large > 1.5 * small).any():
                yield Growth(example, size, in_numbers, large[grows], np.log2(large[grows] / small[grows]))


def seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def stored(result: Any) -> object:
    """A view is no result."""
    if isinstance(result, tuple | list):
        return list(map(stored, result))
    return result.contiguous() if isinstance(result, torch.Tensor) else result


def times(call: Call) -> Result:
    size, executor = ok(call.prepare())
    ok(acl.aclSetAclOpExecutorRepeatable(executor))
    call.program.callback(acl.aclDestroyAclOpExecutor, executor)
    launch, workspace = getattr(acl, call.operator.name), size and call.program.allocate(size)
    given = [each(lambda x: to_torch(x) if isinstance(x, np.ndarray) else x, value) for value in call.inputs.values()]
    given = [x.item() if isinstance(x, np.generic) else x for x in given]

    def ours() -> None:
        ok(launch(workspace, size, executor, call.program.stream))
        call.program.wait()

    timers = {"ours": lambda: seconds(ours), "peer": lambda: seconds(lambda: stored(call.example.expected(*given)))}
    try:
        timers["peer"]()
    except MISFITS:  # it needs f64
        timers["peer"] = lambda: seconds(call.reference)
    return {"elements": int(counts(call).max()), "workspace": size} | fastest(timers, ROUNDS)


def measure(example: Example) -> tuple[Result, Result] | None:
    """At a tenth of the size, and at the whole."""
    for growth in sorted(growths(example), key=lambda growth: -len(growth.counts)):
        count = ELEMENTS // GROWTH**2
        with Program() as program:  # some references loop in Python
            if not (call := growth.to(program, count)):
                continue
            count = min(ELEMENTS, count * _LONGEST_PEER_SECONDS / seconds(call.reference))
        with Program() as program:
            if None not in (calls := [growth.to(program, count // GROWTH), growth.to(program, count)]):
                return times(calls[0]), times(calls[1])
    return None


def by_family(pattern: str) -> Iterator[tuple[str, tuple[Result, Result] | None]]:
    examples: dict[str, list[Example]] = {operator.family: [] for operator in OPERATORS.values()}
    for example in EXAMPLES:
        examples[OPERATORS[full_name(example.operator)].family].append(example)
    for family, own in examples.items():
        if pattern in family:
            yield family, next(filter(None, map(measure, own)), None)


def results(pattern: str = "") -> Iterator[Result]:
    warnings.simplefilter("ignore")
    measured = {}
    for family, pair in by_family(pattern):
        if pair:
            small, large = measured[family] = pair
            figures = (
                f"{large['elements']:>8} elements, {large['peer'] / large['ours']:6.2f}x, {1e3 * large['ours']:.2f} ms"
            )
            figures += f", {large['ours'] / small['ours']:.0f} times a tenth's, workspace {large['workspace']}"
        print(f"{family:45}", figures if pair else "has no example that can grow", file=sys.stderr, flush=True)
    ratios = sorted(measured.values(), key=lambda pair: pair[1]["peer"] / pair[1]["ours"])
    yield {"case": f"families: the median of {len(measured)}", "target": 1.2} | ratios[len(ratios) // 2][1]
