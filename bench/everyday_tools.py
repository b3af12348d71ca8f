"""Sharing tensors and events between processes, and profiling, on `npu` against the same on PyTorch's CPU device."""

import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import torch
import torch_npu  # noqa: F401

_ROUNDS, _TRIPS, _CALLS = 5, 200, 2000


def _best(function: Callable[[], float]) -> float:
    return min(function() for _ in range(_ROUNDS))


def _echo(connection: Connection) -> None:
    """Answers a tensor with its last element, and a pair of an event and a tensor by adding to the tensor."""
    while (message := connection.recv()) is not None:
        if isinstance(message, tuple):
            event, tensor = message
            for _ in range(_TRIPS):
                connection.recv()
                _add_in_turn(tensor, event)
                connection.send(None)
        else:
            connection.send(message[-1].item())


def _add_in_turn(tensor: torch.Tensor, event: Any) -> None:
    if event:
        event.wait()
    tensor += 1
    if event:
        event.record()


def _sending(connection: Connection, device: str, size: int) -> float:
    """A new tensor, until the other process has read from it."""
    torch.npu.empty_cache()
    tensor = torch.ones(size // 4, device=device)
    torch.npu.synchronize()
    start = time.perf_counter()
    connection.send(tensor)
    assert connection.recv() == 1
    return time.perf_counter() - start


def _taking_turns(connection: Connection, device: str) -> float:
    """Both processes add to one tensor. A CPU tensor is ready at once, so the message alone orders those."""
    tensor = torch.zeros(8, device=device)
    event = torch.npu.Event(interprocess=True) if device == "npu" else None
    connection.send((event, tensor))
    start = time.perf_counter()
    for _ in range(_TRIPS):
        _add_in_turn(tensor, event)
        connection.send(None)
        connection.recv()
    _add_in_turn(tensor, event)
    assert tensor[0].item() == 2 * _TRIPS + 1
    return (time.perf_counter() - start) / _TRIPS


def _profiled(device: str, size: int, calls: int) -> float:
    """A product under torch.profiler, without the time that it takes to start and stop."""
    x = torch.ones(size, size, device=device)
    with torch.profiler.profile():
        start = time.perf_counter()
        for _ in range(calls):
            x @ x
        torch.npu.synchronize()
        return (time.perf_counter() - start) / calls


def main() -> None:
    context = torch.multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    (process := context.Process(target=_echo, args=(theirs,), daemon=True)).start()
    cases: dict[str, Callable[[str], float]] = {
        "Sending a new tensor of 4 KiB": lambda device: _sending(ours, device, 4 << 10),
        "Sending a new tensor of 256 MiB": lambda device: _sending(ours, device, 256 << 20),
        "One turn each on a shared tensor": lambda device: _taking_turns(ours, device),
        "A profiled product of 8 x 8": lambda device: _profiled(device, 8, _CALLS),
        "A profiled product of 1024 x 1024": lambda device: _profiled(device, 1024, 10),
    }
    print("| Case | Ours | Peer | Ratio |\n|---|--:|--:|--:|")
    for name, case in cases.items():
        own, peer = (_best(lambda device=device, case=case: case(device)) for device in ("npu", "cpu"))
        print(f"| {name} | {1e3 * own:.3g} ms | {1e3 * peer:.3g} ms | {peer / own:.2f}x |", flush=True)
    ours.send(None)
    process.join()


if __name__ == "__main__":
    main()
