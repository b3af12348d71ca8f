"""Times the cases in this process, and prints a line of JSON for each."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from harness import D2D, Program, assert_same, from_torch, ok, to_torch

import aclnn_gpu as ag
from aclnn_gpu import acl
from aclnn_gpu.backends import _has_nvidia_driver
from aclnn_gpu.ops import OPERATORS, full_name
from aclnn_gpu.runtime.device import system

from . import CORE, cases, families, host, suites, workloads
from .cases import MEBI, Case, Data, prepare
from .timing import GPU_LAUNCHES, Result, Timer, at_most, event_timer, fastest, python_timer, wall_timer


class Bench:
    def __init__(self) -> None:
        self.is_gpu = system().backend.name == "cuda"
        self.device = "cuda" if self.is_gpu and torch.cuda.is_available() else "cpu"
        self.has_peer = self.is_gpu == (self.device == "cuda")
        # A GPU with no driver is a simulator's. There, results are checked at a small size and not timed.
        self.is_timed = self.has_peer or _has_nvidia_driver()
        torch.set_num_threads(torch.get_num_threads() if self.is_gpu else system().devices[0].native.processors)

    def our_timer(self, program: Program, queue: Callable[[], int]) -> Timer:
        if not self.is_gpu:
            return wall_timer(lambda: (ok(queue()), program.wait()))
        start, end = program.event(), program.event()

        def timer() -> float:
            ok(queue())  # keeps the device busy, so that the first launch's latency is not counted
            ok(acl.aclrtRecordEvent(start, program.stream))
            for _ in range(GPU_LAUNCHES):
                queue()
            ok(acl.aclrtRecordEvent(end, program.stream))
            program.wait()
            return float(ok(acl.aclrtEventElapsedTime(start, end))) / 1000 / GPU_LAUNCHES

        return timer

    def peer_timer(self, call: Callable[[], object]) -> Timer:
        return event_timer(call, torch.cuda.Event) if self.is_gpu else wall_timer(call)

    def array_timer(self, call: Callable[[], object]) -> Timer:
        return event_timer(call, ag.Event) if self.is_gpu else wall_timer(lambda: (call(), ag.synchronize()))

    def peer_tensor(self, data: Data, values: np.ndarray) -> Any:
        source = to_torch(values)
        return torch.empty_strided(data.shape, data.element_strides, dtype=source.dtype, device=self.device).copy_(
            source
        )

    def run(self, case: Case, has_peer: bool = True) -> Result:
        with Program() as program:
            arrays, tensors, launch, workspace_bytes = prepare(program, case)
            peer_tensors = [self.peer_tensor(data, values) for data, values in zip(case.tensors, arrays, strict=True)]
            peer = case.peer(torch, *peer_tensors)
            ok(launch())
            program.wait()
            peer()
            expected = case.expected(*arrays) if case.expected else from_torch(peer_tensors[case.result_position])
            actual = tensors[case.result_position].read().ravel()[: expected.size]
            if case.tolerance:
                np.testing.assert_allclose(
                    actual.astype(np.float64),
                    expected.ravel().astype(np.float64),
                    case.tolerance,
                    case.absolute_tolerance,
                )
            else:
                assert_same(actual, expected.ravel())

            result = {"case": case.name, "target": case.target, "workspace_bytes": workspace_bytes}
            if not self.is_timed:
                return result
            timers = {"ours": self.our_timer(program, launch)}
            if has_peer and self.has_peer:
                timers["peer"] = self.peer_timer(peer)
            if case.operator.endswith(("Frac", "DivMods")):
                size = case.bytes_moved() // 2
                source, target = program.allocate(size), program.allocate(size)
                ok(acl.aclrtMemset(source, size, 1, size))
                copy = lambda: acl.aclrtMemcpyAsync(target, size, source, size, D2D, program.stream)  # noqa: E731
                timers["copy"] = self.our_timer(program, copy)
            return result | {"bandwidth_target": case.bandwidth_target} | fastest(timers)

    def workload(self, name: str, prepare: workloads.Workload, target: float, shrink: int) -> Result:
        ours, peer = prepare(self.device, shrink)
        timers = {"ours": self.array_timer(ours)} if self.is_timed else {}
        if self.has_peer:
            timers["peer"] = self.peer_timer(peer)
        return {"case": name, "target": target} | fastest(timers)

    def growth(self) -> Iterator[Result]:
        for count in (MEBI, 16 * MEBI, 160 * MEBI):
            result = self.run(cases.elementwise("div", "f2", count), has_peer=False)
            yield result | {"case": f"div f16, {count // MEBI}M elements"}

    def start_up(self) -> Result:
        timers = {"ours": python_timer("-m", "aclnn_gpu", "demo"), "peer": python_timer("-c", "import torch")}
        return {
            "case": "the demo, against `import torch`",
            "target": None if self.is_gpu else 1 / 3,
        } | fastest(timers, 3)

    def cold_start(self) -> Result:
        def timer() -> float:
            with tempfile.TemporaryDirectory() as cache:
                return python_timer("-m", "aclnn_gpu", "demo", ACLNN_GPU_CACHE_DIR=cache)()

        limit = {} if self.is_gpu else at_most(2.5)
        return {"case": "the demo, with an empty kernel cache", "target": None} | limit | fastest({"ours": timer}, 2)

    def first_uses(self) -> Iterator[Result]:
        """In a process of its own, where nothing is compiled yet."""
        with tempfile.TemporaryDirectory() as cache:
            command, environment = [sys.executable, "-m", "bench.first_use"], {"ACLNN_GPU_CACHE_DIR": cache}
            times = sorted(json.loads(subprocess.check_output(command, env=os.environ | environment)))
        for which, seconds in (("median", times[len(times) // 2]), ("slowest", times[-1])):
            limit = {} if self.is_gpu else at_most(0.03)
            yield {"case": f"first use of a kernel, {which} of {len(times)}", "target": None, "ours": seconds} | limit

    def results(self, pattern: str) -> Iterator[Result]:
        shrink = 1 if self.is_timed else 256
        every_case = (suites.gpu_cases if self.is_gpu else suites.cpu_cases)(shrink)
        if pattern == CORE:
            yield from map(self.run, suites.core_first(every_case))
            return
        yield from (self.run(case) for case in every_case if pattern in case.name)
        for name, workload, target in [
            ("dropout: GenMask and DoMask", workloads.dropout, 1 if self.is_gpu else 3),
            ("decode step, 32 x 128,000", workloads.decode_step, 3),
        ]:
            if pattern in name:
                yield self.workload(name, workload, target, shrink)
        if self.has_peer and pattern in "host time":
            yield from host.against_pytorch(self.device)
            yield from host.through_torch_npu("npu")
            if not self.is_gpu:  # these do not depend on the back end
                yield from host.as_a_framework()
                yield from host.against_ourselves()
                yield from host.crowded()
        if self.has_peer and (not pattern or pattern.startswith("model")):
            yield from host.through_torch_npu(
                "models", pattern, **{"CUDA_PYTHON": sys.executable} if self.is_gpu else {}
            )
        if self.is_timed and not self.is_gpu and pattern in "two ranks":
            yield from host.two_ranks()
        if self.has_peer and pattern in "sweep" and os.environ.get("ACLNN_GPU_THREADS") == "1":
            yield from (sweep := list(host.through_torch_npu("sweep")))
            timed = {family for result in sweep for family in result.get("families", ())}
            yield from families.results(timed | {OPERATORS[full_name(case.operator)].family for case in every_case})
        if self.is_timed and pattern in "first use":
            yield from self.first_uses()
        if self.is_timed and not pattern:
            yield from self.growth()
            yield self.start_up()
            yield self.cold_start()


if __name__ == "__main__":
    for result in Bench().results(sys.argv[1]):
        print(json.dumps(result), flush=True)
