"""Times the cases in this process, and prints a line of JSON for each."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from harness import D2D, Program, assert_same, ok
from reference import BF16

from aclnn_gpu import acl
from aclnn_gpu.runtime.device import system

from . import cases
from .cases import MEBI, Case, Data, prepare

Timer = Callable[[], float]  # runs something, and returns the seconds for one run of it
Result = dict[str, Any]

ROUNDS = 7
GPU_LAUNCHES = 20  # between two events
HOST_CALLS = 2000
SETTLING_SECONDS = 0.03  # PyTorch's threads spin for a while after a call, and would slow the next


def fastest(timers: dict[str, Timer], rounds: int = ROUNDS) -> dict[str, float]:
    """Interleaved, so that a noisy moment harms all alike."""
    runs = [{name: timer() for name, timer in timers.items()} for _ in range(rounds)]
    return {name: min(run[name] for run in runs) for name in timers}


def wall_timer(call: Callable[[], object], calls: int = 1, then: Callable[[], object] = lambda: None) -> Timer:
    def timer() -> float:
        time.sleep(SETTLING_SECONDS)
        start = time.perf_counter()
        for _ in range(calls):
            call()
        seconds = time.perf_counter() - start
        then()
        return seconds / calls

    return timer


class Bench:
    def __init__(self) -> None:
        self.is_gpu = system().backend.name == "cuda"
        self.device = "cuda" if self.is_gpu and torch.cuda.is_available() else "cpu"
        # Without a PyTorch for the same device, results are checked but nothing is timed.
        self.is_timed = self.is_gpu == (self.device == "cuda")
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
        if not self.is_gpu:
            return wall_timer(call)
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

        def timer() -> float:
            call()
            start.record()
            for _ in range(GPU_LAUNCHES):
                call()
            end.record()
            end.synchronize()
            return float(start.elapsed_time(end)) / 1000 / GPU_LAUNCHES

        return timer

    def peer_tensor(self, data: Data, values: np.ndarray) -> Any:
        source = (
            torch.from_numpy(values.view(np.int16)).view(torch.bfloat16)
            if values.dtype == BF16
            else torch.from_numpy(values)
        )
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
            expected = case.expected(*arrays) if case.expected else peer_tensors[case.result_position].cpu().numpy()
            assert_same(tensors[case.result_position].read().ravel()[: expected.size], expected.ravel())

            result = {"case": case.name, "target": case.target, "workspace_bytes": workspace_bytes}
            if not self.is_timed:
                return result
            timers = {"ours": self.our_timer(program, launch)} | ({"peer": self.peer_timer(peer)} if has_peer else {})
            if case.operator.endswith(("Frac", "DivMods")):
                size = case.bytes_moved() // 2
                source, target = program.allocate(size), program.allocate(size)
                ok(acl.aclrtMemset(source, size, 1, size))
                copy = lambda: acl.aclrtMemcpyAsync(target, size, source, size, D2D, program.stream)  # noqa: E731
                timers["copy"] = self.our_timer(program, copy)
            return result | {"bandwidth_target": case.bandwidth_target} | fastest(timers)

    def host_times(self) -> Iterator[Result]:
        """What a call costs the calling thread, on 1,024 elements."""
        with Program() as program:
            case = cases.elementwise("floor", "f4", 1024)
            arrays, (x, out), launch, _ = prepare(program, case)
            arguments, stream = (x.handle, program.handle(np.float32(3)), 2, out.handle), program.stream
            source, target = (self.peer_tensor(data, values) for data, values in zip(case.tensors, arrays, strict=True))

            def both_phases() -> None:
                size, executor, _ = acl.aclnnDivModsGetWorkspaceSize(*arguments)
                acl.aclnnDivMods(None, size, executor, stream)

            def peer() -> None:
                torch.div(source, 3.0, rounding_mode="floor", out=target)

            peer_wait = torch.cuda.synchronize if self.is_gpu else lambda: None
            calls = HOST_CALLS // 4 if self.is_gpu else HOST_CALLS  # too few to fill the driver's queue
            for name, call, ratio in [
                ("both phases", both_phases, None if self.is_gpu else 1 / 3),
                ("repeatable executor", launch, 1 if self.is_gpu else 0.8),
            ]:
                timers = {
                    "ours": wall_timer(call, calls, program.wait),
                    "peer": wall_timer(peer, calls, peer_wait),
                }
                yield {"case": f"host time, {name}", "target": ratio} | fastest(timers, 3 * ROUNDS)
            assert acl.aclGetRecentErrMsg() is None

    def growth(self) -> Iterator[Result]:
        for count in (MEBI, 16 * MEBI, 160 * MEBI):
            result = self.run(cases.elementwise("div", "f2", count), has_peer=False)
            yield result | {"case": f"div f16, {count // MEBI}M elements"}

    def start_up(self) -> Result:
        commands = {"ours": ["-m", "aclnn_gpu", "demo"], "peer": ["-c", "import torch"]}
        timers = {
            name: wall_timer(lambda c=command: subprocess.run([sys.executable, *c], check=True, capture_output=True))  # type: ignore[misc]
            for name, command in commands.items()
        }
        return {
            "case": "the demo, against `import torch`",
            "target": None if self.is_gpu else 1 / 3,
        } | fastest(timers, 3)

    def results(self, pattern: str) -> Iterator[Result]:
        shrink = 1 if self.is_timed else 256
        for case in (cases.gpu_cases if self.is_gpu else cases.cpu_cases)(shrink):
            if pattern in case.name:
                yield self.run(case)
        if self.is_timed and pattern in "host time":
            yield from self.host_times()
        if self.is_timed and not pattern:
            yield from self.growth()
            yield self.start_up()


if __name__ == "__main__":
    for result in Bench().results(sys.argv[1]):
        print(json.dumps(result), flush=True)
