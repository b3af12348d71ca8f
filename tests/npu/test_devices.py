"""Devices, memory, streams, events and graphs through torch_npu."""

import ctypes
import os
import re
from pathlib import Path

import pytest
import torch
import torch_npu
from harness import Gate, ok

from aclnn_gpu import acl


def test_the_devices():
    assert torch.npu.is_available() and torch.npu.device_count() == ok(acl.aclrtGetDeviceCount())
    properties = torch.npu.get_device_properties(0)
    assert properties.name == torch.npu.get_device_name() == "Ascend910B1"
    free, total = torch.npu.mem_get_info()
    assert 0 < free <= total == properties.total_memory
    assert properties.cube_core_num > 0 and properties.vector_core_num > 0


@pytest.mark.two_devices
def test_a_second_device():
    x = torch.arange(5.0).npu()
    with torch.npu.device(1):
        y = x.to("npu:1") * 2
        assert (torch.npu.current_device(), torch.ones(1, device="npu").device.index) == (1, 1)
    assert (y.to("npu:0") + x).tolist() == [0, 3, 6, 9, 12]


def test_one_version_everywhere():
    home = Path(os.environ["ASCEND_HOME_PATH"])
    versions = {re.search(r"(?i)version=(.*)", path.read_text())[1] for path in home.rglob("*.info")}
    versions |= {torch_npu.utils.get_cann_version(part) for part in ("CANN", "RUNTIME", "COMPILER", "OPP", "TOOLKIT")}
    text, library = ctypes.create_string_buffer(128), ctypes.CDLL("libascendcl.so")
    for part in (b"runtime", b"ops_legacy", b"ops_math", b"ops_nn", b"ops_cv", b"ops_transformer"):
        assert library.aclsysGetVersionStr(part, text) == 0
        versions.add(text.value.decode())
    assert versions == {"9.1.0"}


def test_memory_statistics():
    torch.npu.empty_cache()
    allocated, reserved = torch.npu.memory_allocated(), torch.npu.memory_reserved()
    x = torch.empty(64 << 20, dtype=torch.uint8, device="npu")
    assert torch.npu.max_memory_allocated() >= torch.npu.memory_allocated() >= allocated + x.numel()
    free = torch.npu.mem_get_info()[0]
    del x
    assert torch.npu.memory_allocated() == allocated and torch.npu.memory_reserved() > reserved
    torch.npu.empty_cache()
    assert torch.npu.memory_reserved() == reserved and torch.npu.mem_get_info()[0] >= free + (64 << 20)


def test_running_out_of_memory():
    x = torch.ones(3, device="npu")
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(torch.npu.mem_get_info()[1] + 1, dtype=torch.uint8, device="npu")
    assert (x + x).tolist() == [2, 2, 2]


def test_streams_and_timed_events():
    side, (start, end) = torch.npu.Stream(), (torch.npu.Event(enable_timing=True) for _ in range(2))
    x = torch.ones(1000, device="npu")
    side.wait_stream(torch.npu.current_stream())
    with torch.npu.stream(side):
        start.record()
        gate = Gate(side.npu_stream)
        y = x * 3
        end.record()
    torch.npu.current_stream().wait_event(end)
    z = y + 1
    assert not end.query() and not side.query()
    gate.open()
    assert z.tolist() == [4] * 1000 and end.query() and start.elapsed_time(end) > 0


def test_record_stream_keeps_a_block_from_reuse():
    side, x = torch.npu.Stream(), torch.ones(12345, device="npu")
    side.wait_stream(torch.npu.current_stream())
    with torch.npu.stream(side):
        gate = Gate(side.npu_stream)
        y = x + 1
    x.record_stream(side)
    del x
    others = [torch.zeros(12345, device="npu") for _ in range(4)]
    torch.npu.current_stream().synchronize()
    gate.open()
    side.synchronize()
    assert y.tolist() == [2] * 12345 and not others[0].sum().item()


def test_a_replayed_graph_reads_new_inputs_and_draws_afresh():
    x, graph = torch.ones(4000, device="npu"), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        doubled, dropped, drawn = x * 2, torch.nn.functional.dropout(x, 0.5), x.multinomial(8)

    def replays():
        torch.manual_seed(3)
        for value in (1, 2, 3):
            x.fill_(value)
            graph.replay()
            assert set(doubled.tolist()) == {2 * value} and set(dropped.tolist()) == {0, 2 * value}
            yield tuple((dropped != 0).tolist()), tuple(drawn.tolist())

    masks, tokens = zip(*(first := list(replays())), strict=True)
    assert len(set(masks)) == len(set(tokens)) == 3
    assert list(replays()) == first
