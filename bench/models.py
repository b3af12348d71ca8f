"""A worker for whole models through torch_npu, against the same code on PyTorch's own device."""

import functools
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from . import OPTIONAL_MODULE, machine, npu, peer
from .accuracy import error, require_within
from .networks import LEAST_RATIO, MEAN_RATIO, NETWORKS, SPEEDS, SUITE, Network, Side, set_up, train
from .peak import flops_of_a_core
from .pool import Job, Ready, alone, serve
from .timing import Result, fastest, reported

ROUNDS = 5
DECODE = next(iter(SPEEDS))
_F32_ERROR = 1e-4  # ten times what these models show, and a third of what one product in TF32 would
_BOUND_BY_PRODUCTS = 0.5  # the share of the processor's peak from which they take most of a model's time
_OF_THE_PEERS = 2  # how many times as far from f32 as PyTorch a 16-bit model may be


def _errors(network: Network, ours: Side, theirs: Any, exact: list[np.ndarray] | None) -> Result:
    """Of the output, and of the gradients if there are any."""
    actual, expected, found = ours.outputs(), theirs.outputs(), {}
    for key, part, most in [
        ("error", slice(1), _F32_ERROR),
        ("gradient_error", slice(1, None), network.gradient_error or _F32_ERROR),
    ][: len(expected)]:
        if exact:
            most = _OF_THE_PEERS * error(expected[part], exact[part])
        found[key] = require_within(error(actual[part], (exact or expected)[part]), most)
    return found


@functools.cache
@torch.enable_grad()
def _backward_fault() -> str | None:
    x = torch.full((4,), 3.0, device=machine.peer_device(), requires_grad=True)
    try:
        (x * x).sum().backward()
    except RuntimeError as fault:
        return str(fault).partition("\n")[0]
    return None if x.grad.tolist() == [6] * 4 else f"the gradient of x * x at 3 is {x.grad.tolist()}"


def backward_beside_npu(case: str) -> Iterator[Result]:
    yield {"case": case} | ({"failed": fault} if (fault := _backward_fault()) else {})


def speed(name: str) -> Iterator[Result | Ready]:
    network, is_small, device = NETWORKS[name], machine.is_simulated(), machine.peer_device()
    their_side: Callable[..., Any] = Side
    is_rehearsal = is_small and network.workload is train  # of the other process
    if is_rehearsal or (network.has_backward and _backward_fault()):
        their_side = peer.RemoteSide
        peer.start()
    try:
        ours = Side(name, is_small, "npu")
    except ModuleNotFoundError as missing:
        if missing.name != OPTIONAL_MODULE:
            raise
        yield {"case": f"model: {name}", "skipped": f"{OPTIONAL_MODULE} is not installed"}
        return
    exact = None if network.dtype is torch.float32 else their_side(name, is_small, device, True).outputs()
    theirs = their_side(name, is_small, device)
    target = network.target_on_a_card if machine.is_gpu() else network.target
    result = {"case": f"model: {name}", "target": target} | _errors(network, ours, theirs, exact)
    if not is_small:
        ours.seconds()  # a second run may need other kernels, and this is the time to compile them
        theirs.seconds()
    yield Ready(result)
    yield result | reported({"ours": ours.seconds, "peer": theirs.seconds}, ROUNDS)


def _after_a_pause(timer: Callable[[], float]) -> Callable[[], float]:
    """OpenMP's threads spin for a while after their work, on cores that the other side needs."""

    def paused() -> float:
        time.sleep(0.05)
        return timer()

    return paused


