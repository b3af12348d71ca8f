"""Removing repeats. Each operator finds runs of equal things, after sorting them or not."""

from operator import ne, sub
from typing import NamedTuple

from ...core.division import ceil_div
from ...core.dtypes import BOOL, I64
from ...formula import Store, Value, total
from ...steps import (
    Indexed,
    Step,
    View,
    copy,
    cut_to_length,
    dense_input,
    dense_output,
    fill,
    mapping,
    reduction,
    scatter,
)
from ..arguments import TensorArgument
from ..checks import require_dimension
from ..declaration import operator
from ..indexing.places import Places, size, words_of
from ..indexing.selection import count_chosen, no_room, packing, room_before_packing
from .order import sort_rows

_OUTPUTS = "aclTensor *valueOut, aclTensor *inverseOut, aclTensor *countsOut"
_NO_DIM = 1000


class _Runs(NamedTuple):
    """Things in some order, in which equal ones are neighbours."""

    things: View
    is_first: View
    numbers: View  # of each one's run, from 1
    origins: View  # where each was
    steps: list[Step]

    def number(self, out: View) -> Step:
        """Gives a row-major `out` each one's run, from 0, in the original order."""
        table = Indexed(out.reshaped(out.layout.size))
        return scatter(_number_at, [table], self.numbers, self.origins)

    def firsts(self, out: View, source: View) -> Step:
        """Fills the start of `out` with what `source` holds for the first thing of each run."""
        return scatter(_if_first, [Indexed(out)], self.numbers, self.is_first, source)


def _number_at(number: Value, origin: Value) -> Store:
    return Store(number - 1, at=origin)


@operator(
    "Unique", "const aclTensor *self, bool sorted, bool returnInverse, aclTensor *valueOut, aclTensor *inverseOut"
)
def unique(
    self: TensorArgument, _: bool, has_inverse: bool, values: TensorArgument, inverse: TensorArgument
) -> list[Step]:
    """The distinct elements in order, and which of them each element is.

    The values are always sorted, whatever `sorted` says. Each NaN is a distinct value. -0.0 and 0.0 are one value, as
    in PyTorch, while an A2 may give both.

    The outputs must have the shapes that they would need if all elements were distinct. The second phase waits for the
    stream, so it cannot be captured in a graph, and then sets their true shapes. An output that was row-major is still
    row-major, and what lies past its new end is undefined.
    """
    return _unique(self, None, True, values, inverse if has_inverse else None, None)


@operator("Unique2", f"const aclTensor *self, bool sorted, bool returnInverse, bool returnCounts, {_OUTPUTS}")
def unique2(
    self: TensorArgument,
    _: bool,
    has_inverse: bool,
    has_counts: bool,
    values: TensorArgument,
    inverse: TensorArgument,
    counts: TensorArgument,
) -> list[Step]:
    """Unique, and how often each occurs.

    See aclnnUnique.
    """
    return _unique(
        self, None, True, values, inverse if has_inverse or has_counts else None, counts if has_counts else None
    )


@operator("UniqueDim", f"const aclTensor *self, bool sorted, bool returnInverse, int64_t dim, {_OUTPUTS}")
def unique_dim(
    self: TensorArgument,
    _: bool,
    has_inverse: bool,
    dim: int,
    values: TensorArgument,
    inverse: TensorArgument,
    counts: TensorArgument,
) -> list[Step]:
    """Unique2 for whole slices along a dimension.

    See aclnnUnique.
    """
    has_inverse |= inverse.shape != (0,)
    return _unique(self, dim, True, values, inverse if has_inverse else None, counts)


@operator("UniqueConsecutive", f"const aclTensor *self, bool returnInverse, bool returnCounts, int64_t dim, {_OUTPUTS}")
def unique_consecutive(
    self: TensorArgument,
    has_inverse: bool,
    has_counts: bool,
    dim: int,
    values: TensorArgument,
    inverse: TensorArgument,
    counts: TensorArgument,
) -> list[Step]:
    """The first of each run of equal slices, or of equal elements if dim is 1000.

    See aclnnUnique for the shapes of the outputs, and for the wait.
    """
    along = None if dim == _NO_DIM else dim
    return _unique(self, along, False, values, inverse if has_inverse else None, counts if has_counts else None)


