"""The names, arguments and results of Huawei's Python binding, as its source and its reference pages have them."""

import sys
import time
from types import SimpleNamespace

import pytest
from harness import PATIENCE, ok, refused

from aclnn_gpu import acl as ours
from aclnn_gpu.sdk.pyacl import functions_of

acl, rt = (SimpleNamespace(**functions_of(module)) for module in ("acl", "acl.rt"))

PROP = {"handleType": 0, "allocationType": 0, "memAttr": 4, "location": {"id": 0, "type": 1}, "reserve": 0}


def test_waits_for_an_event_are_complete_once_every_stream_is_past_them(program):
    event, streams = program.event(), [program.new_stream() for _ in range(2)]
    assert rt.query_event_wait_status(event) == (0, 0)
    ok(rt.record_event(event, program.stream))
    ok(rt.synchronize_event(event))
    gate = program.gate(streams[0])
    assert gate.is_reached.wait(PATIENCE)
    for stream in streams:
        ok(rt.stream_wait_event(stream, event))
    program.wait(streams[1])
    assert rt.query_event_wait_status(event) == (1, 0)
    gate.open()
    program.wait(streams[0])
    assert rt.query_event_wait_status(event) == (0, 0)


def test_a_wait_for_a_record_to_come_ends_with_its_stream(program):
    event, stream = program.event(rt.create_event_with_flag, ours.ACL_EVENT_SYNC), ok(rt.create_stream())
    ok(rt.stream_wait_event(stream, event))
    assert rt.query_event_wait_status(event) == (1, 0)
    ok(rt.destroy_stream_force(stream))
    deadline = time.monotonic() + PATIENCE
    while ok(rt.query_event_wait_status(event)):
        assert time.monotonic() < deadline


def test_the_newer_events_have_no_wait_status(program):
    event = program.event(rt.create_event_ex_with_flag, ours.ACL_EVENT_SYNC)
    refused(rt.query_event_wait_status(event), ours.ACL_ERROR_RT_FEATURE_NOT_SUPPORT, "aclrtCreateEventExWithFlag")


def test_versions_and_attributes():
    version, text = ok(acl.get_cann_version(0)), ok(acl.get_version_str("runtime"))
    parts = [f"{part}_version" for part in ("major", "minor", "release", "patch")]
    assert list(version) == ["version", *parts, "reserved"]
    assert version["version"] == text and text.startswith(f"{version['major_version']}.{version['minor_version']}.")
    attributes, count = ok(acl.get_cann_attribute_list())
    assert count == len(attributes) > 0


def test_structures_are_dicts(program):
    attributes = ok(rt.pointer_get_attributes(program.allocate(8)))
    assert (list(attributes), attributes["location"]) == (["location", "page_size", "rsv"], {"id": 0, "type": 1})
    assert attributes["rsv"] == [0] * 4
    assert ok(rt.mem_get_allocation_granularity(PROP, 0)) == 2 << 20
    ok(rt.free_physical(ok(rt.malloc_physical(2 << 20, PROP, 0))))
    with pytest.raises(TypeError, match=r"prop's location is \{'id': 0\}; it must be a dict with the key 'type'"):
        rt.malloc_physical(2 << 20, PROP | {"location": {"id": 0}}, 0)


@pytest.mark.parametrize(
    ("attribute", "value"),
    [(1, {"failureMode": 1}), (2, {"overflowSwitch": 1}), (3, {"userCustomTag": 77}), (4, {"reserved": [1, 0, 0, 0]})],
)
def test_stream_attributes_are_dicts(program, attribute, value):
    ok(rt.set_stream_attribute(program.stream, attribute, value))
    assert rt.get_stream_attribute(program.stream, attribute) == (value, 0)


def test_null_is_zero(program):
    buffer = acl.create_data_buffer(0, 0)
    assert (acl.get_data_buffer_addr(buffer), acl.destroy_data_buffer(buffer)) == (0, 0)
    ok(rt.set_device(0))
    assert rt.get_primary_ctx_state(0) == (1, 0, 0)
    ok(rt.reset_device(0))


@pytest.mark.slow
@pytest.mark.backend("cpu")
def test_the_application_log(sdk):
    done = sdk.run(sys.executable, "-c", "import acl; acl.app_log(3, '5%d')", ASCEND_SLOG_PRINT_TO_STDOUT="1")
    assert done.stdout.startswith("[ERROR] APP(") and done.stdout.endswith(": 5%d\n")
