"""Streams, memory, generators and graphs."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import reference
from harness import PATIENCE, assert_same, raises, run_python

import aclnn_gpu as ag
from aclnn_gpu.runtime.device import system

WEIGHTS = np.arange(1, 301, dtype=np.float32).reshape(3, 100)
LARGE = 1 << 18  # too much for the CPU to do on the calling thread


def test_streams_need_no_synchronising():
    streams, x = [ag.Stream() for _ in range(3)], ag.zeros(LARGE)
    copies = []
    for step in range(6):
        with streams[step % 3] as stream:
            assert ag.current_stream() == stream
            x += 1
        with streams[(step + 1) % 3]:
            copies.append(x.clone())
    del streams, stream
    assert [set(np.unique(copy.numpy())) for copy in copies] == [{n} for n in range(1, 7)]


def test_events():
    stream, start, x = ag.Stream(), ag.Event(), ag.zeros(LARGE)
    assert start.query()
    with stream:
        start.record()
        x += 1
    end = stream.record_event()
    ag.current_stream().wait_event(end)
    ag.current_stream().wait_stream(stream)
    assert start.elapsed_time(end) > 0
    assert end.query() and stream.query()


@pytest.mark.parametrize("wait", ["numpy", "stream", "event", "everything", "a later result", "a later event"])
def test_an_asynchronous_error_is_raised_once_by_the_next_wait(wait):
    weights = ag.asarray(np.float32([1, -1]))
    with ag.Stream() as stream:
        drawn, event = ag.multinomial(weights, 1), ag.Event().record()
    waits = {"numpy": drawn.numpy, "stream": stream.synchronize, "event": event.synchronize}
    waits["a later result"] = lambda: (drawn + 0).numpy()
    waits["a later event"] = lambda: (drawn + 0, ag.Event().record().synchronize())
    with raises(507018, "row 0", "test_ordering.py"):
        waits.get(wait, ag.synchronize)()
    assert drawn.item() in (0, 1)


def test_a_call_on_a_host_array_completes_before_it_raises():
    generator, drawn = ag.Generator(1), np.array([-1])
    with raises(507018):
        ag.multinomial(np.float32([1, -1]), 1, generator=generator, out=drawn)
    assert drawn[0] in (0, 1) and generator.get_state() == (1, 1)


@pytest.mark.two_devices
def test_devices():
    with ag.device(1):
        there = ag.asarray(WEIGHTS)
    assert (ag.current_device(), (there * 2).device, ag.multinomial(there, 1).device) == (0, 1, 1)
    assert ag.where(there > 1, WEIGHTS, 0).device == ag.sub(1, WEIGHTS, out=there * 1).device == 1
    here = ag.asarray(there, device=0)
    assert_same(here.numpy(), WEIGHTS)
    with raises(161002, "self is on device 0 and other is on device 1"):
        here + there
    with raises(107001, "device is 99"):
        ag.set_device(99)


def test_memory_is_reused_in_stream_order_and_released_with_the_last_reference():
    gc.collect()
    pool = system().devices[0].memory
    live, x = pool.live_bytes, ag.zeros(LARGE)
    addresses = set()
    for _ in range(12):
        x = x + 1
        addresses.add(x.data_ptr())
    view = x[-1]
    del x
    assert view.item() == 12
    assert len(addresses) <= 3
    del view
    assert pool.live_bytes == live


def test_running_out_of_memory():
    code = """
        import aclnn_gpu as ag
        x = ag.zeros(50_000)
        for _ in range(10):
            with ag.Stream():
                x = x + 1
        with raises(207001, "do not fit"):
            ag.empty(250_000)
        assert x[0].item() == 10
    """
    run_python(code, ACLNN_GPU_MEMORY_LIMIT="1000000")


def test_seeds_and_offsets_as_numbers_or_tensors():
    expected = reference.multinomial(WEIGHTS, 5, False, 2**63 + 7, 3)
    mask = reference.dropout_mask(1000, 0.3, 2**63 + 7, 3)
    for seed in (2**63 + 7, ag.asarray([7 - 2**63])):
        for offset in (3, np.array([3])):
            assert_same(ag.multinomial(WEIGHTS, 5, seed=seed, offset=offset).numpy(), expected)
            assert_same(ag.dropout_gen_mask((10, 100), 0.3, seed=seed, offset=offset).numpy(), mask)
    x = np.ones(1000, np.float32)
    assert_same(ag.dropout_do_mask(x, mask, 0.3).numpy(), reference.dropout_do_mask(x, mask, 0.3))


def draws(seed, offsets):
    return [reference.multinomial(WEIGHTS, 5, False, seed, offset).tolist() for offset in offsets]


def test_a_generator_advances_and_can_be_restored():
    generator = ag.Generator(5)
    with raises(161002):
        ag.multinomial(WEIGHTS, 101, generator=generator)
    assert [ag.multinomial(WEIGHTS, 5, generator=generator).tolist() for _ in range(2)] == draws(5, [0, 1])
    assert generator.get_state() == (5, 2)
    assert [ag.multinomial(WEIGHTS, 5, generator=generator.set_state((6, 9))).tolist()] == draws(6, [9])
    for _ in range(2):
        ag.manual_seed(8)
        assert [ag.multinomial(WEIGHTS, 5).tolist() for _ in range(2)] == draws(8, [0, 1])


def test_threads_that_share_a_generator_never_draw_alike():
    generator, weights = ag.Generator(1), ag.asarray(WEIGHTS)

    def draw(_):
        with ag.Stream():
            return ag.multinomial(weights, 5, generator=generator).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(draw, range(12))) == sorted(draws(1, range(12)))


def test_a_graph_draws_afresh_and_keeps_its_memory():
    doubled, generator = ag.asarray(2 * WEIGHTS), ag.Generator(5)
    with ag.capture() as graph:
        drawn = ag.multinomial(doubled / 2, 5, generator=generator)
        waiter = threading.Thread(target=ag.synchronize)
        waiter.start()
        waiter.join(PATIENCE)
    assert generator.get_state() == (5, 0)
    del doubled, generator
    results = []
    for _ in range(3):
        litter = [ag.full(WEIGHTS.shape, -1.0) for _ in range(4)]
        with ag.Stream():
            graph.replay()
        results.append(drawn.tolist())
        assert all((each.numpy() == -1).all() for each in litter)
    assert results == draws(5, range(3))


@pytest.mark.parametrize("illegal", [lambda x: x.numpy(), lambda x: ag.synchronize(), lambda x: ag.frac(WEIGHTS)])
def test_a_failed_capture_leaves_nothing_behind(illegal):
    x = ag.zeros(3)
    with raises(107027, "inside `capture()`"), ag.capture() as graph:
        x += 1
        illegal(x)
    with raises(107029):
        graph.replay()
    assert (x + 2).tolist() == [2, 2, 2]
