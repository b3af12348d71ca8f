"""What a training step of ResNet-18 asks of a GPU, counted at a driver that runs nothing."""

from pathlib import Path

import pytest
from test_programs import run

pytestmark = [pytest.mark.slow, pytest.mark.backend("cpu")]  # it brings its own GPU, so once is enough

UPDATE = 36  # SGD with momentum is three foreach calls, each of which may take 12 launches
STEP = """
    import idle_gpu
    from aclnn_gpu.backends.cuda import backend, compiler

    # This driver never looks at a kernel's code, and compiling it would take a minute.
    nothing = compiler.Binary("nothing", b"", 0)
    backend.binary_of = lambda kernel, target: nothing
    backend.binaries_of = lambda kernels, target: [nothing] * len(kernels)

    from torch import nn

    def layer(channels, filters, kernel, stride):
        convolution = nn.Conv2d(channels, filters, kernel, stride, kernel // 2, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(filters))

    class Block(nn.Module):
        def __init__(self, channels, filters):
            super().__init__()
            stride = filters // channels
            self.body = nn.Sequential(layer(channels, filters, 3, stride), nn.ReLU(), layer(filters, filters, 3, 1))
            self.shortcut = layer(channels, filters, 1, stride) if stride > 1 else nn.Identity()

        def forward(self, x):
            return (self.body(x) + self.shortcut(x)).relu()

    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    with torch.device("meta"):
        stem = layer(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
        head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
        model = nn.Sequential(*stem, *map(Block, widths, widths[1:]), *head)
    assert sum(weight.numel() for weight in model.parameters()) == 11_689_512
    model.to_empty(device="npu")
    images, labels = torch.empty(64, 3, 224, 224, device="npu"), torch.empty(64, dtype=torch.int64, device="npu")

    def launches_of(call):
        torch.npu.synchronize()
        before = idle_gpu.launches.value
        call()
        torch.npu.synchronize()
        return idle_gpu.launches.value - before

    for dtype in (torch.float32, torch.bfloat16):
        optimiser = torch.optim.SGD(model.to(dtype).parameters(), 0.1, momentum=0.9, foreach=True)
        x = images.to(dtype)
        for _ in range(2):  # the first step makes the momenta
            optimiser.zero_grad()
            passes = launches_of(lambda: nn.functional.cross_entropy(model(x), labels).backward())
            optimiser.step()
        print(passes)
"""


def test_a_training_step_of_resnet_18_is_at_most_600_launches():
    pytest.importorskip("cupy")
    path = f"import sys; sys.path.append({str(Path(__file__).parents[1])!r})"
    counts = list(map(int, run(f"\n    {path}{STEP}").stdout.split()))
    assert len(counts) == 2 and all(200 < passes <= 600 - UPDATE for passes in counts), counts
