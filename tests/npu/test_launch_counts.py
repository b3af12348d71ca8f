"""What whole models ask of a GPU, counted at a driver that runs nothing."""

from pathlib import Path

import pytest
from test_programs import run

pytestmark = [pytest.mark.slow, pytest.mark.backend("cpu")]  # it brings its own GPU, so once is enough

PRELUDE = """
    import idle_gpu
    from aclnn_gpu.backends.cuda import backend, compiler

    # This driver never looks at a kernel's code, and compiling it would take a minute.
    backend.binaries_of = lambda kernels, target: [compiler.Binary("nothing", b"", 0)] * len(kernels)

    def launches_of(call):
        torch.npu.synchronize()
        before = idle_gpu.launches.value
        call()
        torch.npu.synchronize()
        return idle_gpu.launches.value - before
"""
RESNET_18 = """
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

    def step():
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x), labels).backward()
        optimiser.step()

    for dtype in (torch.float32, torch.bfloat16):
        optimiser, x = torch.optim.SGD(model.to(dtype).parameters(), 0.1, momentum=0.9), images.to(dtype)
        step()  # which makes the momenta
        print(launches_of(step))
"""
SMOLLM2 = """
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=49152, hidden_size=576, intermediate_size=1536, num_hidden_layers=30,
        num_attention_heads=9, num_key_value_heads=3, tie_word_embeddings=True,
    )
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config).bfloat16()
    model.to_empty(device="npu").eval().requires_grad_(False)
    cache, token = transformers.StaticCache(config, max_cache_len=128), torch.zeros(1, 1, device="npu").long()

    def decode():
        token.copy_(model(token, past_key_values=cache).logits.argmax(-1))

    def capture():  # whose launches the driver sees once, as it records them
        with torch.npu.graph(torch.npu.NPUGraph()):
            decode()

    decode()
    print(launches_of(decode), launches_of(capture))
"""


def counts(code):
    pytest.importorskip("cupy")
    path = f"import sys; sys.path.append({str(Path(__file__).parents[1])!r})"
    return list(map(int, run(f"\n    {path}{PRELUDE}{code}").stdout.split()))


def test_a_training_step_of_resnet_18_is_at_most_600_launches():
    in_f32, in_bf16 = counts(RESNET_18)
    assert 200 < in_f32 <= in_bf16 <= 600


def test_a_replayed_token_of_smollm2_is_at_most_300_launches():
    eager, replayed = counts(SMOLLM2)
    assert 30 < replayed <= 300 < 1000 < eager
