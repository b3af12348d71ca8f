"""Fused work leaves in memory the bytes that its calls leave when each runs alone."""

import math
import random

import numpy as np
import pytest
from harness import BF16, DTYPE_CODES, H2D, SOAK, Tensor, ok, refused, row_major, run_python

from aclnn_gpu import acl
from aclnn_gpu.runtime.device import system

F32 = np.dtype(np.float32)
FLOATS = (F32, F32, BF16, np.dtype(np.float16))
SLOTS = 6


class Arena:
    """Memory whose slots are reused for tensors of any dtype and shape, as a framework's allocator reuses them."""

    def __init__(self, program, slot_bytes):
        self.program, self.slot_bytes, self.calls = program, slot_bytes + 64, []
        self.size = SLOTS * self.slot_bytes
        self.address = program.allocate(self.size)
        # Read as any of the floats, these are small numbers.
        self.start = np.random.default_rng(0).uniform(-2, 2, self.size // 2).astype(np.float16).view(np.uint16) & 0xBFFF

    def view(self, slot, dtype, shape, strides=None, offset=0):
        storage = np.empty(self.slot_bytes // np.dtype(dtype).itemsize, dtype)
        address = self.address + slot * self.slot_bytes
        return Tensor(self.program, storage, address, shape, strides or row_major(shape), offset)

    def call(self, operator, *arguments):
        self.calls.append((operator, *arguments))
        return arguments[0] if operator.startswith("Inplace") else arguments[-1]

    def after(self, run):
        ok(acl.aclrtMemcpy(self.address, self.size, self.start, self.size, H2D))
        self.program.wait()
        run()
        self.program.wait()
        return self.program.download(self.address, self.size)

    def run_alone(self):
        for call in self.calls:
            self.program.run(*call)

    def queue(self):
        for call in self.calls:
            self.program.queue(*call)

    def run_as_a_graph(self):
        with self.program.capture() as graph:
            self.queue()
        graph.replay()

    def run_as_a_batch(self):
        gate = self.program.gate()
        self.queue()
        gate.open()

    def assert_same_as_alone(self, run):
        wrong = np.flatnonzero(self.after(self.run_alone) != self.after(run))
        assert not wrong.size, f"slot {wrong[0] // self.slot_bytes} differs after {[call[0] for call in self.calls]}"


def random_calls(program, seed, shapes, count):
    """Calls whose outputs land on one another's tensors: exactly, shifted, or with another width or order."""
    choose = random.Random(seed)
    rows, columns = shape = choose.choice(shapes)
    arena, half = Arena(program, 4 * math.prod(shape)), columns // 2
    live = {slot: arena.view(slot, F32, shape) for slot in range(3)}

    def output(dtype, its_shape=shape, avoiding=()):
        slot = choose.choice([k for k in range(1, SLOTS) if live.get(k) not in avoiding])
        strides = (1, rows) if its_shape == shape and choose.random() < 0.1 else None
        live[slot] = arena.view(slot, dtype, its_shape, strides, choose.choice([0] * 8 + [1, 8]))
        return live[slot]

    def whole():
        found = [x for x in live.values() if x.geometry[0] == shape and x.storage.dtype != bool]
        return found[-1] if choose.random() < 0.5 else choose.choice(found)

    def part(x, start, length):
        _, strides, offset = x.geometry
        return x.alias((rows, length), strides, offset + start * strides[1])

    while len(arena.calls) < count:
        x, other, number = whole(), whole(), np.float32(choose.uniform(-1, 1))
        dtype = x.storage.dtype
        match choose.choice(
            ["scale", "scale", "add", "add", "cast", "cast", "tanh", "normalise", "scan", "mask", "rotate", "dot"]
        ):
            case "scale":
                arena.call("Muls", x, number, output(dtype))
            case "add" if x is not live[0] and choose.random() < 0.5:
                arena.call("InplaceAdd", x, other, number)
            case "add" if other.storage.dtype == dtype:
                arena.call("Add", x, other, number, output(dtype))
            case "cast":
                arena.call("InplaceCopy", output(choose.choice(FLOATS)), x)
            case "tanh":
                arena.call("Tanh", x, output(dtype))
            case "normalise":
                means = arena.call("Mean", x, (1,), True, DTYPE_CODES[dtype], output(dtype, (rows, 1), [x]))
                arena.call("Sub", x, means, number, output(dtype))
            case "scan":
                sums = arena.call("Cumsum", x, 1, DTYPE_CODES[dtype], output(dtype))
                arena.call("InplaceTanh", sums)
            case "mask" if x is not live[0]:
                arena.call(
                    "InplaceMaskedFillScalar", x, arena.call("GtScalar", x, number, output(bool, avoiding=[x])), number
                )
            case "rotate":
                arena.call("Cat", [part(x, half, columns - half), part(x, 0, half)], 1, output(dtype, avoiding=[x]))
            case "dot" if dtype == other.storage.dtype:
                row = other.alias((columns,), other.geometry[1][1:], other.geometry[2])
                arena.call("Mv", x, row, dots := output(dtype, (rows,), [x, other]), 0)
                arena.call("InplaceTanh", dots)
    return arena


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(300 if SOAK else 20 if system().backend.name == "cpu" else 3))
def test_random_graphs(program, seed):
    arena = random_calls(program, seed, [(1, 576), (6, 1024), (16, 256), (5, 37), (24, 200), (3, 2)], 12)
    arena.assert_same_as_alone(arena.run_as_a_graph)


@pytest.mark.soak
@pytest.mark.backend("cpu")
@pytest.mark.parametrize("seed", range(300 if SOAK else 20))
def test_random_batches(program, seed):
    arena = random_calls(program, seed, [(100, 768), (64, 2048), (301, 333), (1100, 1024)], 16)
    arena.assert_same_as_alone(arena.run_as_a_batch)


def normalisation(program, rows):
    """RMS normalisation as a model writes it, with a slot that is used again for a narrower dtype."""
    arena, shape = Arena(program, 4 * rows * 576), (rows, 576)
    wide = arena.call("InplaceCopy", arena.view(1, F32, shape), arena.view(0, BF16, shape))
    squares = arena.call("Mul", wide, wide, arena.view(2, F32, shape))
    means = arena.call("Mean", squares, (1,), True, acl.ACL_FLOAT, arena.view(3, F32, (rows, 1)))
    scales = arena.call("Rsqrt", arena.call("InplaceAdds", means, np.float32(1e-5), np.float32(1)), means)
    arena.call("InplaceCopy", arena.view(4, BF16, shape), arena.call("Mul", wide, scales, squares))
    arena.call("Mul", arena.view(4, BF16, shape), arena.view(5, BF16, (576,)), arena.view(1, BF16, shape))
    return arena


@pytest.fixture
def graph_launches(monkeypatch):
    """The sizes of the launches of the graphs that are built."""
    sizes, fuse = [], system().backend.fuse

    def noting(launches):
        fused = fuse(launches)
        sizes.extend(launch.size for launch in fused)
        return fused

    monkeypatch.setattr(system().backend, "fuse", noting)
    return sizes


@pytest.mark.backend("cuda")
@pytest.mark.aclnn_unchecked
@pytest.mark.parametrize(("rows", "blocks"), [(1, [1]), (48, [48, 14])])
def test_a_normalisation_is_one_launch_as_far_as_its_rows_stay_apart(program, graph_launches, rows, blocks):
    arena = normalisation(program, rows)
    arena.assert_same_as_alone(arena.run_as_a_graph)
    assert graph_launches == blocks


@pytest.mark.backend("cpu")
def test_neighbouring_maps_are_one_kernel(program, graph_launches):
    arena = normalisation(program, 48)
    arena.assert_same_as_alone(arena.run_as_a_graph)
    assert len(graph_launches) == 5, "the cast and the square; the mean; the scale; the product and its cast; the last"


def test_a_sum_keeps_its_order_beside_one_that_is_aligned_otherwise(program):
    arena = Arena(program, 4 * 6 * 1024)
    for slot, offset in enumerate((1, 0)):
        x, sums = arena.view(slot, F32, (6, 1024), offset=offset), arena.view(slot + 2, F32, (6, 1))
        arena.call("ReduceSum", x, (1,), True, acl.ACL_FLOAT, sums)
    arena.assert_same_as_alone(arena.run_as_a_graph)


def test_bad_data_in_a_fused_graph_are_reported(program):
    table, indices = program.tensor(np.float32([[1, 2], [3, 4]])), program.tensor(np.int64([0, 1]))
    out = program.output((2, 2), np.float32)
    with program.capture() as graph:
        program.queue("InplaceAdds", indices, np.int64(1), np.int64(1))
        program.queue("Embedding", table, indices, out)
        program.queue("InplaceMuls", out, np.float32(2))
    ok(acl.aclmdlRIExecuteAsync(graph.handle, program.stream))
    refused(acl.aclrtSynchronizeStream(program.stream), acl.ACL_ERROR_RT_AICPU_EXCEPTION, "aclnnEmbedding", "holds 2")
    assert out.read().tolist() == [[6, 8], [154, 154]]


@pytest.mark.slow
def test_memory_that_comes_to_have_two_addresses_is_not_fused():
    run_python("""
        from harness import Tensor
        program, size, count = Program(), 2 << 20, 1 << 17
        base = ok(acl.aclrtReserveMemAddress(2 * size, 0, None, 1))
        kind = acl.aclrtPhysicalMemProp(memAttr=acl.ACL_HBM_MEM_HUGE, location=(0, acl.ACL_MEM_LOCATION_TYPE_DEVICE))
        first, second = (ok(acl.aclrtMallocPhysical(size, kind, 0)) for _ in range(2))
        ok(acl.aclrtMapMem(base, size, 0, first, 0))
        ok(acl.aclrtMapMem(base + size, size, 0, second, 0))
        storage = np.zeros(count + 1, np.float32)
        x, shifted = (Tensor(program, storage, base + k * size, (count,), (1,), k) for k in (0, 1))
        x.write(np.arange(count))
        out = program.output(count, np.float32)
        with program.capture() as graph:
            program.queue("InplaceMuls", x, np.float32(2))
            program.queue("Sub", shifted, x, np.float32(1), out)
        ok(acl.aclrtUnmapMem(base + size))
        ok(acl.aclrtMapMem(base + size, size, 0, first, 0))
        graph.replay()
        assert (out.read()[:-1] == 2).all()
    """)
