"""vllm-ascend's server against transformers on the CPU. Each test starts a server, which takes half a minute."""

import copy
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import pytest
import torch
import yaml
from checkpoints import VOCABULARY, adapt, quantise, saved
from manual import ROOT, blocks

from bench.vllm_server import Server

NEW_TOKENS = 10
# One prompt crosses into its second block of the cache while it decodes, and one is prefilled in two chunks.
PROMPTS = [torch.randint(VOCABULARY, (n,), generator=torch.Generator().manual_seed(n)).tolist() for n in (3, 123, 170)]
# Of a log-probability, for the format's rounding through two layers. Another token's is off by about 1.5.
TOLERANCES = {"float16": 0.02, "bfloat16": 0.15, "w8a8": 0.4}
EAGER = ("--enforce-eager",)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    """0.35.0rc1 writes a folder `runtime` where it is started."""
    monkeypatch.chdir(tmp_path)


def graphs(mode="FULL_AND_PIECEWISE", **others):
    return "--compilation-config", json.dumps({"cudagraph_mode": mode, "cudagraph_capture_sizes": [1, 4], **others})


def served(folder, *options, chunk=128, **variables):
    sizes = "--max-model-len=256", "--max-num-seqs=4", f"--max-num-batched-tokens={chunk}"
    options = *sizes, "--skip-tokenizer-init", "--gpu-memory-utilization=0.5", *options
    return Server(str(folder), options, folder / "server.log", ACLNN_GPU_MEMORY_LIMIT=str(1 << 30), **variables)


def completion(server, prompt, model="model"):
    """The tokens that are streamed, and their log-probabilities."""
    chunks = list(server.stream(prompt, NEW_TOKENS, model=model, logprobs=0, return_tokens_as_token_ids=True))
    tokens = [token for chunk in chunks for token in chunk["token_ids"]]
    return tokens, [value for chunk in chunks for value in chunk["logprobs"]["token_logprobs"]]


def assert_agrees(server, references, precision):
    """Requests run side by side. Each token must be the reference's best, or as good within the tolerance."""
    requests = [(prompt, name) for name in references for prompt in PROMPTS]
    with ThreadPoolExecutor(len(requests)) as clients:
        answers = list(clients.map(lambda request: completion(server, *request), requests))
    for (prompt, name), (tokens, found) in zip(requests, answers, strict=True):
        with torch.no_grad():
            expected = references[name](torch.tensor([prompt + tokens])).logits[0, -NEW_TOKENS - 1 : -1].log_softmax(-1)
        for wanted in expected[range(NEW_TOKENS), tokens], expected.amax(-1):
            torch.testing.assert_close(torch.tensor(found), wanted, rtol=0, atol=TOLERANCES[precision])


@pytest.mark.parametrize(
    ("kind", "dtype", "options"),
    [
        pytest.param("dense", "float16", EAGER, id="eager"),
        pytest.param("dense", "bfloat16", graphs(), id="default_graphs"),
        pytest.param("dense", "float16", graphs("PIECEWISE"), id="piecewise"),
        pytest.param("dense", "float16", graphs("FULL_DECODE_ONLY"), id="decode_only"),
        pytest.param("dense", "float16", graphs("FULL"), id="full"),
        pytest.param("experts", "bfloat16", graphs(), id="experts"),
        pytest.param("latent", "bfloat16", graphs(), id="latent"),
    ],
)
def test_generation(tmp_path, kind, dtype, options):
    reference = saved(kind, tmp_path, dtype)
    with served(tmp_path, *options) as server:
        for _ in range(2):  # the second time, prefixes come from the cache
            assert_agrees(server, {"model": reference}, dtype)


def test_two_ranks(tmp_path):
    reference, options = saved("experts", tmp_path, "float16"), ["--tensor-parallel-size=2", "--enable-expert-parallel"]
    with served(tmp_path, *options, *graphs(), ACLNN_GPU_CPU_DEVICES="2") as server:
        assert_agrees(server, {"model": reference}, "float16")


@pytest.mark.parametrize(("kind", "is_static"), [("dense", False), ("dense", True), ("experts", False)])
def test_w8a8(tmp_path, kind, is_static):
    saved(kind, tmp_path, "bfloat16")
    reference = quantise(tmp_path, is_static)
    with served(tmp_path, "--quantization=ascend", *graphs()) as server:
        assert_agrees(server, {"model": reference}, "w8a8")


# vllm-ascend never updates the graphs that it captures for batches with no adapter, so their replays wait for ever.
@pytest.mark.parametrize("options", [EAGER, graphs(cudagraph_specialize_lora=False)], ids=["eager", "graphs"])
def test_lora(tmp_path, options):
    base = saved("dense", tmp_path, "float16")
    adapt(adapted := copy.deepcopy(base), tmp_path / "adapter")
    with served(tmp_path, "--enable-lora", f"--lora-modules=adapted={tmp_path}/adapter", *options) as server:
        # Compiled, vllm-ascend gives its kernels only the first adapter of a batch.
        both = {"model": base, "adapted": adapted}
        for references in [both] if options is EAGER else [{name: model} for name, model in both.items()]:
            assert_agrees(server, references, "float16")


def test_sleep_and_wake(tmp_path):
    reference = saved("dense", tmp_path, "float16")
    # vllm-ascend refuses to wake with weights in tiles.
    options = "--enable-sleep-mode", '--additional-config={"weight_nz_mode": 0}', *graphs()
    with served(tmp_path, *options, VLLM_SERVER_DEV_MODE="1") as server:
        assert_agrees(server, {"model": reference}, "float16")
        server.post("/sleep?level=1").close()
        server.post("/wake_up").close()
        assert_agrees(server, {"model": reference}, "float16")


@pytest.mark.parametrize("options", [EAGER, graphs()], ids=["eager", "graphs"])
def test_the_checker_finds_the_samplers_race_and_no_other(tmp_path, options):
    """vllm-ascend waits for its stream before each replay, which hides the race. 0.35.0rc1 has another sampler."""
    reference = saved("dense", tmp_path, "float16")
    with served(tmp_path, *options, is_checked=True) as server:
        assert_agrees(server, {"model": reference}, "float16")
        assert "aclnn-gpu error" not in server.log.read_text()
        list(server.stream(PROMPTS[0], NEW_TOKENS, temperature=1))
    findings = server.log.read_text().split("aclnn-gpu error")[1:]
    assert bool(findings) == (options is EAGER and version("vllm-ascend") == "0.23.0")
    assert all("[race]" in finding and "sampler.py" in finding for finding in findings)


def test_the_manuals_job(tmp_path):
    """This environment is what its first step makes."""
    (job,) = blocks(ROOT / "docs/vllm.md", "vllm")
    (tmp_path / "aclnn-gpu").symlink_to(ROOT)
    (tmp_path / "env").symlink_to(sys.prefix)
    variables = os.environ | yaml.safe_load(job.text)["no-card"]["env"]
    command = job.commands.splitlines()[-1].split()
    assert " Paris" in subprocess.check_output(command, cwd=tmp_path, env=variables, text=True, timeout=900)
