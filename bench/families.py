"""Every family of operators, by its first example in the tests, grown along one size.

The peer is the PyTorch code that gives the example's expected values. For one of Ascend's fused operators that is a
plain composition, so a high ratio says little. A low one, or a time that outgrows its job, finds a slow operator.
Each example's result is checked at its own size, which its tolerance is for. A grown one is timed only if it is near
the peer's, which shows too that the peer did the grown job.
"""

import contextlib
import time
import warnings
from collections.abc import Callable, Iterator, Set
from typing import Any, NamedTuple

import numpy as np
import torch
from cases import EXAMPLES
from example import MISFITS, Call, Example, each, members
from harness import Program, ok, to_torch
from reference import convert

from aclnn_gpu import acl
from aclnn_gpu.ops import OPERATORS, full_name

from .report import ratio
from .timing import Result, fastest

ELEMENTS, ROUNDS, LEAST = 2**20, 3, 0.5
GROWTH = 10
_CACHE_EFFECT = 3  # as the larger job may no longer fit one
_LONGEST_PEER_SECONDS = 0.3
_MOST_ERROR = 1e-3  # of a grown result, in the 2-norm
_MOST_16_BIT_ERROR = 2**-6


def counts(call: Call) -> np.ndarray:
    """Of the elements of its tensors."""
    values = [*call.inputs.values(), *call.expected.values()]
    return np.array([1, *(x.size for value in values for x in members(value) if isinstance(x, np.ndarray))])


def timed_dtype(example: Example) -> np.dtype:
    return next((dtype for dtype in example.dtypes if dtype == np.float32), example.dtypes[0])


def failure_of(example: Example) -> str | None:
    """Why the example fails at its own size, if it does."""
    try:
        with Program() as program:
            Call(program, example, timed_dtype(example)).check()
    except AssertionError as error:
        return str(error).strip().partition("\n")[0] or "the call failed"
    return None


def grown(program: Program, example: Example, *change: Any) -> Call | None:
    with contextlib.suppress(*MISFITS):
        call = Call(program, example.varied(0, *change), timed_dtype(example))
        call.run()
        return call
    return None


@np.errstate(all="ignore")
def agrees(call: Call) -> bool:
    """Whether a call that has run once gave nearly its expected results."""
    for name, results in call.results().items():
        for actual, expected in zip(members(results), members(call.expected[name]), strict=True):
            x, y = (values.astype(np.complex128) for values in (actual, convert(expected, actual.dtype)))
            difference = np.where((x == y) | (np.isnan(x) & np.isnan(y)), 0, x - y)
            most = _MOST_16_BIT_ERROR if 2 in (actual.itemsize, call.dtype.itemsize) else _MOST_ERROR
            if not np.linalg.norm(difference) <= most * np.linalg.norm(y[np.isfinite(y)]):
                return False
    return True


class Growth(NamedTuple):
    """An example with one of its sizes multiplied."""

    example: Example
    size: int
    where: tuple[bool, bool]  # as `Example.varied` takes them
    counts: np.ndarray  # of the tensors that grow with it, at a factor of 16
    powers: np.ndarray  # of the factor, with which they do

    def to(self, program: Program, elements: float) -> Call | None:
        factor = max(round(16 * ((elements / self.counts) ** (1 / self.powers)).min()), 1)
        return grown(program, self.example, self.size, self.size * factor, *self.where)


def growths(example: Example, in_constants: bool) -> Iterator[Growth]:
    for size in reversed(example.sizes()):
        for where in ((False, in_constants), (True, in_constants)):
            with Program() as program:
                calls = [grown(program, example, size, size * factor, *where) for factor in (8, 16)]
            small, large = (counts(call) if call else np.ones(1) for call in calls)
            if None not in calls and len(small) == len(large) and (grows := large > 1.5 * small).any():
                yield Growth(example, size, where, large[grows], np.log2(large[grows] / small[grows]))


def seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def stored(result: Any, inputs: Set[int]) -> object:
    """A view is no result, and nor is one of the `inputs`, which are given by their storages' addresses."""
    if isinstance(result, tuple | list):
        return [stored(member, inputs) for member in result]
    if not isinstance(result, torch.Tensor):
        return result
    is_shared = result.untyped_storage().data_ptr() in inputs
    return result.clone(memory_format=torch.contiguous_format) if is_shared else result.contiguous()


