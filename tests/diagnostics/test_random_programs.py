"""Seeded random programs on several streams, against a brute-force model of ordering, bytes and values."""

import itertools
import random
import time

import numpy as np
import pytest
from harness import SOAK, ok, view_of

from aclnn_gpu import acl

pytestmark = pytest.mark.soak

SIZE, STREAMS, STEPS = 48, 3, 30


class Model:
    """For each stream and for the host, the set of all tasks that come before its next."""

    def __init__(self):
        self.reads, self.writes = [], []
        self.streams, self.host = [set() for _ in range(STREAMS)], set()

    def is_safe(self, stream, reads, writes):
        return not self.conflicts(self.host | (self.streams[stream] if stream is not None else set()), reads, writes)

    def conflicts(self, before, reads, writes):
        return [
            task
            for task in range(len(self.reads))
            if task not in before and (self.writes[task] & (reads | writes) or self.reads[task] & writes)
        ]

    def add(self, stream, reads, writes):
        (self.host if stream is None else self.streams[stream]).add(len(self.reads))
        self.reads.append(reads)
        self.writes.append(writes)


def random_view(rng, count):
    stride = rng.choice([1, 2, 3])
    return [count], [stride], rng.randrange(SIZE - (count - 1) * stride)


def elements(shape, strides, offset):
    return {offset + k * strides[0] for k in range(shape[0])}


def run(program, seed, on_task, only_safe):
    """Returns the tensor, and what a serial run leaves in it."""
    rng, model = random.Random(seed), Model()
    values = np.arange(SIZE, dtype=np.int32)
    tensor, streams = program.tensor(values), [program.new_stream() for _ in range(STREAMS)]
    events, marks, counter = [program.event() for _ in range(2)], {}, itertools.count(100)
    for _ in range(STEPS * (1 + 2 * only_safe)):
        action = rng.choice(["add"] * 5 + ["fill", "host fill", "record", "record", "wait", "wait", "sync", "event"])
        stream, event, count = rng.randrange(STREAMS), rng.randrange(2), rng.randint(1, 4)
        if action == "record":
            ok(acl.aclrtRecordEvent(events[event], streams[stream]))
            marks[event] = set(model.streams[stream])
        elif action == "sync":
            program.wait(streams[stream])
            model.host |= model.streams[stream]
        elif action in ("wait", "event"):
            if event in marks:
                ok(
                    acl.aclrtSynchronizeEvent(events[event])
                    if action == "event"
                    else acl.aclrtStreamWaitEvent(streams[stream], events[event])
                )
                (model.host if action == "event" else model.streams[stream]).update(marks[event])
        else:
            source, target = random_view(rng, count), random_view(rng, count)
            target = target if action == "add" else ([count], [1], target[2])
            where = None if action == "host fill" else stream
            reads, writes = elements(*source) if action == "add" else set(), elements(*target)
            is_safe = model.is_safe(where, reads, writes)
            if only_safe and not is_safe:
                continue
            model.add(where, reads, writes)
            if only_safe and where is not None:  # or so small a task would run at once, on this thread
                ok(acl.aclrtLaunchHostFunc(streams[stream], time.sleep, rng.random() / 1000))
            fill = (tensor.address + 4 * target[2], 4 * count, 0, 4 * count)
            if action == "add":
                number = np.int32(next(counter))
                program.queue(
                    "Adds", tensor.alias(*source), number, np.int32(1), tensor.alias(*target), stream=streams[stream]
                )
                view_of(values, *target)[...] = view_of(values, *source) + number
            else:
                ok(acl.aclrtMemset(*fill) if where is None else acl.aclrtMemsetAsync(*fill, streams[stream]))
                view_of(values, *target)[...] = 0
            on_task(is_safe)
    ok(acl.aclrtSynchronizeDevice())
    return tensor, values


@pytest.mark.parametrize("batch", range(2 + 48 * SOAK))
def test_the_checker_finds_exactly_the_races_of_the_model(findings, program, batch):
    verdicts = []
    for seed in range(20 * batch, 20 * batch + 20):
        run(program, seed, lambda is_safe: verdicts.append((is_safe, not findings.take())), only_safe=False)
    assert set(verdicts) == {(True, True), (False, False)}


@pytest.mark.parametrize("batch", range(2 + 48 * SOAK))
def test_a_correctly_ordered_program_equals_its_serial_run(program, batch):
    for seed in range(10 * batch, 10 * batch + 10):
        tensor, expected = run(program, seed, lambda _: None, only_safe=True)
        assert tensor.read().tolist() == expected.tolist()
