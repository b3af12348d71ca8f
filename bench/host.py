"""What a call costs the calling thread: a division of 1,024 f32, whose arithmetic takes next to no time."""

import ctypes
import functools
import json
import os
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from harness import Program, Sdk, assert_same, ok

import aclnn_gpu as ag
from aclnn_gpu import acl
from aclnn_gpu.diagnostics.checker import Checker
from aclnn_gpu.diagnostics.findings import Findings
from aclnn_gpu.runtime.observers import observers

from .cases import elementwise, prepare
from .pool import Pool
from .timing import ROUNDS, Result, Timer, at_most, fastest, wall_timer

CALLS = 500  # too few to fill a driver's queue


class Division:
    def __init__(self, program: Program) -> None:
        (self.values, _), (x, out), self.launch, _ = prepare(program, elementwise("div", "f4", 1024))
        self.addresses, self._program, self._out = (x.address, out.address), program, out
        self.handles = x.handle, program.handle(np.float32(3)), out.handle, program.stream

    def both_phases(self) -> None:
        x, divisor, out, stream = self.handles
        size, executor, _ = acl.aclnnDivModsGetWorkspaceSize(x, divisor, 0, out)
        acl.aclnnDivMods(None, size, executor, stream)

    def check(self, call: Callable[[], Any]) -> None:
        """A call either returns an array of quotients, or leaves them in our output."""
        self._out.write(0)
        result = call()
        self._program.wait()
        assert_same(np.asarray(result) if hasattr(result, "shape") else self._out.read(), self.values / np.float32(3))


def against_pytorch(device: str) -> Iterator[Result]:
    is_gpu = device == "cuda"
    with Program() as program:
        division = Division(program)

        def through(library: Any, x: Any, out: Any) -> Callable[[], object]:
            return lambda: library.div(x, 3.0, out=out)

        values = division.values
        peer = through(torch, *(torch.tensor(values, device=device) for _ in range(2)))
        for name, call, target in [
            ("both phases", division.both_phases, None if is_gpu else 1 / 3),
            ("repeatable executor", division.launch, 1 if is_gpu else 0.8),
            ("ag.div on Tensors", through(ag, ag.asarray(values), ag.empty(1024)), 1 / 4),
            ("ag.div on NumPy arrays", through(ag, values, values.copy()), None),
        ]:
            division.check(call)
            timers = {
                "ours": wall_timer(call, CALLS, lambda: (program.wait(), ag.synchronize())),
                "peer": wall_timer(peer, CALLS, torch.cuda.synchronize if is_gpu else lambda: None),
            }
            yield {"case": f"host time, {name}", "target": target} | fastest(timers, 3 * ROUNDS)
        assert acl.aclGetRecentErrMsg() is None


def _through_torch_npu(*arguments: str) -> list[str] | None:
    """The command, given NPU_PYTHON, an interpreter that has the wheel."""
    python = os.environ.get("NPU_PYTHON")
    return [python, "-m", "aclnn_gpu", "run", "--", python, "-m", *arguments] if python else None


def _without_the_wheel(case: str) -> Result:
    return {"case": case, "skipped": "NPU_PYTHON names no interpreter with torch_npu"}


def models(pattern: str) -> Iterator[Result]:
    if command := _through_torch_npu("bench.models", pattern):
        yield from Pool(command, os.environ).results()
    else:
        yield _without_the_wheel(f"{pattern}, through torch_npu")


def sweep() -> Iterator[Result]:
    if command := _through_torch_npu("bench.sweep"):
        yield from map(json.loads, subprocess.check_output(command).splitlines())
    else:
        yield _without_the_wheel("sweep")


def small_calls() -> Iterator[Result]:
    if python := os.environ.get("NPU_PYTHON"):
        yield from map(json.loads, subprocess.check_output([python, "-m", "bench.small_calls"]).splitlines())
    else:
        yield _without_the_wheel("small calls through torch_npu")