def times(call: Call) -> Result:
    size, executor = ok(call.prepare())
    ok(acl.aclSetAclOpExecutorRepeatable(executor))
    call.program.callback(acl.aclDestroyAclOpExecutor, executor)
    launch, workspace = getattr(acl, call.operator.name), size and call.program.allocate(size)
    given = [each(lambda x: to_torch(x) if isinstance(x, np.ndarray) else x, value) for value in call.inputs.values()]
    given = [x.item() if isinstance(x, np.generic) else x for x in given]
    inputs = {x.untyped_storage().data_ptr() for value in given for x in members(value) if torch.is_tensor(x)}

    def peer() -> object:
        return call.reference() if call.example.in_numpy else stored(call.example.expected(*given), inputs)

    def ours() -> None:
        ok(launch(workspace, size, executor, call.program.stream))
        call.program.wait()

    timers = {"ours": lambda: seconds(ours), "peer": lambda: seconds(peer)}
    is_fair = not call.example.in_numpy  # an exact reference does more work
    try:
        timers["peer"]()
    except MISFITS:  # it needs f64
        timers["peer"], is_fair = lambda: seconds(call.reference), False
    return {"elements": int(counts(call).max()), "workspace": size, "is_fair": is_fair} | fastest(timers, ROUNDS)


def measure(example: Example, differing: set[str]) -> tuple[Result, Result] | None:
    """At a tenth of the size, and at the whole. If a grown result is not the peer's, `differing` gains the example."""
    for growth in sorted([*growths(example, False)] or growths(example, True), key=lambda growth: -len(growth.counts)):
        count = ELEMENTS // GROWTH**2
        with Program() as program:  # some references loop in Python
            if not (call := growth.to(program, count)):
                continue
            count = min(ELEMENTS, count * _LONGEST_PEER_SECONDS / seconds(call.reference))
        with Program() as program:
            if None not in (calls := [growth.to(program, count // GROWTH), growth.to(program, count)]):
                if all(map(agrees, calls)):
                    return times(calls[0]), times(calls[1])
                differing.add(example.id)
    return None


def _outgrows(small: Result, large: Result) -> bool:
    """In time, beyond the peer's growth too; or in workspace."""
    job = large["elements"] / small["elements"]
    is_slower = large["ours"] / small["ours"] > _CACHE_EFFECT * max(job, large["peer"] / small["peer"])
    return is_slower or large["workspace"] > _CACHE_EFFECT * job * max(small["workspace"], small["elements"])


def results(timed_elsewhere: Set[str]) -> Iterator[Result]:
    """Each example that fails; then the median, with the families that are slow, outgrow their jobs or go untimed."""
    warnings.simplefilter("ignore")
    examples: dict[str, list[Example]] = {operator.family: [] for operator in OPERATORS.values()}
    for example in EXAMPLES:
        family = OPERATORS[full_name(example.operator)].family
        if example.in_numpy and family in timed_elsewhere:  # an exact reference in NumPy is no fair peer
            continue
        if failure := failure_of(example):
            yield {"case": f"families: {example.id}", "failed": failure}
        else:
            examples[family].append(example)
    differing: set[str] = set()
    found = {family: next(filter(None, (measure(x, differing) for x in own)), None) for family, own in examples.items()}
    pairs = {family: pair for family, pair in found.items() if pair}
    large = sorted(({"family": family} | pair[1] for family, pair in pairs.items()), key=ratio)
    fair = [each for each in large if each["is_fair"]]
    yield (
        {"case": f"families: the median of {len(fair)}", "target": None}
        | fair[len(fair) // 2]
        | {
            "differing": sorted(differing),
            "slow": {each["family"]: round(ratio(each), 2) for each in large if ratio(each) < LEAST},
            "outgrowing": [family for family, pair in pairs.items() if _outgrows(*pair)],
            "untimed": [family for family in examples if family not in pairs and family not in timed_elsewhere],
        }
    )
