"""The Tensor class, and `asarray`, by which one is unpickled."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from ..core.dtypes import BF16
from ..core.layout import ANYWHERE, Layout, Shape, address_of, array_at
from ..core.scalars import Number
from ..core.status import invalid
from ..runtime.device import Device
from . import arithmetic, dispatch, dlpack, interop
from .calls import Array, TensorBase, as_operand
from .foreign import LEGACY_STREAM, all_streams
from .ordering import hand_over
from .storage import DeviceStorage, HostStorage, StorageView, type_of
from .streams import as_device, refuse_while_capturing, selection, stream_on
from .values import NUMPY_DTYPES, DTypeLike, as_dtype, is_number, refusal

_MOST_SHOWN = 1000
_ARITHMETIC: dict[str, Callable[..., StorageView]] = {  # by NumPy's names
    "add": arithmetic.add,
    "subtract": arithmetic.sub,
    "multiply": arithmetic.mul,
    "divide": arithmetic.div,
    "floor_divide": functools.partial(arithmetic.div, rounding_mode="floor"),
}
_UFUNC_OF_TORCH_METHOD = dict(zip(("add_", "sub_", "mul_", "div_", "floor_divide_"), _ARITHMETIC, strict=True))


class Tensor(TensorBase):
    """A strided view of device memory. Make one with `asarray`, `empty`, `zeros` or `full`."""

    __slots__ = ("__weakref__",)
    __array_priority__ = 1000  # so that CuPy's operators defer to ours

    def __init__(self, *_: object) -> None:
        raise TypeError("a Tensor is made by asarray, empty, zeros or full")

    @property
    def shape(self) -> Shape:
        return self._operand.layout.shape

    @property
    def strides(self) -> tuple[int, ...]:
        """The strides, in elements."""
        return self._operand.layout.strides

    @property
    def dtype(self) -> np.dtype:
        return NUMPY_DTYPES[self._operand.layout.dtype]

    @property
    def device(self) -> int:
        return self._device.index

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self._operand.layout.size

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def _storage(self) -> DeviceStorage:
        return self._operand.device_storage

    @property
    def _device(self) -> Device:
        return self._storage.device

    def __repr__(self) -> str:
        details = f"shape={self.shape}, dtype={self.dtype}, device={self.device}"
        if not self.is_contiguous():
            details += f", strides={self.strides}"
        if self.size > _MOST_SHOWN or selection.recording:
            return f"Tensor({details})"
        return f"Tensor({np.array2string(self.numpy(), separator=', ', prefix='Tensor(')}, {details})"

    # Views

    def _view(self, transform: Any) -> Tensor:
        """What `transform` makes of a NumPy array of this layout, which must be a view."""
        dtype, shape, strides = self._operand.layout
        size = dtype.itemsize
        view = transform(array_at(ANYWHERE, f"|V{size}", shape, [stride * size for stride in strides]))
        layout = Layout(dtype, view.shape, tuple(stride // size for stride in view.strides))
        address = self._operand.address + (address_of(view) - ANYWHERE if view.size else 0)
        return wrap(StorageView(type_of(layout), address, self._storage))

    def __getitem__(self, key: Any) -> Tensor:
        items = key if isinstance(key, tuple) else (key,)
        for item in items:
            is_index = isinstance(item, int | np.integer) and not isinstance(item, bool)
            if not (is_index or item is None or item is ... or isinstance(item, slice)):
                raise refusal("an index", item, "an integer, a slice, None or `...`")
        # With an ellipsis, NumPy gives a view even of one element.
        return self._rearranged(
            "the index", key, "a slice", lambda array: array[items if ... in items else (*items, ...)]
        )

    def __setitem__(self, key: Any, value: Array | Number) -> None:
        (arithmetic.fill_ if is_number(value) else arithmetic.copy_)(self[key], value)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-dim tensor has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def _rearranged(self, name: str, value: object, rule: str, transform: Any) -> Tensor:
        try:
            return self._view(transform)
        except (TypeError, ValueError, OverflowError):
            raise refusal(name, value, f"{rule} of shape {list(self.shape)}") from None

    @property
    def T(self) -> Tensor:
        """A view with the dimensions reversed."""
        return self._view(np.transpose)

    def transpose(self, dim0: int, dim1: int) -> Tensor:
        return self._rearranged("(dim0, dim1)", (dim0, dim1), "two dimensions", lambda a: a.swapaxes(dim0, dim1))

    def permute(self, *dims: Any) -> Tensor:
        return self._rearranged("dims", dims, "an ordering of the dimensions", lambda a: a.transpose(*dims))

    def reshape(self, *shape: Any) -> Tensor:
        """The elements in another shape: a view if this tensor is contiguous, else a copy."""
        return self.contiguous()._rearranged("shape", shape, "one with the elements", lambda a: a.reshape(*shape))

    def is_contiguous(self) -> bool:
        return not self.size or self._operand.layout.is_row_major

    # Copies

    def clone(self) -> Tensor:
        return wrap(dispatch.run("aclnnInplaceCopy", dispatch.new(*self._operand.layout[:2]), self._operand))

    def contiguous(self) -> Tensor:
        return self if self.is_contiguous() else self.clone()

    def to(self, dtype: DTypeLike) -> Tensor:
        """This tensor converted to `dtype`, or itself if it has that dtype."""
        target = as_dtype(dtype)
        if target is self._operand.layout.dtype:
            return self
        return wrap(dispatch.run("aclnnCast", self._operand, target.code, dispatch.new(target, self.shape)))

    def numpy(self) -> np.ndarray:
        """Waits, and gives a copy on the host."""
        return dispatch.download(self._operand)

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def item(self) -> Any:
        if self.size != 1:
            raise invalid(f"the tensor has shape {list(self.shape)}; to be a number it must have one element")
        return self.numpy().item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the values. Otherwise `copy` and `pickle` would duplicate an address without its memory."""
        return asarray, (self.numpy(), None, self.device)

    # Other libraries

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a Tensor reaches the host only as a copy")
        return np.asarray(self.numpy(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = (), **options: Any) -> Any:
        """Serves NumPy's operators.

        Without this, `array += tensor` would rebind the name and leave the array as it was.
        """
        if ufunc.__name__ in _ARITHMETIC and method == "__call__" and not options:
            target = out[0] if out else None
            return returned(_ARITHMETIC[ufunc.__name__](*inputs, out=target), target)
        if method == "at" or any(isinstance(array, Tensor) for array in out):
            return NotImplemented
        arrays = [array.numpy() if isinstance(array, Tensor) else array for array in inputs]
        return getattr(ufunc, method)(*arrays, **options, **({"out": out} if out else {}))

    @classmethod
    def __torch_function__(cls, function: Any, types: object, arguments: Any = (), options: Any = None) -> Any:
        """Serves PyTorch's in-place operators, so that `theirs += tensor` updates `theirs` in place."""
        name = _UFUNC_OF_TORCH_METHOD.get(getattr(function, "__name__", ""))
        if name is None:
            return NotImplemented
        _ARITHMETIC[name](*arguments, out=arguments[0], **options or {})
        return arguments[0]

    def data_ptr(self) -> int:
        """The device address of the first element. Synchronise before and after using it through `acl`."""
        return self._operand.address

    def __dlpack_device__(self) -> tuple[int, int]:
        ordinal = self._device.native.ordinal
        return (dlpack.CPU, 0) if ordinal is None else (dlpack.CUDA, ordinal)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        refuse_while_capturing("a tensor was exported")
        layout, place = self._operand.layout, self.__dlpack_device__()
        if dl_device is not None and tuple(dl_device) != place:
            if copy is False or dl_device[0] != dlpack.CPU:
                raise BufferError(f"the tensor is on DLPack device {place}, and can be copied only to the host")
            host = interop.borrow(self.numpy(), "the tensor")
            return dlpack.pack(dlpack.Contents(host.layout, host.address, (dlpack.CPU, 0), False), host, max_version)
        if copy:
            return self.clone().__dlpack__(stream=stream, max_version=max_version)
        if place[0] == dlpack.CPU:
            dispatch.settle(self._storage, is_for_writing=True)
        elif stream != -1:
            hand_over(self._storage, stream_on(self._device), stream or LEGACY_STREAM)
        self._storage.share(all_streams)
        address = self._operand.address & ~self._device.native.address_tag
        return dlpack.pack(dlpack.Contents(layout, address, place, self._storage.is_read_only), self, max_version)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """Exports the memory.

        It waits first, because not every consumer heeds the interface's stream. DLPack does not wait.
        """
        if self._device.native.ordinal is None or self._operand.layout.dtype is BF16:
            raise AttributeError("the CUDA array interface needs the CUDA back end, and has no bfloat16; use DLPack")
        refuse_while_capturing("a tensor was exported")
        dispatch.settle(self._storage, is_for_writing=True)
        self._storage.share(all_streams)
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "strides": None if self.is_contiguous() else tuple(n * self.dtype.itemsize for n in self.strides),
            "data": (self._operand.address if self.size else 0, self._storage.is_read_only),
            "stream": None,
        }

    # Arithmetic

    def __add__(self, other: Array | Number) -> Tensor:
        return wrap(arithmetic.add(self, other))

    def __radd__(self, other: Array | Number) -> Tensor:
        return wrap(arithmetic.add(self, other))

    def __iadd__(self, other: Array | Number) -> Self:
        return arithmetic.add_(self, other)

    def __sub__(self, other: Array | Number) -> Tensor:
        return wrap(arithmetic.sub(self, other))

    def __rsub__(self, other: Array | Number) -> Tensor:
        return wrap(arithmetic.sub(other, self))

    def __isub__(self, other: Array | Number) -> Self:
        return arithmetic.sub_(self, other)

    def __mul__(self, other: Array | Number) -> Tensor:
        return wrap(arithmetic.mul(self, other))

    def __rmul__(self, other: Array | Number) -> Tensor:
        return wrap(arithmetic.mul(self, other))

    def __imul__(self, other: Array | Number) -> Self:
        return arithmetic.mul_(self, other)

    def __truediv__(self, other: Array | Number) -> Tensor:
        return wrap(arithmetic.div(self, other))

    def __rtruediv__(self, other: Array | Number) -> Tensor:
        return wrap(arithmetic.div(other, self))

    def __itruediv__(self, other: Array | Number) -> Self:
        return arithmetic.div_(self, other)

    def __floordiv__(self, other: Array | Number) -> Tensor:
        return wrap(arithmetic.div(self, other, rounding_mode="floor"))

    def __rfloordiv__(self, other: Array | Number) -> Tensor:
        return wrap(arithmetic.div(other, self, rounding_mode="floor"))

    def __ifloordiv__(self, other: Array | Number) -> Self:
        return arithmetic.div_(self, other, rounding_mode="floor")

    def __neg__(self) -> Tensor:
        return wrap(arithmetic.neg(self))

    def __abs__(self) -> Tensor:
        return wrap(arithmetic.abs(self))

    def __lt__(self, other: Number) -> Tensor:
        return wrap(arithmetic.lt(self, other))

    def __gt__(self, other: Number) -> Tensor:
        return wrap(arithmetic.gt(self, other))

    def __eq__(self, other: object) -> Tensor:  # type: ignore[override]
        return wrap(arithmetic.eq(self, other)) if _is_comparable(other) else NotImplemented  # type: ignore[arg-type]

    def __ne__(self, other: object) -> Tensor:  # type: ignore[override]
        return wrap(arithmetic.eq(self == other, False)) if _is_comparable(other) else NotImplemented

    __hash__ = object.__hash__


def _is_comparable(other: object) -> bool:
    """Whether `==` should try to compare.

    Arrays count, so that comparing with one is refused and not silently False.
    """
    return is_number(other) or hasattr(other, "shape") or isinstance(other, list)


def wrap(operand: StorageView) -> Tensor:
    tensor = object.__new__(Tensor)
    tensor._operand = operand
    return tensor


def returned(result: StorageView, out: Array) -> Tensor:
    """What a function returns: `out` as it came, or else its new result."""
    return wrap(result) if out is None else out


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
