"""What every engine must get right. Each function is one rank's part."""

import numpy as np
from harness import ok
from ranks import FP32, INT32, MAX, MIN, PROD, SUM, TYPES, items, u64
from reference import BF16

from aclnn_gpu import acl

FOLDS = {SUM: np.sum, PROD: np.prod, MAX: np.max, MIN: np.min}


def small(rank, count):
    """Whose sums and products every dtype holds exactly."""
    return np.random.default_rng(rank).integers(-3, 4, count)


def reductions(r):
    n, root = 5, r.size - 1
    everyones = np.array([small(rank, n * r.size) for rank in range(r.size)])
    for dtype in map(np.dtype, ("i1", "i2", "i4", "i8", "f2", BF16, "f4")):
        for op, fold in FOLDS.items():
            if op == PROD and dtype in ("i2", BF16):
                continue
            expected, count, kind = fold(everyones, 0).tolist(), n * r.size, (TYPES[dtype], op)
            source, whole, rooted, part = (r.up(everyones[r.rank], dtype) for _ in range(4))
            r.do("AllReduce", source, whole, count, *kind)
            r.do("Reduce", source, rooted, count, *kind, root)
            r.do("ReduceScatter", source, part, n, *kind)
            assert r.down(whole, count, dtype) == expected
            assert r.down(rooted, count, dtype) == (expected if r.rank == root else everyones[r.rank].tolist())
            assert r.down(part, n, dtype) == expected[n * r.rank :][:n]
            assert r.down(source, count, dtype) == everyones[r.rank].tolist()


def movements(r):
    n, ranks = 3, range(r.size)
    for dtype, code in TYPES.items():
        own = np.arange(n * r.size) + 20 * r.rank
        source, spread, gathered, scattered, swapped = (r.up(own, dtype) for _ in range(5))
        r.do("Broadcast", spread, n, code, r.size - 1)
        r.do("AllGather", source, gathered, n, code)
        r.do("Scatter", source if r.rank == 0 else None, scattered, n, code, 0)
        r.do("AlltoAll", source, n, code, swapped, n, code)
        assert r.down(spread, n, dtype) == [20 * (r.size - 1) + k for k in range(n)]
        assert r.down(gathered, n * r.size, dtype) == [20 * peer + k for peer in ranks for k in range(n)]
        assert r.down(scattered, n, dtype) == [n * r.rank + k for k in range(n)]
        assert r.down(swapped, n * r.size, dtype) == [20 * peer + n * r.rank + k for peer in ranks for k in range(n)]


def in_place(r):
    data = r.up([r.rank] * r.size)
    r.do("AllGather", data + 4 * r.rank, data, 1, FP32)
    r.do("ReduceScatter", data, data + 4 * r.rank, 1, FP32, SUM)
    assert r.down(data, r.size) == [peer * (r.size if peer == r.rank else 1) for peer in range(r.size)]


def unequal_parts(r):
    """Rank k has k elements, in slots that run backwards and leave gaps."""
    ranks, room = range(r.size), r.size + 1
    counts, places, whole = u64(ranks), u64([room * k for k in reversed(ranks)]), room * r.size
    source, gathered, part = r.up(np.arange(whole) + 100 * r.rank), r.up([-1] * whole), r.up([-1] * room)
    r.do("AllGatherV", source, r.rank, gathered, counts, places, FP32)
    r.do("ReduceScatterV", source, counts, places, part, r.rank, FP32, MAX)
    expected = [100 * peer + k if k < peer else -1 for peer in reversed(ranks) for k in range(room)]
    assert r.down(gathered, whole) == expected
    first = 100 * (r.size - 1) + int(places[r.rank])
    assert r.down(part, room) == [first + k if k < r.rank else -1 for k in range(room)]

    matrix = u64([[(2 * sender + receiver) % 3 for receiver in ranks] for sender in ranks])
    incoming, starts = matrix[:, r.rank].copy(), matrix.cumsum(1) - matrix
    spaced, packed = r.up([-1] * whole), r.up([-1] * whole)
    r.do("AlltoAllV", source, matrix[r.rank], starts[r.rank], FP32, spaced, incoming, places, FP32)
    r.do("AlltoAllVC", source, matrix, FP32, packed, FP32)
    parts = [[100 * peer + int(starts[peer, r.rank]) + k for k in range(incoming[peer])] for peer in ranks]
    assert r.down(spaced, whole) == [value for part in reversed(parts) for value in (part + [-1] * room)[:room]]
    assert r.down(packed, int(incoming.sum())) == [value for part in parts for value in part]


