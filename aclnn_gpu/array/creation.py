"""New tensors."""

from typing import Any

from ..core import dtypes
from ..core.dtypes import BOOL
from ..core.scalars import Number
from ..ops.arguments import require_within_limits
from . import dispatch
from .calls import as_operand
from .storage import HostStorage, StorageView
from .streams import as_device, stream_on
from .tensor import Tensor, asarray, wrap
from .values import DTypeLike, as_dtype, as_scalar, as_shape, refusal

__all__ = ["asarray", "empty", "from_dlpack", "full", "zeros"]

asarray.__module__ = __name__  # the name that pickles know it by


def from_dlpack(array: Any) -> Tensor:
    """A tensor on another library's memory. Host memory is shared only on the CPU back end, and is otherwise copied."""
    if not hasattr(array, "__dlpack__"):
        raise refusal("array", array, "an object with a __dlpack__ method")
    source, device = as_operand(array, "array"), as_device(None)
    if not isinstance(source.storage, HostStorage) or device.native.ordinal is not None or not source.address:
        return asarray(array)
    return wrap(StorageView(source.type, source.address, source.storage.adopted_by(device)))


def empty(shape: Any, dtype: DTypeLike = "float32", device: int | None = None) -> Tensor:
    like, target = dispatch.new(as_dtype(dtype), as_shape(shape)), as_device(device)
    require_within_limits("the tensor", like.layout)
    return wrap(dispatch.allocate(like, target, stream_on(target)))


def full(shape: Any, fill_value: Number, dtype: DTypeLike = None, device: int | None = None) -> Tensor:
    """A tensor filled with one value. By default its dtype is bool, int64, float32 or complex64, as the value needs."""
    natural = (
        dtypes.promote_with_scalar(BOOL, as_scalar(fill_value, "fill_value", BOOL).dtype)
        if dtype is None
        else as_dtype(dtype)
    )
    like, value = dispatch.new(natural, as_shape(shape)), as_scalar(fill_value, "fill_value", natural)
    return wrap(dispatch.run("aclnnInplaceFillScalar", like, value, device=as_device(device)))


def zeros(shape: Any, dtype: DTypeLike = "float32", device: int | None = None) -> Tensor:
    return full(shape, 0.0 if dtype is None else 0, dtype, device)
