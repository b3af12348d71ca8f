"""Quantising rows as they are written into a cache."""

from ...core.dtypes import F32, F64, I64
from ...core.scalars import Scalar
from ...core.status import invalid
from ...formula import Store, Value, floor
from ...steps import Indexed, Step, View, scatter
from ..arguments import TensorArgument
from ..checks import found_in_tiling, require_exact_shape
from ..declaration import operator
from ..optional import MaybeTensor
from .levels import divided, require_elements


@operator(
    "InplaceQuantScatter",
    "aclTensor *selfRef, const aclTensor *indices, const aclTensor *updates, const aclTensor *quantScales, "
    "const aclTensor *quantZeroPoints, int64_t axis, int64_t quantAxis, int64_t reduction",
    family="quant_scatter",
    optional="quantZeroPoints",
)
def quant_scatter(
    cache: TensorArgument,
    starts: TensorArgument,
    updates: TensorArgument,
    scale: TensorArgument,
    zero: MaybeTensor,
    _axis: int,
    channel_axis: int,
    _reduction: int,
) -> list[Step]:
    """Writes updates over quantScales, plus quantZeroPoints, to the rows of each batch that start at its index.

    A row whose index is outside the cache is not stored, and the stream's next synchronise fails.
    """
    steps: list[Step] = []
    last = len(updates.shape) - 1
    with found_in_tiling():
        if channel_axis not in (-1, last):
            raise invalid(f"quantAxis is {channel_axis}; it must be -1 or {last}, the last dimension of updates")
        batch, *_, rows, columns = updates.shape
        if batch > cache.shape[0] or rows > cache.shape[-2]:
            raise invalid(f"updates has shape {list(updates.shape)}; it must fit in selfRef, {list(cache.shape)}")
        require_exact_shape(updates, (batch, *cache.shape[1:-2], rows, cache.shape[-1]))
        require_exact_shape(starts, (batch,))
        channels = [require_elements(tensor, (columns,), steps) if tensor else None for tensor in (scale, zero)]
    return [*steps, write_runs(cache.view, last - 1, starts, updates.view, *channels)]


def write_runs(cache: View, dim: int, starts: TensorArgument, rows: View, *channels: View | None) -> Step:
    """Quantises each batch of `rows` by a scale and a zero point, into a run along `dim` of that batch of `cache`."""
    target = Indexed(cache.narrowed(0, 0, rows.shape[0]).moved_last(dim).repeated(dim), (starts.name,))
    first = starts.view.unflattened(0, (starts.size, *[1] * (len(rows.shape) - 1)))
    return scatter(_in_run, [target], rows, first, View.positions(rows.shape, dim), *channels)


def _in_run(x: Value, start: Value, place: Value, scale: Value, zero: Value | None) -> Store:
    return Store(_level(x, scale, zero), at=start.cast(I64) + place)


def write_slots(cache: View, slots: TensorArgument, rows: View, *channels: View | None) -> Step:
    """Quantises `rows`, (batch, tokens, heads, features), into the slots that count through the pages of `cache`."""
    target = Indexed(cache.permuted([2, 3, 0, 1]), (slots.name, None))
    places, page = slots.view.unflattened(0, (*rows.shape[:2], 1, 1)), Scalar.of(max(cache.shape[1], 1), I64)
    return scatter(_in_slot, [target], rows, places, page, *channels, may_collide=True)


def _in_slot(x: Value, slot: Value, page: Value, scale: Value, zero: Value | None) -> Store:
    number = floor(slot.cast(F64) / page.cast(F64)).cast(I64)  # which is exact for an i32
    return Store(_level(x, scale, zero), at=(number, slot.cast(I64) - number * page))


def _level(x: Value, scale: Value, zero: Value | None) -> Value:
    return divided(x, scale, None if zero is None else zero.cast(F32))
