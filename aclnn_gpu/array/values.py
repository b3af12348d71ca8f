"""From Python's dtypes, numbers and shapes to the operators'."""

import array
import contextlib
import numbers
import operator
import reprlib
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from ..backends.host import physical_memory
from ..core import dtypes
from ..core.dtypes import BF16, BOOL, C128, F64, I64, U64, WIDE_UNSIGNED, Category, DType
from ..core.layout import Shape, require_short
from ..core.scalars import Number, Scalar
from ..core.status import AclError, invalid

DTypeLike: TypeAlias = Any  # a NumPy or PyTorch dtype, or its name

NUMPY_DTYPES = {
    dtype: np.dtype(
        ml_dtypes.bfloat16 if dtype is BF16 else bool if dtype is BOOL else f"{dtype.short[0]}{dtype.itemsize}"
    )
    for dtype in dtypes.ALL
}
_BY_SPELLING: dict[object, DType] = {numpy: dtype for dtype, numpy in NUMPY_DTYPES.items()}
_NUMBERS = (int, float, complex, np.generic)
_NOT_EXPANDED = (*_NUMBERS, str, bytes, bytearray, memoryview, array.array, dict)
_DEEPEST_NESTING = 64
_BYTES_PER_LAZY_ITEM = 48  # NumPy first makes a list of objects


def refusal(name: str, value: object, rule: str) -> AclError:
    return invalid(f"{name} is {' '.join(reprlib.repr(value).split())}; it must be {rule}")


def as_dtype(dtype: DTypeLike, name: str = "dtype") -> DType:
    try:
        return _BY_SPELLING[dtype]
    except (KeyError, TypeError):
        pass
    try:
        numpy = np.dtype(str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else dtype or "")
        found = _BY_SPELLING[dtype] = _BY_SPELLING[numpy]
    except (KeyError, TypeError, ValueError):
        choices = ", ".join(map(str, NUMPY_DTYPES.values()))
        raise invalid(f"{name} is {dtype}; it must be one of {choices}, in this machine's byte order") from None
    return found


def is_number(value: object) -> bool:
    return isinstance(value, _NUMBERS)


def as_scalar(value: Number, name: str, beside: DType) -> Scalar:
    """A number as the Scalar to use with a tensor of dtype `beside`.

    As in PyTorch, only a number's category counts, and not its width.
    """
    if type(value) is int:
        if beside in WIDE_UNSIGNED and 0 <= value < 2**beside.bits:
            return Scalar(beside, value)
        if -(2**63) <= value < 2**64:
            return Scalar(I64 if value < 2**63 else U64, value % 2**64)
        if beside.category >= Category.FLOATING and value.bit_length() < 1024:
            return Scalar.of(float(value), F64)
        raise refusal(name, value, "an integer of at most 64 bits")
    number = value.item() if isinstance(value, np.generic) else value
    for kind, dtype in ((float, F64), (bool, BOOL), (complex, C128)):
        if isinstance(number, kind):
            return Scalar.of(number, dtype)
    if isinstance(number, int):
        return as_scalar(int(number), name, beside)
    raise refusal(name, value, "a number")


def as_integer(value: Any, name: str) -> int:
    """An argument as an int64. Unsigned values wrap to negative ones, which suits seeds and offsets."""
    if not isinstance(value, numbers.Integral) or not -(2**63) <= operator.index(value) < 2**64:
        raise refusal(name, value, "an integer of at most 64 bits")
    return (operator.index(value) + 2**63) % 2**64 - 2**63


def as_flag(value: Any, name: str) -> bool:
    try:
        return bool(value)
    except (ValueError, RuntimeError, AclError):  # as NumPy, PyTorch and we say that an array has no one truth
        raise refusal(name, value, "True or False") from None


def as_real(value: Any, name: str) -> float:
    if isinstance(value, numbers.Real):
        with contextlib.suppress(OverflowError):
            return float(value)
    raise refusal(name, value, "a real number that fits in f64")


def as_shape(shape: Any, name: str = "shape") -> Shape:
    try:
        given = shape if np.iterable(shape) else [shape]
        require_short(name, operator.length_hint(given))
        sizes = tuple(map(operator.index, given))
    except (TypeError, OverflowError):
        raise refusal(name, shape, "a sequence of integers") from None
    if min(sizes, default=0) < 0:
        raise refusal(name, shape, "free of negative sizes")
    require_short(name, len(sizes))
    return sizes


def require_expandable(values: Any, name: str) -> None:
    """Refuses nested sequences, such as `range(2**40)`, that NumPy would fill the host's memory with."""
    most, known = physical_memory(), dict[int, tuple[object, int]]()

    def bytes_of(item: Any, depth: int) -> int:
        if isinstance(item, np.ndarray):
            return item.nbytes
        if depth > _DEEPEST_NESTING or not _is_expanded(type(item)):
            return 0
        if id(item) not in known:  # a list may hold the same row a million times
            size = len(item) * (8 if isinstance(item, list | tuple) else _BYTES_PER_LAZY_ITEM)
            if size <= most and not isinstance(item, range) and any(map(_is_nested, set(map(type, item)))):
                size += sum(bytes_of(inner, depth + 1) for inner in item)
            if size > most:
                raise OverflowError
            known[id(item)] = item, size
        return known[id(item)][1]

    try:
        bytes_of(values, 0)
    except OverflowError:
        raise refusal(name, values, f"small enough to expand in the host's {most >> 30} GiB") from None


def _is_expanded(kind: type) -> bool:
    is_sequence = hasattr(kind, "__len__") and hasattr(kind, "__getitem__")
    return is_sequence and not issubclass(kind, _NOT_EXPANDED) and not hasattr(kind, "__array__")


def _is_nested(kind: type) -> bool:
    return kind is np.ndarray or _is_expanded(kind)
