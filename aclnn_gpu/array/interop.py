"""Other libraries' arrays as operands, with no copy. None of those libraries is imported here."""

import functools
import sys
from typing import Any

import numpy as np

from ..core.descriptors import TensorType
from ..core.layout import Layout, address_of, array_at
from ..core.status import invalid
from ..runtime.device import system
from . import dlpack
from .foreign import LEGACY_STREAM, ForeignStreams, all_streams, cupy_streams, torch_streams
from .storage import ForeignStorage, HostStorage, StorageView, type_of
from .streams import as_device
from .values import NUMPY_DTYPES, as_dtype, refusal, require_expandable


def borrow(array: Any, name: str, is_written: bool = False) -> StorageView:
    if isinstance(array, np.ndarray):
        return _from_numpy(array, name)
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and isinstance(array, torch.Tensor):
        return _from_torch(torch, array, name, is_written)
    if cupy and isinstance(array, cupy.ndarray):
        layout = _layout(array.dtype, array.shape, array.strides, name)
        return _on_gpu(layout, array.data.ptr, array.device.id, array, cupy_streams, name)
    try:
        if interface := getattr(array, "__cuda_array_interface__", None):
            return _from_cuda_interface(interface, array, name)
        if hasattr(array, "__dlpack__"):
            return from_dlpack(array, name)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise refusal(name, array, f"an array that can be exported ({type(error).__name__}: {error})") from error
    if is_written or array is None:
        raise refusal(name, array, "a Tensor, or an array of NumPy, CuPy or PyTorch")
    return _from_numpy(from_sequences(array, name, is_narrowed=True), name)


def from_sequences(values: Any, name: str, is_narrowed: bool) -> np.ndarray:
    """An array of Python's numbers or nested sequences.

    With `is_narrowed`, Python's floats become f32, as in PyTorch.
    """
    require_expandable(values, name)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise refusal(name, values, f"an array, or nested sequences of one shape ({error})") from None
    while isinstance(values, list | tuple):
        values = values[0] if values else 0.0
    if is_narrowed and type(values) in (bool, int, float, complex) and array.dtype.char in "dD":
        with np.errstate(over="ignore"):
            return array.astype(array.dtype.char.replace("d", "f").replace("D", "F"))
    return array


