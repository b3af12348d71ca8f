"""New tensors."""

from typing import Any

from ..core import dtypes
from ..core.dtypes import BOOL
from ..core.scalars import Number
from ..ops.checks import require_size_within_limits
from . import dispatch, interop
from .storage import HostStorage, Operand
from .streams import as_device, stream_on
from .tensor import Array, Tensor, as_operand, wrap
from .values import DTypeLike, as_dtype, as_scalar, as_shape, refusal


def asarray(array: Array, dtype: DTypeLike = None, device: int | None = None) -> Tensor:
    """Host data is copied to the device. Device data is shared, unless its dtype or its device must change."""
    if dtype is not None and isinstance(array, list | tuple | float | complex):
        array = interop.from_sequences(array, "array", is_narrowed=False)
    source, target = as_operand(array, "array"), as_device(device)
    if isinstance(source.storage, HostStorage):
        tensor = wrap(dispatch.upload(source.storage, target))
    else:
        tensor = array if isinstance(array, Tensor) else wrap(source)
        if device is not None and tensor.device != target.index:
            tensor = asarray(tensor.numpy(), device=device)
    return tensor if dtype is None else tensor.to(dtype)


def from_dlpack(array: Any) -> Tensor:
    """Shares the memory. Host memory can be shared only on the CPU back end, and is otherwise copied."""
    if not hasattr(array, "__dlpack__"):
        raise refusal("array", array, "an object with a __dlpack__ method")
    source, device = as_operand(array, "array"), as_device(None)
    if not isinstance(source.storage, HostStorage) or device.native.ordinal is not None or not source.address:
        return asarray(array)
    return wrap(Operand(source.type, source.address, source.storage.adopted_by(device)))


def empty(shape: Any, dtype: DTypeLike = "float32", device: int | None = None) -> Tensor:
    like, target = dispatch.new(as_dtype(dtype), as_shape(shape)), as_device(device)
    require_size_within_limits("the tensor", like.layout)
    return wrap(dispatch.allocate(like, target, stream_on(target)))


def full(shape: Any, fill_value: Number, dtype: DTypeLike = None, device: int | None = None) -> Tensor:
    """By default the dtype is bool, int64, float32 or complex64, as `fill_value` needs."""
    natural = (
        dtypes.promote_with_scalar(BOOL, as_scalar(fill_value, "fill_value", BOOL).dtype)
        if dtype is None
        else as_dtype(dtype)
    )
    like, value = dispatch.new(natural, as_shape(shape)), as_scalar(fill_value, "fill_value", natural)
    return wrap(dispatch.run("aclnnInplaceFillScalar", like, value, device=as_device(device)))


def zeros(shape: Any, dtype: DTypeLike = "float32", device: int | None = None) -> Tensor:
    return full(shape, 0.0 if dtype is None else 0, dtype, device)