def _unique(
    self: TensorArgument,
    dim: int | None,
    sorts: bool,
    values: TensorArgument,
    inverse: TensorArgument | None,
    counts: TensorArgument | None,
) -> list[Step]:
    if dim is None:
        dense, steps = dense_input(self.view)
        x, dim, numbered = dense.reshaped(self.size), 0, self.shape
    else:
        x, dim, steps = self.view.broadcast_to(self.shape or (1,)), require_dimension("dim", dim, self), []
        numbered = (x.shape[dim],)
    length = x.shape[dim]
    for out, shape in ((values, x.shape), (inverse, numbered), (counts, (length,))):
        if out:
            out.suggest(self.dtype if out is values else I64, shape)
        if out and length:
            is_longer = out is not inverse and len(out.shape) == len(shape) == 1 and out.shape > shape
            if not is_longer and out.shape != shape and (out is not inverse or (out.shape or (1,)) != (shape or (1,))):
                raise no_room(out, shape)
    if not length:
        return []

    things = x.moved_last(dim)
    runs = _sorted_runs(things) if sorts and self.size else _runs(things, View.ordinals((length,)), [])
    found, loose = runs.numbers.selected(0, length - 1), room_before_packing(values.view, dim)
    steps += runs.steps
    if len(x.shape) == 1:
        steps += map(runs.firsts, words_of(loose), words_of(runs.things))
    else:
        picks = View.scratch(I64, (length,))  # past the last run, of the first thing
        steps += [fill(picks, size(0)), runs.firsts(picks, runs.origins)]
        steps += Places.of_slices(x.shape, {dim: picks}).read(loose, x)
    steps += packing(values.view, loose, dim, found)
    if inverse:
        target, afterwards = dense_output(inverse.view)
        steps += [runs.number(target), *afterwards]
    if counts:
        starts = View.scratch(I64, (length + 1,))  # past the last run, of empty ones
        steps += [fill(starts, size(length)), runs.firsts(starts, View.ordinals((length,)))]
        steps.append(
            mapping(
                sub, counts.view.narrowed(0, 0, length), starts.narrowed(0, 1, length), starts.narrowed(0, 0, length)
            )
        )
    return [*steps, cut_to_length(found, (values.view, dim), *([(counts.view, 0)] if counts else []))]


def _if_first(number: Value, is_first: Value, x: Value) -> Store:
    return Store(x, where=is_first, at=number - 1)


def _runs(things: View, origins: View, steps: list[Step]) -> _Runs:
    """Finds the runs of equal neighbours among `things`, which lie along the last dimension."""
    *others, last = range(len(things.shape))
    is_first = View.scratch(BOOL, things.shape[-1:])
    changes = is_first.sliced(0, slice(1, None))
    later, earlier = things.sliced(last, slice(1, None)), things.sliced(last, slice(-1))
    comparing = (
        reduction(_any_unequal, changes, others, later, earlier) if others else mapping(ne, changes, later, earlier)
    )
    _, numbers, counting = count_chosen(is_first)
    return _Runs(
        things, is_first, numbers, origins, [*steps, fill(is_first.narrowed(0, 0, 1), size(1)), comparing, *counting]
    )


def _any_unequal(a: Value, b: Value) -> Value:
    return total((a != b).cast(I64)) != 0


def _sorted_runs(things: View) -> _Runs:
    """A slice is first reduced to one key, by numbering its elements in order, then pairs of those, and so on."""
    keys, steps = dense_input(things)
    keys = keys.reshaped(things.layout.size // things.shape[-1], things.shape[-1])
    while (rows := keys.shape[0]) > 1:
        runs, numbers = _sorted_runs(keys.reshaped(keys.layout.size)), View.scratch(I64, keys.shape)
        keys = View.scratch(I64, (ceil_div(rows, 2), keys.shape[1]))
        halves = (numbers.narrowed(0, 0, rows // 2 * 2).sliced(0, slice(k, None, 2)) for k in range(2))
        steps += [*runs.steps, runs.number(numbers), mapping(_paired, keys.narrowed(0, 0, rows // 2), *halves)]
        steps.append(copy(keys.sliced(0, slice(rows // 2, None)), numbers.selected(0, rows - 1)))
    in_order, origins = (View.scratch(dtype, keys.shape[1:]) for dtype in (keys.dtype, I64))
    return _runs(in_order, origins, steps + sort_rows(keys.selected(0, 0), in_order, origins))


def _paired(first: Value, second: Value) -> Value:
    return first << 32 | second