def _layout(dtype: Any, shape: tuple[int, ...], byte_strides: tuple[int, ...] | None, name: str) -> Layout:
    ours = as_dtype(dtype, f"the dtype of {name}")
    if byte_strides is None:
        return Layout.row_major(ours, tuple(shape))
    if any(stride % ours.itemsize for stride, size in zip(byte_strides, shape, strict=True) if size > 1):
        raise invalid(f"{name} has strides of {list(byte_strides)} bytes; they must be multiples of {ours.itemsize}")
    return Layout(ours, tuple(shape), tuple(stride // ours.itemsize for stride in byte_strides))


@functools.lru_cache(1024)
def _host_type(dtype: np.dtype, shape: tuple[int, ...], strides: tuple[int, ...], name: str) -> tuple[TensorType, bool]:
    """A host array's type, and whether its strides are whole elements.

    Those of a structured array's field may not be.
    """
    is_whole = not any(stride % (dtype.itemsize or 1) for stride in strides)
    return type_of(_layout(dtype, shape, strides if is_whole else None, name)), is_whole


def _from_numpy(array: np.ndarray, name: str) -> StorageView:
    tensor_type, is_whole = _host_type(array.dtype, array.shape, array.strides, name)
    address = address_of(array)
    return StorageView(tensor_type, address if is_whole and not address % array.itemsize else 0, HostStorage(array))


def host_array(layout: Layout, address: int, owner: object) -> np.ndarray:
    size = layout.dtype.itemsize
    if not layout.size:
        return np.empty(layout.shape, NUMPY_DTYPES[layout.dtype])
    untyped = array_at(address, f"|V{size}", layout.shape, [stride * size for stride in layout.strides], owner)
    return untyped.view(NUMPY_DTYPES[layout.dtype])


def _from_torch(torch: Any, tensor: Any, name: str, is_written: bool) -> StorageView:
    if tensor.layout is not torch.strided or not (tensor.is_cpu or tensor.is_cuda):
        raise invalid(f"{name} is a {tensor.layout} tensor on {tensor.device}; it must be strided, on a CPU or a GPU")
    if tensor.is_conj() or tensor.is_neg():
        if is_written:
            raise invalid(f"{name} is a lazily conjugated or negated view; it must be an ordinary tensor")
        tensor = tensor.resolve_conj().resolve_neg()
    try:
        shape, strides, address = tuple(tensor.shape), tensor.stride(), tensor.data_ptr()
    except RuntimeError as error:
        raise invalid(f"{name} is a tensor with no plain memory ({error}); it must be an ordinary one") from None
    layout = Layout(as_dtype(tensor.dtype, f"the dtype of {name}"), shape, strides)
    if tensor.is_cpu:
        operand = _from_numpy(host_array(layout, address, tensor), name)
    else:
        operand = _on_gpu(layout, address, tensor.device.index, tensor, torch_streams, name)
    # So that autograd notices if it had saved the old values.
    operand.storage.on_write = lambda: torch.autograd.graph.increment_version(tensor)
    return operand


def _from_cuda_interface(interface: dict[str, Any], owner: object, name: str) -> StorageView:
    layout = _layout(interface["typestr"], interface["shape"], interface.get("strides"), name)
    (address, is_read_only), stream = interface["data"], interface.get("stream")
    if interface.get("mask") is not None:
        raise invalid(f"{name} is a masked array; it must have no mask")
    backend = system().backend
    native = backend.owner_of(address) if address else as_device(None).native
    if native is None and backend.name == "cuda":
        raise invalid(f"{name} is at {address:#x}, in host memory; a CUDA array must be in device memory")
    ordinal = native.ordinal if native else None
    operand = _on_gpu(layout, address, ordinal, owner, lambda _: [stream or LEGACY_STREAM], name)
    operand.storage.is_read_only = is_read_only
    return operand


def from_dlpack(array: Any, name: str) -> StorageView:
    kind, _ = array.__dlpack_device__()
    if kind not in (dlpack.CPU, dlpack.CUDA_HOST, dlpack.CUDA, dlpack.CUDA_MANAGED):
        raise invalid(f"{name} is on a device of DLPack type {kind}; it must be on the host or on a CUDA device")
    is_on_host = kind in (dlpack.CPU, dlpack.CUDA_HOST)
    stream = None if is_on_host else LEGACY_STREAM
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # the protocol's way of saying that it has no versions
        capsule = array.__dlpack__(stream=stream)
    layout, address, (_, ordinal), is_read_only = dlpack.unpack(capsule, name)
    if is_on_host:
        operand = _from_numpy(host_array(layout, address, capsule), name)
    else:
        operand = _on_gpu(layout, address, ordinal, capsule, lambda k: [LEGACY_STREAM, *all_streams(k)], name)
    operand.storage.is_read_only = is_read_only
    return operand


def _on_gpu(
    layout: Layout, address: int, ordinal: int | None, owner: object, streams: ForeignStreams, name: str
) -> StorageView:
    started = system()
    device = next((d for d in started.devices if ordinal is not None and d.native.ordinal == ordinal), None)
    if device is None:
        where = "a CUDA device" if ordinal is None else f"CUDA device {ordinal}"
        raise invalid(
            f"{name} is on {where}, which the {started.backend.name} back end does not have "
            f"({started.reason}); it must be on one of our devices, or on the host"
        )
    if address % layout.dtype.itemsize:
        raise invalid(
            f"{name} is at {address:#x}; for {layout.dtype} that must be a multiple of {layout.dtype.itemsize}"
        )
    storage = ForeignStorage(device, owner)
    storage.usage.foreign_streams = streams
    return StorageView(type_of(layout), address, storage)
