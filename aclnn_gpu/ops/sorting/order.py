"""Sorting along a dimension, wholly or as far as the first few."""

from ...core.dtypes import BF16, BOOL, F16, F64, I64, U64
from ...core.status import invalid
from ...formula import Table, Value
from ...formula.ordering import rank
from ...steps import Indexed, Sort, Step, View, mapping
from ..arguments import TensorArgument
from ..checks import (
    require_dimension,
    require_dtypes,
    require_exact_dtype,
    require_result,
    require_same_shape,
    require_shape,
)
from ..declaration import operator
from ..keys import KEY_BITS, MOST_KEYS, packed, position_of
from ..support import BUT_310B, REAL

_OF_SORT, _OF_TOPK = REAL.without(F64).on(*BUT_310B), REAL.without(BOOL).on(*BUT_310B)
_OF_ARGSORT = _OF_SORT.without(BOOL)
_UNUSED_BITS = {F16: 13, BF16: 16}  # the lowest, once they are f32


@operator(
    "Sort",
    "const aclTensor *self, bool stable, int64_t dim, bool descending, aclTensor *valuesOut, aclTensor *indicesOut",
    _OF_SORT,
)
def sort(
    self: TensorArgument, _: bool, dim: int, descending: bool, values: TensorArgument, indices: TensorArgument
) -> list[Step]:
    """The elements in order along a dimension, and where each was."""
    require_dtypes(_OF_SORT.here, self)
    require_dtypes(REAL.here, values)
    require_exact_dtype(I64, indices)
    require_same_shape(values, self, any_rank=True)
    require_same_shape(indices, self, any_rank=True)
    dim = require_dimension("dim", dim, self)
    return sort_rows(*(as_rows(tensor.view, dim) for tensor in (self, values, indices)), descending=descending)


@operator("Argsort", "const aclTensor *self, int64_t dim, bool descending, aclTensor *out", _OF_ARGSORT)
def argsort(self: TensorArgument, dim: int, descending: bool, out: TensorArgument) -> list[Step]:
    """The positions that put the elements in order along a dimension."""
    require_dtypes(_OF_ARGSORT.here, self)
    require_exact_dtype(I64, out)
    require_same_shape(out, self)
    x = as_rows(self.view, dim := require_dimension("dim", dim, self))
    return sort_rows(x, View.scratch(x.dtype, x.shape), as_rows(out.view, dim), descending=descending)


@operator(
    "Topk",
    "const aclTensor *self, int64_t k, int64_t dim, bool largest, bool sorted, aclTensor *valuesOut, "
    "aclTensor *indicesOut",
    _OF_TOPK,
)
def topk(
    self: TensorArgument, k: int, dim: int, largest: bool, _: bool, values: TensorArgument, indices: TensorArgument
) -> list[Step]:
    """The k greatest or least elements along a dimension, in order, and where each was."""
    require_dtypes(_OF_TOPK.here, self)
    dim, shape = require_dimension("dim", dim, self), self.shape or (1,)
    if not 0 <= k <= shape[dim]:
        raise invalid(
            f"k is {k}; for dimension {dim} of self, of shape {list(self.shape)}, it must be from 0 to {shape[dim]}"
        )
    shape = (*shape[:dim], k, *shape[dim + 1 :])
    outs = (require_result(values, self, shape), require_positions(indices, shape))
    return sort_rows(*(as_rows(view, dim) for view in (self.view, *outs)), descending=largest) if k else []


def require_positions(out: TensorArgument, shape: tuple[int, ...]) -> View:
    require_exact_dtype(I64, out)
    require_shape(out, shape)
    return out.view if out.shape == shape else out.view.reshaped(*shape)


def as_rows(view: View, dim: int) -> View:
    return view.broadcast_to(view.shape or (1,)).moved_last(dim)


def sort_rows(x: View, values: View, origins: View, *, descending: bool = False) -> list[Step]:
    """A stable sort, of which the outputs take as much as their rows hold."""
    if x.shape[-1] > MOST_KEYS:
        raise invalid(f"self has {x.shape[-1]} elements to be sorted together; it may have at most 2^30")
    if x.dtype.bits <= KEY_BITS:
        return _round(x, None, [values, origins], 0, descending)
    halfway = [View.scratch(dtype, x.shape) for dtype in (x.dtype, I64)]
    return _round(x, None, halfway, 0, descending) + _round(
        halfway[0], halfway[1], [values, origins], KEY_BITS, descending
    )


def _round(x: View, origins: View | None, outs: list[View], first_bit: int, descending: bool) -> list[Step]:
    """A stable sort of rows by some of their bits. `origins` are the positions before an earlier round."""
    last = len(x.shape) - 1
    keys, in_order = (View.scratch(I64, x.shape) for _ in range(2))
    first_bit += _UNUSED_BITS.get(x.dtype, 0)
    bits = KEY_BITS - first_bit if x.dtype in _UNUSED_BITS else min(x.dtype.bits, KEY_BITS)
    keying = mapping(_key, keys, x, View.positions(x.shape, last), first_bit, bits, descending)
    if x.dtype is outs[0].dtype:
        x, outs = x.as_unsigned(), [outs[0].as_unsigned(), outs[1]]
    tables = [view and Indexed(view.repeated(last)) for view in (x, origins)]
    wanted = outs[0].shape[last]
    unpacking = mapping(_unpack, outs, in_order.narrowed(last, 0, wanted), *tables)
    return [keying, Sort((in_order,), (keys,), bits, wanted), unpacking]


def _key(x: Value, position: Value, first_bit: int, bits: int, descending: bool) -> Value:
    ranked = rank(x)
    unsigned = (ranked.cast(I64) - ranked.dtype.limits[0]).view(U64)
    return packed(((~unsigned if descending else unsigned) >> first_bit & (1 << bits) - 1).view(I64), position)


def _unpack(key: Value, values: Table, origins: Table | None) -> list[Value]:
    position = position_of(key)
    return [values[position], position if origins is None else origins[position]]
