"""Writing new entries into a list of caches."""

import math

from ...core.dtypes import BOOL, I64
from ...core.status import invalid
from ...formula import Store, Value, where
from ...steps import Indexed, Step, View, check, dense_input, mapping, scatter
from ..arguments import TensorArgument
from ..checks import found_in_tiling, require_shape
from ..declaration import operator
from ..optional import MaybeTensor
from .places import size


@operator(
    "ScatterList",
    "aclTensorList *varRef, const aclTensor *indice, const aclTensor *updates, const aclTensor *maskOptional, "
    "char *reduceOptional, int64_t axis",
)
def scatter_list(
    caches: list[TensorArgument],
    indices: TensorArgument,
    updates: TensorArgument,
    mask: MaybeTensor,
    _reduce: str | None,
    axis: int,
) -> list[Step]:
    """Stores updates[k] in varRef[k] along an axis, from the start that indice[k] gives, and perhaps for its length.

    If the start or the length for a tensor is out of range, that tensor stays as it is, and the stream's next
    synchronise fails. Each tensor takes a launch.
    """
    count, rank, shape = len(caches), len(updates.shape), caches[0].shape
    with found_in_tiling():
        if axis % rank == 0 or not -rank < axis < rank:
            raise invalid(
                f"axis is {axis}; it must be a dimension of updates, {list(updates.shape)}, but not the first"
            )
        dim = axis % rank - 1
        for cache in caches:
            require_shape(cache, shape)
        _require_fit(updates, count, shape, dim)
        require_shape(indices, (count, 2)[: len(indices.shape)])
        if mask:
            require_shape(mask, (count,))
    width, room = updates.shape[dim + 1], shape[dim]
    entries, steps = updates.view, list[Step]()
    if updates.shape != (fitted := (count, *shape[:dim], width, *shape[dim + 1 :])):
        dense, steps = dense_input(entries)
        entries = dense.reshaped(*fitted)
    has_lengths = len(indices.shape) == 2
    starts = indices.view.selected(1, 0) if has_lengths else indices.view
    asked = indices.view.selected(1, 1) if has_lengths else size(width)
    lengths, is_bad = View.scratch(I64, (count,)), View.scratch(BOOL, (count,))
    steps.append(mapping(_length, [lengths, is_bad], starts, asked, mask and mask.view, size(width), size(room)))
    rule = f"at most {width} entries, inside the {room} that varRef has along the axis"
    steps.append(check(is_bad, lambda k: f"indice[{k}] is out of range; it must choose {rule}"))
    for k, cache in enumerate(caches):
        source = entries.selected(0, k).as_unsigned()
        table = Indexed(cache.view.as_unsigned().moved_last(dim).repeated(dim))
        places = (View.positions(source.shape, dim), starts.selected(0, k), lengths.selected(0, k))
        steps.append(scatter(_from_start, [table], source, *places))
    return steps


def _require_fit(updates: TensorArgument, count: int, shape: tuple[int, ...], dim: int) -> None:
    """CANN compares only the numbers of elements before and after the axis."""
    given = updates.shape[1:]
    fits = updates.size and len(shape) >= len(given) and updates.shape[0] == count and given[dim] <= shape[dim]
    if not fits or any(math.prod(given[x]) != math.prod(shape[x]) for x in (slice(dim), slice(dim + 1, None))):
        raise invalid(
            f"updates has shape {list(updates.shape)}; it must be {[count, *shape]}, "
            f"or shorter along dimension {dim + 1}, and must not be empty"
        )


def _length(start: Value, asked: Value, mask: Value | None, width: Value, room: Value) -> list[Value]:
    """How many entries to store, and whether they are out of range."""
    start, length = start.cast(I64), asked.cast(I64) if mask is None else where(mask == 1, asked.cast(I64), 0)
    is_bad = (length != 0) & ((length < 0) | (length > width) | (start < 0) | (start > room - length))
    return [where(is_bad, 0, length), is_bad]


def _from_start(x: Value, position: Value, start: Value, length: Value) -> Store:
    return Store(x, where=position < length, at=start.cast(I64) + position)
