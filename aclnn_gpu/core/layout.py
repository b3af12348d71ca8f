"""Where a strided view's elements lie, and the simplest loop that visits them."""

import functools
import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from .dtypes import DType
from .status import invalid

Shape = tuple[int, ...]

ANYWHERE = 2**60  # an address for views that are only reasoned about
_LONGEST_SHAPE = 64


class Layout(NamedTuple):
    """A view without its address. Strides count elements."""

    dtype: DType
    shape: Shape
    strides: tuple[int, ...]

    @classmethod
    def row_major(cls, dtype: DType, shape: Shape) -> "Layout":
        strides, step = [], 1
        for size in reversed(shape):
            strides.append(step)
            step *= max(size, 1)
        return cls(dtype, shape, tuple(reversed(strides)))

    def __str__(self) -> str:
        return f"{self.dtype} {list(self.shape)} with strides {list(self.strides)}"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_row_major(self) -> bool:
        return self.coincides_with(Layout.row_major(self.dtype, self.shape))

    def extent(self) -> tuple[int, int]:
        """The bytes that a non-empty view spans, as a half-open range relative to its first element."""
        dtype, shape, strides = self
        below = above = 0
        for size, stride in zip(shape, strides):  # noqa: B905
            if stride < 0:
                below += (size - 1) * stride
            else:
                above += (size - 1) * stride
        return below * dtype.itemsize, (above + 1) * dtype.itemsize

    def coincides_with(self, other: "Layout") -> bool:
        """Whether, from one address, each element of this view occupies the same bytes as `other`'s."""
        return (self.dtype.itemsize, self.shape) == (other.dtype.itemsize, other.shape) and all(
            size == 1 or ours == theirs
            for size, ours, theirs in zip(self.shape, self.strides, other.strides, strict=True)
        )

    def broadcast_to(self, shape: Shape) -> "Layout":
        kept = (0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True))
        return Layout(self.dtype, shape, (0,) * (len(shape) - len(self.shape)) + tuple(kept))

    def cut_to(self, dim: int, length: int) -> "Layout":
        """This layout with size `length` along `dim`. A row-major view stays so, and any other keeps its strides."""
        shape = (*self.shape[:dim], length, *self.shape[dim + 1 :])
        return Layout.row_major(self.dtype, shape) if dim and self.is_row_major else self._replace(shape=shape)

    def without_repeats(self) -> "Layout":
        """The view with each broadcast dimension cut to size 1."""
        shape = tuple(size if stride else min(size, 1) for size, stride in zip(self.shape, self.strides, strict=True))
        return self._replace(shape=shape)


def require_short(name: str, rank: int) -> None:
    """Refuses a shape with far more dimensions than any operator takes.

    This bounds the time spent before the real check.
    """
    if rank > _LONGEST_SHAPE:
        raise invalid(f"{name} has {rank} dimensions; it may have at most {_LONGEST_SHAPE}")


def broadcasts_into(shape: Shape, target: Shape) -> bool:
    return len(shape) <= len(target) and all(
        size in (1, wanted) for size, wanted in zip(reversed(shape), reversed(target), strict=False)
    )


def broadcast_shape(*shapes: Shape) -> Shape | None:
    if shapes.count(shapes[0]) == len(shapes):
        return shapes[0]
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    result = tuple(next((size for size in sizes if size != 1), 1) for sizes in zip(*padded, strict=True))
    return result if all(broadcasts_into(shape, result) for shape in shapes) else None


class Axis(NamedTuple):
    """One level of a loop over several views of one shape."""

    size: int
    strides: tuple[int, ...]  # one per view


def loop_axes(shape: Shape, strides: Sequence[Sequence[int]], leader: int = 0, if_none: int = 1) -> list[Axis]:
    """The fewest axes that visit views with these `strides` together, innermost first, in the leader's memory order.

    For one element, that is an axis with the strides `if_none`.
    """
    axes = [axis for axis in zip(shape, zip(*strides)) if axis[0] != 1]  # noqa: B905
    if len(axes) > 1:
        axes.sort(key=lambda axis: abs(axis[1][leader]) or ANYWHERE)
    merged: list[Axis] = []
    for size, steps in axes:
        if merged and list(steps) == [stride * merged[-1].size for stride in merged[-1].strides]:
            merged[-1] = Axis(merged[-1].size * size, merged[-1].strides)
        else:
            merged.append(Axis(size, steps))
    return merged or [Axis(1, (if_none,) * len(strides))]


def transposed_first(axes: list[Axis]) -> list[Axis] | None:
    """If a view strides along the innermost axis but is dense along another: `axes`, with that one second."""
    for view, inner_stride in enumerate(axes[0].strides):
        for position, axis in enumerate(axes):
            if abs(inner_stride) > 1 and axis.strides[view] == 1:
                return [axes[0], axis, *axes[1:position], *axes[position + 1 :]]
    return None


def may_share_bytes(
    first: Layout, first_address: int, second: Layout, second_address: int, if_unsure: bool = True
) -> bool:
    """Whether two non-empty views have a byte in common, which interleaved ones need not."""
    try:
        arrays = (_phantom_array(first, ANYWHERE), _phantom_array(second, ANYWHERE + second_address - first_address))
        return bool(np.shares_memory(*arrays, max_work=100_000))  # type: ignore[arg-type]
    except (np.exceptions.TooHardError, OverflowError):
        return if_unsure


@functools.lru_cache(1024)
def overlaps_itself(layout: Layout) -> bool:
    """Whether two elements are known to share memory."""
    dtype, shape, strides = layout
    reach = 0
    for stride, size in sorted((abs(stride), size) for stride, size in zip(strides, shape, strict=True) if size > 1):
        if stride <= reach and layout.size:
            break
        reach += stride * (size - 1)
    else:
        return False
    # Two such elements first differ along some dimension, and may be moved so that one has index 0 there.
    for dim, size in enumerate(shape):
        first, rest = (Layout(dtype, (count, *shape[dim + 1 :]), strides[dim:]) for count in (1, size - 1))
        if size > 1 and may_share_bytes(first, ANYWHERE, rest, ANYWHERE + strides[dim] * dtype.itemsize, False):
            return True
    return False


def _phantom_array(layout: Layout, address: int) -> np.ndarray:
    itemsize = layout.dtype.itemsize
    axes = loop_axes(layout.without_repeats().shape, [layout.strides])
    return array_at(address, f"|V{itemsize}", [a.size for a in axes], [a.strides[0] * itemsize for a in axes])


def array_at(
    address: int, typestr: str, shape: Sequence[int], byte_strides: Sequence[int], owner: object = None
) -> np.ndarray:
    """An array that keeps `owner` alive. If the address is not the host's, it serves only to reason about."""
    interface = {
        "version": 3,
        "data": (address, False),
        "typestr": typestr,
        "shape": tuple(shape),
        "strides": tuple(byte_strides),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


def address_of(array: np.ndarray) -> int:
    """The address of an array's first element.

    `array.ctypes` would import a module, which fails while Python shuts down.
    """
    return int(array.__array_interface__["data"][0])