def suite() -> Iterator[Result]:
    """Each model of the suite, and then the geometric mean of their ratios and the worst of them."""
    rows = []
    for name, network in SUITE.items():
        ours, row = Side(name, False, "npu"), {"case": f"model suite: {name}", "target": network.target}
        row |= _errors(network, ours, Side(name, False, "cpu"), None)
        theirs = Side(name, False, "cpu", has_own_gelu=True)  # as PyTorch takes thrice as long over the tanh form
        flops = theirs.flops()
        ours.seconds()  # a second run may need other kernels
        theirs.seconds()
        row |= fastest({"ours": _after_a_pause(ours.seconds), "peer": _after_a_pause(theirs.seconds)}, ROUNDS)
        if (share := flops / row["ours"] / flops_of_a_core() / torch.get_num_threads()) >= _BOUND_BY_PRODUCTS:
            row["share_of_peak"] = share
        rows.append(row)
        yield row
    means = {side: statistics.geometric_mean(row[side] for row in rows) for side in ("ours", "peer")}
    yield {"case": "model suite: geometric mean", "target": MEAN_RATIO} | means
    worst = min(rows, key=lambda row: row["peer"] / row["ours"])
    yield {"case": "model suite: the worst", "target": LEAST_RATIO, "ours": worst["ours"], "peer": worst["peer"]}


def in_new_process(name: str, device: str, *options: str, **environment: str) -> Result:
    """Under `aclnn-gpu run` with those options."""
    command = [sys.executable, "-m", "aclnn_gpu", "run", *options, "--", sys.executable, "-m", "bench.models"]
    return json.loads(subprocess.check_output([*command, name, device], env=os.environ | environment))


def first_and_again(name: str, device: str) -> Result:
    """The times of its first run and of a later one, and the peak memory of the process."""
    side = Side(name, False, device)
    side.outputs()
    first = time.perf_counter() - side.start
    again = fastest({"ours": side.seconds}, 2)["ours"]
    return {"first": first, "again": again, "bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10}


def peak_memory(case: str, name: str) -> Iterator[Result]:
    ours, theirs = (in_new_process(name, device)["bytes"] for device in ("npu", "cpu"))
    yield {"case": case, "target": None, "ours": ours, "baseline": theirs, "unit": "B"} | _times(1.3, theirs)


def first_tokens(case: str) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        cold, warm = (in_new_process(DECODE, "npu", ACLNN_GPU_CACHE_DIR=folder)["first"] for _ in range(2))
    yield {"case": case, "target": None, "ours": cold, "baseline": warm, "aim": "+10 s", "most": warm + 10}


def checked_decode(case: str, option: str) -> Iterator[Result]:
    ours, plain = (in_new_process(DECODE, "npu", *options)["again"] for options in ([option], []))
    aim = _times(3, plain) if option == "--check" else {"aim": ""}
    yield {"case": case, "target": None, "ours": ours, "baseline": plain} | aim


def _times(factor: float, baseline: float) -> Result:
    return {"aim": f"{factor} times", "most": factor * baseline}


def jobs() -> dict[str, Job]:
    names = [name for name in NETWORKS if name not in SUITE] if machine.is_gpu() else list(SPEEDS)
    found: dict[str, Job] = {f"model: {name}": functools.partial(speed, name) for name in names}
    if not machine.is_gpu():
        found["model suite"] = alone(suite)
    if os.environ.get("ACLNN_GPU_THREADS") == "1" and not machine.is_gpu():  # these are measured once
        for case, function, *arguments in [
            *((f"model's peak memory: {name}", peak_memory, name) for name in list(SPEEDS)[2:]),
            ("model: SmolLM2's first tokens, with an empty kernel cache", first_tokens),
            *((f"model: SmolLM2 decode under {x}", checked_decode, x) for x in ("--check", "--check-nan")),
        ]:
            found[case] = alone(functools.partial(function, case, *arguments))
    if machine.is_gpu():
        case = f"model: a backward pass on {machine.peer_device()}, beside npu"
        found[case] = functools.partial(backward_beside_npu, case)
        found[npu.case_name()] = npu.host_time
    return found


def settle() -> None:
    peer.settle()
    torch.npu.synchronize()
    getattr(torch, machine.peer_device()).synchronize()


if __name__ == "__main__":
    set_up()
    if sys.argv[2:]:
        print(json.dumps(first_and_again(*sys.argv[1:])))
    else:
        torch.npu.conv.allow_hf32 = False  # as TF32 is off for the peer
        serve({name: job for name, job in jobs().items() if sys.argv[1] in name}, settle)
