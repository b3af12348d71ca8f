"""A worker for the cases that need no torch_npu."""

import functools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from harness import D2D, Program, assert_same, from_torch, ok, to_torch

import aclnn_gpu as ag
from aclnn_gpu import acl
from aclnn_gpu.ops import OPERATORS, full_name
from aclnn_gpu.runtime.device import system

from . import OTHERS, cases, host, machine, suites, workloads
from .accuracy import error, keep_f32_exact, require_within
from .cases import MEBI, Case, Data, prepare
from .fairness import COMPILED, captured, compiled, keep_freed_memory
from .pool import Job, Ready, alone, serve
from .timing import Result, Timer, at_most, event_timer, fastest, gpu_launches, python_timer, reported, wall_timer

# Of the whole result from the peer's, where the two round differently. It shows that they compute one function.
_NEAR = 2**-5


def _worst_error(actual: Sequence[Any], expected: Sequence[Any]) -> float:
    """One norm finds a small error everywhere, and the other a large one anywhere."""
    return max(error(actual, expected, order) for order in (2, np.inf))


class Bench:
    def __init__(self) -> None:
        self.is_gpu, self.device = machine.is_gpu(), machine.peer_device()
        self.shrink = 256 if machine.is_simulated() else 1
        torch.set_num_threads(torch.get_num_threads() if self.is_gpu else system().devices[0].native.processors)
        keep_f32_exact()
        keep_freed_memory()

    def settle(self) -> None:
        ag.synchronize()
        getattr(torch, self.device).synchronize()
        if self.device == "cuda":
            torch.cuda.empty_cache()  # for the other workers

    def our_timer(self, program: Program, queue: Callable[[], int]) -> Timer:
        if not self.is_gpu:
            return wall_timer(lambda: (ok(queue()), program.wait()))
        start, end, launches = program.event(), program.event(), gpu_launches()

        def timer() -> float:
            ok(queue())  # keeps the device busy, so that the first launch's latency is not counted
            ok(acl.aclrtRecordEvent(start, program.stream))
            statuses = [queue() for _ in range(launches)]
            ok(acl.aclrtRecordEvent(end, program.stream))
            ok(max(statuses))
            program.wait()
            return float(ok(acl.aclrtEventElapsedTime(start, end))) / 1000 / launches

        return timer

    def peer_timer(self, call: Callable[[], object]) -> Timer:
        return event_timer(call, torch.cuda.Event) if self.device == "cuda" else wall_timer(call)

    def array_timer(self, call: Callable[[], object]) -> Timer:
        return event_timer(call, ag.Event) if self.is_gpu else wall_timer(lambda: (call(), ag.synchronize()))

    def peer_tensor(self, data: Data, values: np.ndarray) -> Any:
        source = to_torch(values)
        return torch.empty_strided(data.shape, data.element_strides, dtype=source.dtype, device=self.device).copy_(
            source
        )

    def check(
        self, case: Case, arrays: list[np.ndarray], tensors: list[Any], peer_tensors: list[Any], returned: Any
    ) -> Result:
        """After each side has run once. `returned` is what the peer's call gave."""
        if case.most_error:
            exact = case.peer(torch, *(x.double() for x in peer_tensors))()
            exact = exact if isinstance(exact, tuple) else (exact,)
            outputs = [to_torch(tensor.read()) for tensor in tensors[-len(exact) :]]
            return {"error": require_within(_worst_error(outputs, exact), case.most_error)}
        for position in case.results:
            actual = tensors[position].read()
            if case.is_plausible:
                assert case.is_plausible(actual), "the result is not what such draws would give"
            elif case.expected:
                require_within(_worst_error([to_torch(actual)], [returned]), _NEAR)
            expected = case.expected(*arrays) if case.expected else from_torch(peer_tensors[position])
            pair = actual.ravel()[: expected.size], expected.ravel()
            if case.tolerance:
                np.testing.assert_allclose(
                    *(x.astype(np.float64) for x in pair), case.tolerance, case.absolute_tolerance
                )
            else:
                assert_same(*pair)
        return {}

    def run(self, case: Case, has_peer: bool = True, compiles_peer: bool = False) -> Iterator[Result | Ready]:
        with Program() as program:
            arrays, tensors, launch, workspace_bytes = prepare(program, case)
            peer_tensors = [self.peer_tensor(data, values) for data, values in zip(case.tensors, arrays, strict=True)]
            peer = case.peer(torch, *peer_tensors)
            result = {"case": case.name, "target": case.target, "workspace_bytes": workspace_bytes}
            if compiles_peer:
                peer, result = compiled(peer), result | {"case": case.name + COMPILED, "target": None}
            ok(launch())
            program.wait()
            result |= self.check(case, arrays, tensors, peer_tensors, peer())

            timers = {"ours": self.our_timer(program, launch)} | ({"peer": self.peer_timer(peer)} if has_peer else {})
            if case.bandwidth_target or case.operator.endswith(("Frac", "DivMods")):
                size = case.bytes_moved() // 2
                source, target = program.allocate(size), program.allocate(size)
                ok(acl.aclrtMemset(source, size, 1, size))
                copy = lambda: acl.aclrtMemcpyAsync(target, size, source, size, D2D, program.stream)  # noqa: E731
                timers["copy"] = self.our_timer(program, copy)
            yield Ready(result)
            yield result | {"bandwidth_target": case.bandwidth_target} | reported(timers)

    def workload(
        self, name: str, prepare: workloads.Workload, target: float | None, compiles_peer: bool = False
    ) -> Iterator[Result | Ready]:
        ours, peer, to_compile, is_graph = prepare(self.device, self.shrink)
        if compiles_peer:
            (peer := compiled(to_compile))()
        if is_graph and self.device == "cuda":
            peer = captured(peer)
        yield Ready(result := {"case": name, "target": target})
        yield result | reported({"ours": self.array_timer(ours), "peer": self.peer_timer(peer)})

    def sweep(self) -> Iterator[Result]:
        from . import families  # which loads every example of the tests

        yield from (sweep := list(host.sweep()))
        timed = {family for result in sweep for family in result.get("families", ())}
        operators = [OPERATORS[full_name(case.operator)] for case in suites.chosen("", self.shrink, self.is_gpu)]
        yield from families.results(timed | {operator.family for operator in operators})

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

    def jobs(self, pattern: str) -> dict[str, Job]:
        chosen = suites.chosen(pattern, self.shrink, self.is_gpu)
        jobs: dict[str, Job] = {case.name: functools.partial(self.run, case) for case in chosen}
        pattern, has_peer, is_timed = pattern.removeprefix(OTHERS), machine.has_peer(), not machine.is_simulated()
        against_compiled: dict[str, Job] = {
            case.name + COMPILED: functools.partial(self.run, case, compiles_peer=True)
            for case in suites.chosen("", self.shrink, self.is_gpu)
            if case.is_fused
        }
        for name, workload, target in [
            ("dropout: GenMask and DoMask", workloads.dropout, 1 if self.is_gpu else 3),
            ("decode step, 32 x 128,000", workloads.decode_step, 3),
            ("chain of 6 operators, 4M elements", functools.partial(workloads.chain, as_graph=False), None),
            ("chain of 6 operators, 4M elements, as a graph", functools.partial(workloads.chain, as_graph=True), 2),
        ]:
            if pattern in name:
                jobs[name] = functools.partial(self.workload, name, workload, target)
            against_compiled[name + COMPILED] = functools.partial(self.workload, name + COMPILED, workload, None, True)
        jobs |= {name: job for name, job in against_compiled.items() if pattern in name}
        if has_peer and pattern in "host time":
            jobs["host time, against PyTorch"] = alone(lambda: host.against_pytorch(self.device))
            through_torch_npu = (lambda: host.models("host time")) if self.is_gpu else host.small_calls
            jobs["host time, through torch_npu"] = alone(through_torch_npu)
            if not self.is_gpu:  # these do not depend on the back end
                jobs["host time, as a framework"] = alone(host.as_a_framework)
                jobs["host time, against ourselves"] = alone(host.against_ourselves)
                jobs["host time, crowded"] = alone(host.crowded)
        if not pattern or pattern.startswith("model"):
            jobs["models"] = alone(lambda: host.models(pattern or "model"))
        if not self.is_gpu and pattern in "two ranks":
            jobs["two ranks"] = alone(host.two_ranks)
        if not self.is_gpu and pattern in "sweep" and os.environ.get("ACLNN_GPU_THREADS") == "1":
            jobs["sweep"] = alone(self.sweep)
        if is_timed and not pattern:
            for count in (1, 16, 160):
                (case := cases.elementwise("div", "f2", count * MEBI)).name = f"div f16, {count}M elements"
                jobs[case.name] = functools.partial(self.run, case, has_peer=False)
            jobs["the demo"] = alone(lambda: (measure() for measure in (self.start_up, self.cold_start)))
        if is_timed and pattern in "first use":
            jobs["first use"] = alone(self.first_uses)
        return jobs


if __name__ == "__main__":
    bench = Bench()
    serve(bench.jobs(sys.argv[1]), bench.settle)
