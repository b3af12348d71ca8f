"""What small calls cost through torch_npu, beside PyTorch's CPU device and beside the wheel's own share.

That share is timed against a library that does nothing: ours, built with a switch that makes calls return at once.
"""

import ctypes
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

from aclnn_gpu.sdk import shim, tree

from .timing import ROUNDS, Result, Timer, fastest, wall_timer

_SUM = "x + x"
# The calls in a round, and the most times the CPU device's time that each case should take.
_CASES = {_SUM: (500, 5), "(x + x).sum().item()": (200, 10), "training a Qwen3 of 64 features": (5, 1)}
_RETURNS = {
    r"aclnn\w+GetWorkspaceSize": "*workspaceSize = 0, *executor = (void *)16, 0",
    r"aclCreate\w+": "(void *)16",
    r"aclnn\w+|aclDestroy\w+|aclrtMemcpy|aclrtSynchronizeStream\w*": "0",
}


def _source_with_a_switch(source: str) -> str:
    def switched(definition: re.Match[str]) -> str:
        result = next((result for names, result in _RETURNS.items() if re.fullmatch(names, definition[1])), None)
        return f"{definition[0]} if (does_nothing) return {result};" if result else definition[0]

    return "int does_nothing;\n" + re.sub(r"(?m)^acl\w+ \*?(acl\w+)\([^()]*\)\s*\{", switched, source)


def results() -> Iterator[Result]:
    """Run by an interpreter that has the wheel. Each back end is timed in a process of its own."""
    with tempfile.TemporaryDirectory() as folder:
        source = _source_with_a_switch(shim.source())
        with mock.patch.object(shim, "source", lambda: source):
            tree.write(Path(folder))
        command, environment = [sys.executable, "-m", __spec__.name], os.environ | tree.environment(Path(folder))
        on_cpu, on_cuda = (
            json.loads(subprocess.check_output([*command, backend], env=environment | {"ACLNN_GPU_BACKEND": backend}))
            for backend in ("cpu", "cuda")
        )
    for case, (_, most) in _CASES.items():
        ours, floor, peer = (on_cpu[case][key] for key in ("ours", "floor", "peer"))
        yield {"case": f"through torch_npu, {case}", "target": 1 / most, "ours": ours, "peer": peer}
        yield {"case": f"the wheel alone, {case}", "target": None, "ours": floor, "peer": peer}
    ours, baseline = on_cuda[_SUM]["ours"], on_cpu[_SUM]["ours"]
    case = f"through torch_npu, {_SUM} on an idle CUDA driver"
    yield {"case": case, "target": None, "ours": ours, "baseline": baseline, "aim": "level", "most": baseline}


def _calls_on(device: str, only_the_sum: bool) -> list[Callable[[], object]]:
    import torch

    torch.manual_seed(0)
    x = torch.randn(64).to(device)
    if only_the_sum:
        return [lambda: x + x]
    from transformers import Qwen3Config, Qwen3ForCausalLM

    sizes = {"hidden_size": 64, "intermediate_size": 128, "head_dim": 16, "vocab_size": 256}
    counts = {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    model, tokens = Qwen3ForCausalLM(Qwen3Config(**sizes, **counts)).to(device), torch.randint(256, (2, 16)).to(device)
    optimiser = torch.optim.AdamW(model.parameters())

    def train() -> object:
        (loss := model(tokens, labels=tokens).loss).backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss.detach()

    return [lambda: x + x, lambda: (x + x).sum().item(), train]


def _measure(is_cuda: bool) -> Result:
    if is_cuda:
        import idle_gpu  # noqa: F401
    import torch

    torch.set_num_threads(int(os.environ.get("ACLNN_GPU_THREADS", torch.get_num_threads())))
    switch, found = ctypes.c_int.in_dll(ctypes.CDLL("libascendcl.so"), "does_nothing"), {}

    def timer(call: Callable[[], object], calls: int, does_nothing: bool = False) -> Timer:
        def run() -> float:
            switch.value = does_nothing
            return wall_timer(calls_and_a_wait)() / calls

        def calls_and_a_wait() -> None:
            for _ in range(calls):
                call()
            torch.npu.synchronize()

        return run

    for (case, (calls, _)), ours, peer in zip(
        _CASES.items(), *(_calls_on(x, is_cuda) for x in ("npu", "cpu")), strict=False
    ):
        for _ in range(3):
            actual, expected = ours(), peer()
            assert is_cuda or torch.allclose(torch.as_tensor(actual).cpu(), torch.as_tensor(expected), rtol=1e-3), case
        found[case] = fastest({"ours": timer(ours, calls), "peer": timer(peer, calls)}, 5 * ROUNDS)
        # Last, since a model's weights are left undefined.
        found[case] |= fastest({"floor": timer(ours, calls, does_nothing=True)}, 5 * ROUNDS)
        switch.value = False
    return found


if __name__ == "__main__":
    for result in [_measure(sys.argv[1] == "cuda")] if sys.argv[1:] else results():
        print(json.dumps(result))