def nothing(r):
    r.do("AllReduce", None, None, 0, FP32, SUM)
    r.do("Broadcast", None, 0, FP32, 0)
    r.do("AlltoAll", None, 0, FP32, None, 0, FP32)
    r.do("Barrier")
    r.wait()


def a_ring(r):
    after, before = (r.rank + 1) % r.size, (r.rank - 1) % r.size
    own, got = r.up([r.rank] * 2, "i4"), r.up([-1] * 6, "i4")
    r.do("BatchSendRecv", *items((acl.HCCL_SEND, own, 2, INT32, after), (acl.HCCL_RECV, got, 2, INT32, before)))
    if r.size > 1:
        calls = [("Send", own, 2, INT32, after), ("Recv", got + 8, 2, INT32, before)]
        for call in calls if r.rank else reversed(calls):
            r.do(*call)
        ok(acl.HcclGroupStart())
        r.do("Send", own, 2, INT32, before)
        r.do("Recv", got + 16, 2, INT32, after)
        ok(acl.HcclGroupEnd())
    assert r.down(got, 6, "i4") == ([before] * 4 + [after] * 2 if r.size > 1 else [0, 0, -1, -1, -1, -1])


def batches_that_are_cut_differently(r):
    """Rank 0 takes in one batch what the others send singly, and the last sends only once rank 1 is done with it."""
    own, got, last = r.up([r.rank, 7], "i4"), r.up([-1] * 4, "i4"), r.size - 1
    if r.rank == 0 and last:
        rows = [(acl.HCCL_RECV, got + 4 * k, 1, INT32, peer) for k, peer in enumerate([last, 1, 1])]
        r.do("BatchSendRecv", *items(*rows, (acl.HCCL_SEND, own, 2, INT32, 1), (acl.HCCL_SEND, None, 0, INT32, 1)))
        assert r.down(got, 3, "i4") == [last, 1, 7]
    if r.rank == 1:
        for place in [own] * (last == 1) + [own, own + 4]:
            r.do("Send", place, 1, INT32, 0)
        r.do("Recv", got, 2, INT32, 0)
        if last > 1:
            r.do("Send", own, 1, INT32, last)
        assert r.down(got, 2, "i4") == [0, 7]
    elif r.rank == last > 1:
        r.do("Recv", got, 1, INT32, 1)
        r.do("Send", own, 1, INT32, 0)
    assert r.down(r.add_up(), 1) == [r.size]


def a_graph(r):
    data, total = r.up([0] * 4, "i4"), r.up([0] * 4, "i4")
    with r.capture(acl.ACL_MODEL_RI_CAPTURE_MODE_RELAXED) as graph:
        ok(acl.aclrtMemsetAsync(data, 1, r.rank + 1, 1, r.stream))
        r.do("AllReduce", data, data, 4, INT32, SUM)
        ok(acl.aclrtMemcpyAsync(total, 16, data, 16, acl.ACL_MEMCPY_DEVICE_TO_DEVICE, r.stream))
    assert r.down(total, 4, "i4") == [0] * 4
    ok(acl.aclrtMemsetAsync(data + 4, 1, 1, 1, r.stream))
    for _ in range(3):
        graph.replay()
    assert r.down(total, 4, "i4") == [r.size * (r.size + 1) // 2, r.size**3, 0, 0]


ALL = [reductions, movements, in_place, unequal_parts, nothing, a_ring, batches_that_are_cut_differently, a_graph]