def two_ranks() -> Iterator[Result]:
    """Each rank has one thread for kernels."""
    if python := os.environ.get("NPU_PYTHON"):
        with socket.create_server(("127.0.0.1", 0)) as spare:
            address = ["--master-addr=127.0.0.1", f"--master-port={spare.getsockname()[1]}"]
        torchrun = [str(Path(python).with_name("torchrun")), "--nproc-per-node=2", *address, "-m", "bench.ranks"]
        variables = os.environ | {"ACLNN_GPU_THREADS": "1", "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
        output = subprocess.check_output([python, "-m", "aclnn_gpu", "run", "--", *torchrun], env=variables)
        yield from map(json.loads, output.splitlines())
    else:
        yield _without_the_wheel("two ranks")


@functools.cache
def _library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        sdk = Sdk(Path(folder, "sdk"))
        flags = ("-O2", "-shared", "-fPIC", "-lascendcl", f"-Wl,-rpath,{sdk.root}/lib64")
        return ctypes.CDLL(sdk.build(Path(__file__).with_name("calls.c"), Path(folder), *flags))


def as_a_framework() -> Iterator[Result]:
    """From C: make three tensors and a scalar, call both phases of Add, and destroy the four."""
    with Program() as program:
        memory = program.tensor(values := np.arange(2**18, dtype="f4"))
        places = [ctypes.c_void_p(n) for n in (memory.address, program.stream)]
        ok(_library().framework_calls(1, 0, *places))
        program.wait()
        assert_same(memory.read()[8192:8208], values[:16] + values[4096:4112])
        memory.write(0)  # or the sums would grow without end
        for change, name in enumerate(("repeated", "new address", "new scalar", "new shape")):
            timer = wall_timer(lambda c=change: ok(_library().framework_calls(CALLS, c, *places)), 1, program.wait)  # type: ignore[misc]
            seconds = fastest({"ours": timer}, 3 * ROUNDS)["ours"] / CALLS
            limit = at_most(80e-6 if name == "new shape" else 10e-6)
            yield {"case": f"host time, a framework's call: {name}", "target": None, "ours": seconds} | limit


def against_ourselves() -> Iterator[Result]:
    """The peer is the plain call from Python."""
    with Program() as program:
        division, library = Division(program), _library()

        def descriptors() -> None:
            shape = (2, 3, 4)
            acl.aclDestroyTensor(acl.aclCreateTensor(shape, 0, (12, 4, 1), 0, 2, shape, None))

        places = [*map(ctypes.c_void_p, (*division.addresses, program.stream))]
        division.check(lambda: ok(library.both_phases(1, *places)))
        for name, in_python, arguments in [
            ("both_phases", division.both_phases, places),
            ("descriptors", descriptors, []),
        ]:
            in_c = wall_timer(lambda f=library[name], a=arguments: ok(f(CALLS, *a)), 1, program.wait)  # type: ignore[misc]
            timers = {"ours": lambda t=in_c: t() / CALLS, "baseline": wall_timer(in_python, CALLS, program.wait)}
            times = fastest(timers, 3 * ROUNDS)  # type: ignore[arg-type]
            case = f"host time, two calls from C: {name.replace('_', ' ')}"
            yield {"case": case, "target": None, "aim": "+4 µs", "most": times["baseline"] + 4e-6} | times

        checker = Checker(Findings())
        plain = wall_timer(division.both_phases, CALLS, program.wait)
        watched = _observed(checker, lambda: wall_timer(Division(program).both_phases, CALLS, program.wait))()
        times = fastest({"ours": _observed(checker, watched), "baseline": plain}, 3 * ROUNDS)
        case = "host time, both phases under the checker"
        yield {"case": case, "target": None, "aim": "5 times", "most": 5 * times["baseline"]} | times
        assert acl.aclGetRecentErrMsg() is None and not checker.findings.take()


def crowded() -> Iterator[Result]:
    """A call, an allocation and a wait, beside many live objects and beside a tenth as many."""

    def timer(count: int) -> float:
        with Program() as program:
            division = Division(program)
            for _ in range(count):
                program.new_stream()
            for _ in range(20 * count):
                program.tensor(np.zeros(1))

            def calls() -> None:
                acl.aclrtFree(acl.aclrtMalloc(64, 0)[0])
                division.both_phases()
                program.wait()

            division.check(calls)
            return min(wall_timer(calls, CALLS)() for _ in range(3))

    times = fastest({"ours": lambda: timer(1000), "baseline": lambda: timer(100)}, 3)
    case = "host time, beside ten times the objects"
    yield {"case": case, "target": None, "aim": "level", "most": 1.2 * times["baseline"]} | times


def _observed(checker: Checker, function: Callable[[], Any]) -> Timer:
    def call() -> Any:
        observers.append(checker)
        try:
            return function()
        finally:
            observers.clear()

    return call
