"""Other libraries' arrays."""

import gc
import operator
import sys
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from harness import assert_same, from_torch, raises
from reference import BF16

import aclnn_gpu as ag

X = np.arange(48, dtype=np.float32).reshape(6, 8) / 4
VIEWS = {
    "transposed": lambda a: a.T,
    "stepped": lambda a: a[1::2, ::3],
    "backwards": lambda a: a[::-1, ::-2],
    "0-dim": lambda a: a[1, 1, ...],
    "empty": lambda a: a[:0],
}


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def halved(base, view):
    expected = base.copy()
    view(expected)[...] = view(base) / base.dtype.type(2)
    return expected


@pytest.mark.parametrize("dtype", [np.float32, BF16])
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_numpy_views_are_read_and_written_back(view, dtype):
    base = X.astype(dtype)
    expected = halved(base, view)
    assert_same(ag.div(view(base), 2).numpy(), view(expected))
    ag.div_(view(base), 2)
    assert_same(base, expected)


def test_a_misaligned_field_of_a_structured_array():
    records = np.array([(1, 1.5), (2, -2.25)], [("tag", "u1"), ("x", "f4")])
    ag.frac_(records["x"])
    assert records.tolist() == [(1, 0.5), (2, -0.25)]


def test_a_call_is_finished_with_a_host_array_when_it_returns():
    x = np.full(1 << 18, 1.5, np.float32)
    result, copied = ag.frac(x), ag.asarray(x)
    x[:] = 0
    assert (result.numpy() == 0.5).all()
    assert (copied.numpy() == 1.5).all()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("view", ["transposed", "stepped", "0-dim", "empty"])
def test_pytorch_views(torch, view, dtype):
    on_gpu = torch.cuda.is_available() and ag.empty(1).__dlpack_device__()[0] == 2
    for device in ["cpu", "cuda"][: 1 + on_gpu]:
        base = torch.tensor(X, dtype=getattr(torch, dtype), device=device)
        expected, part = halved(from_torch(base), VIEWS[view]), VIEWS[view](base)
        assert ag.div_(part, 2) is part
        assert_same(from_torch(base), expected)


def test_pytorch_is_told_of_writes_and_its_lazy_views_are_resolved(torch):
    y = torch.ones(3, requires_grad=True).exp()
    ag.frac_(y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()
    assert ag.asarray(torch.tensor([1 + 2j]).conj()).tolist() == [1 - 2j]
    with raises(161002, "on meta"):
        ag.frac(torch.ones(1, device="meta"))


def test_any_dlpack_producer():
    x = X.copy()
    ag.frac_(SimpleNamespace(__dlpack__=x.T.__dlpack__, __dlpack_device__=x.__dlpack_device__))
    assert_same(x, X % 1)
    assert_same(np.from_dlpack(ag.asarray(x), device="cpu"), x)


@pytest.mark.backend("cpu")
def test_dlpack_shares_host_memory_both_ways(torch):
    ours = ag.full((512, 512), 1.5, "bfloat16")
    theirs = torch.from_dlpack(ours.T)
    assert (theirs.dtype, theirs.stride()) == (torch.bfloat16, (1, 512))
    ag.frac_(ours)
    del ours
    ag.full((512, 512), 9, "bfloat16").numpy()
    assert (theirs == 0.5).all()

    x = X.copy()
    shared, is_alive = ag.from_dlpack(x), weakref.ref(x)
    shared[0] = 7
    assert (x[0] == 7).all()
    del x
    assert shared[0, 0].item() == 7
    del shared
    gc.collect()
    assert is_alive() is None
    assert not hasattr(ag.empty(1), "__cuda_array_interface__")


def queued_copy(cupy, dense):
    """On their current stream. `dense.copy()` would need NVRTC."""
    copy, runtime = cupy.empty(dense.shape, dense.dtype), cupy.cuda.runtime
    stream = cupy.cuda.get_current_stream().ptr
    runtime.memcpyAsync(copy.data.ptr, dense.data.ptr, dense.nbytes, runtime.memcpyDeviceToDevice, stream)
    return copy


@pytest.mark.backend("cuda")
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("protocol", ["itself", "__cuda_array_interface__", "__dlpack__"])
def test_cuda_arrays_are_ordered_with_their_owners_stream(cupy, protocol, view):
    with cupy.cuda.Stream(non_blocking=True):
        base = queued_copy(cupy, cupy.asarray(X))
        part = view(base)
        names = [protocol, "__dlpack_device__"][: 1 + (protocol == "__dlpack__")]
        array = part if protocol == "itself" else SimpleNamespace(**{name: getattr(part, name) for name in names})
        ag.div_(array, 2)
        assert_same(base.get(), halved(X, view))


@pytest.mark.backend("cuda")
def test_cuda_memory_is_shared_and_the_host_does_not_wait(cupy):
    theirs = cupy.asarray(X)
    ours = ag.asarray(theirs)
    assert ours.data_ptr() == theirs.data.ptr
    ag.frac_(ours)
    if simgpu := sys.modules.get("simgpu"):
        assert simgpu.pending()
    assert_same(theirs.get(), X % 1)


@pytest.mark.backend("cuda")
@pytest.mark.parametrize("consume", ["from_dlpack", "asarray"])
def test_cupy_can_take_our_tensors(cupy, consume):
    ours = ag.frac(ag.asarray(X))
    with cupy.cuda.Stream(non_blocking=True):
        theirs = getattr(cupy, consume)(ours.T)
        assert theirs.data.ptr == ours.data_ptr()
        assert_same(theirs.T.get(), X % 1)
        ours *= 2
        copied = queued_copy(cupy, theirs.T).T
        del ours, theirs
        ag.full(X.shape, 9.0).numpy()
        assert_same(copied.T.get(), X % 1 * 2)


@pytest.mark.parametrize("update", [operator.iadd, operator.isub, operator.imul, operator.itruediv, operator.ifloordiv])
def test_their_in_place_operators_write_back(torch, update):
    for array in (X.copy(), torch.tensor(X)):
        assert update(array, ag.full(8, 2.0)) is array
        assert_same(np.asarray(array), update(X.copy(), np.float32(2)))
    assert isinstance(X + ag.asarray(X), ag.Tensor) and isinstance(torch.tensor(X) * ag.asarray(X), ag.Tensor)
    assert np.isnan(ag.asarray([np.nan, 1])).tolist() == [True, False]


def test_a_refused_call_leaves_autograd_alone(torch):
    y = torch.zeros(3, requires_grad=True).exp()
    with raises(161002):
        ag.add_(y, X)
    with raises(107027), ag.capture():
        ag.frac_(y)
    assert y._version == 0


@pytest.mark.backend("cuda")
@pytest.mark.parametrize(
    ("change", "phrase"), [({"mask": X}, "masked"), ({"data": (X.ctypes.data, False)}, "in host memory")]
)
def test_cuda_interfaces_that_are_refused(cupy, change, phrase):
    theirs = cupy.asarray(X)
    with raises(161002, phrase):
        ag.frac(SimpleNamespace(__cuda_array_interface__=theirs.__cuda_array_interface__ | change))
