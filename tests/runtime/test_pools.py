"""What the pools keep, and what they waste."""

import gc
import weakref

import numpy as np
import pytest
from harness import ok, raises, run_python

import aclnn_gpu as ag
from aclnn_gpu import acl
from aclnn_gpu.runtime import pool as pooling
from aclnn_gpu.runtime.device import system

MEBI = 2**20


class Ledger:
    """An allocator of addresses alone, which rounds as a GPU's does."""

    granule = 2 * MEBI

    def __init__(self, total=2**50):
        self.total, self.sizes, self.next = total, {}, 2**61

    def allocate(self, size):
        size = -(-size // self.granule) * self.granule
        if sum(self.sizes.values()) + size > self.total:
            raise MemoryError
        self.next += 2**40
        self.sizes[self.next] = size
        return self.next

    def release(self, address):
        del self.sizes[address]


@pytest.fixture
def ledger_behind(program, monkeypatch):
    pools = []

    def replace(pool, total=2**50):
        pool.release_cached()
        pools.append(pool)
        monkeypatch.setattr(pool, "_allocator", ledger := Ledger(total))
        monkeypatch.setattr(pool, "limit", min(pool.limit, total))
        return ledger

    yield replace
    for pool in pools:
        pool.release_cached()


@pytest.mark.aclnn_unchecked
@pytest.mark.slow
def test_freed_pinned_memory_is_not_hoarded(ledger_behind):
    ledger = ledger_behind(system().devices[0].pinned_memory)
    for size in np.random.default_rng(0).integers(64 * MEBI, 512 * MEBI, 200):
        ok(acl.aclrtFreeHost(ok(acl.aclrtMallocHost(size))))
        assert sum(ledger.sizes.values()) <= 2**30 + 32 * MEBI
    ag.empty_cache()
    assert not ledger.sizes


@pytest.mark.parametrize("size", [2**k + extra for k in range(19, 31) for extra in (0, 1)])
def test_round_sizes_and_their_padding_waste_little(size):
    capacity = pooling._capacity(-(-size // 32) * 32 + 32)
    count = pooling._blocks_per_slab(capacity, Ledger.granule)
    ledger = Ledger()
    ledger.allocate(count * capacity)
    assert sum(ledger.sizes.values()) <= 1.21 * count * size


@pytest.mark.slow
def test_nine_tenths_of_the_free_memory_can_be_had_whatever_is_cached():
    code = """
        import aclnn_gpu as ag
        with Program():
            for size in (1 << 20, 3 << 20, 17 << 20, 33 << 20):
                ag.empty(size, "uint8")
            kept = ag.empty(5 << 20, "uint8")
            free, total = ok(acl.aclrtGetMemInfo(acl.ACL_HBM_MEM))
            assert free > total - (8 << 20)
            ok(acl.aclrtFree(ok(acl.aclrtMalloc(free * 9 // 10, 0))))
            ag.empty(free * 9 // 10, "uint8")
    """
    run_python(code, ACLNN_GPU_MEMORY_LIMIT=str(150 * MEBI))


def test_emptying_the_cache_gives_back_what_queued_work_held():
    pool = system().devices[0].memory
    gc.collect()
    ag.empty_cache()
    before = pool.reserved_bytes
    ag.zeros(3 * MEBI, "uint8")
    assert pool.reserved_bytes > before
    ag.empty_cache()
    assert pool.reserved_bytes <= before


@pytest.mark.backend("cuda")
def test_another_librarys_temporary_lives_until_the_kernel_is_done(cupy):
    class Temporary:
        def __init__(self):
            self.array = cupy.asarray(np.float32([1.5]))
            self.__cuda_array_interface__ = self.array.__cuda_array_interface__

    theirs = Temporary()
    is_alive, result = weakref.ref(theirs), ag.frac(theirs)
    del theirs
    assert is_alive() or ag.current_stream().query()
    assert result.item() == 0.5
    assert not is_alive()


@pytest.mark.parametrize("data", [range(2**40), [range(2**40)], [range(2**20)] * 2**20])
def test_absurd_data_is_refused_at_once(data):
    with pytest.raises(ag.AclError):
        ag.asarray(data)


def test_an_event_raises_the_errors_of_the_streams_that_it_followed():
    first, second = ag.Stream(), ag.Stream()
    with first:
        ag.multinomial(ag.asarray([1.0, -1.0]), 1)
    second.wait_stream(first)
    with raises(507018, "negative"):
        second.record_event().synchronize()
    ag.synchronize()
