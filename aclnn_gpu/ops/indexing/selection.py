"""Choosing elements by a mask, which gives as many as the data decide."""

import math

from ...core.dtypes import BOOL, I32, I64, DType
from ...core.layout import Shape
from ...core.scalars import Scalar
from ...core.status import AclError, declined, invalid
from ...formula import Store, Table, Value, minimum, total
from ...steps import Indexed, Step, View, cut_to_length, dense_input, mapping, scan, scatter
from ..arguments import TensorArgument
from ..checks import require_broadcasts_into, require_common_shape
from ..declaration import operator
from .places import size, words_of


@operator("MaskedSelect", "const aclTensor *self, const aclTensor *mask, aclTensor *out")
def masked_select(self: TensorArgument, mask: TensorArgument, out: TensorArgument) -> list[Step]:
    """The elements at which a broadcast mask is non-zero.

    `out` must have room for every element. The second phase waits for the stream, so it cannot be captured in a graph.
    It then sets the shape of `out`, which aclGetViewShape gives.
    """
    shape = require_common_shape(self, mask)
    out.suggest(shape=(room := (math.prod(shape),)))
    if out.shape != room:
        raise invalid(f"out has shape {list(out.shape)}; it must have room for every element, with shape {list(room)}")
    if not out.size:
        return []
    source, target = (t.view.as_unsigned() if self.dtype is out.dtype else t.view for t in (self, out))
    steps, count = gather_chosen(mask.view.broadcast_to(shape), [source], [target])
    return [*steps, cut_to_length(count, (out.view, 0))]


@operator("Nonzero", "const aclTensor *self, aclTensor *out")
def nonzero(self: TensorArgument, out: TensorArgument) -> list[Step]:
    """The indices of the non-zero elements, a row for each.

    The second phase waits for the stream, so it cannot be captured in a graph. It then sets the shape of `out`, which
    aclGetViewShape gives.

    `out` may have room for fewer elements than `self` has. If more than that are non-zero, it is reported as an index
    out of range, where a card would write past the end.
    """
    out.suggest(I64, room := (self.size, len(self.shape)))
    if (not self.shape and out.shape == (0, 0)) or not self.size:  # in the first, the caller has looked for itself
        return []
    if out.shape[1:] != room[1:] or not out.shape[0]:
        raise no_room(out, room)
    steps, count = find_nonzero(self, out.view, 1)
    return [*steps, cut_to_length(count, (out.view, 0))]


@operator("NonzeroV2", "const aclTensor *self, aclTensor *out")
def nonzero_v2(self: TensorArgument, out: TensorArgument) -> list[Step]:
    """The indices of the non-zero elements, a column for each.

    See aclnnNonzero.
    """
    out.suggest(I64, room := (len(self.shape), self.size))
    if not self.size:
        return []
    if out.shape[:-1] != room[:-1] or not out.shape[-1]:
        raise no_room(out, room)
    loose = room_before_packing(out.view, 1)
    steps, count = find_nonzero(self, loose, 0)
    return [*steps, *packing(out.view, loose, 1, count), cut_to_length(count, (out.view, 1))]


def find_nonzero(self: TensorArgument, out: View, across: int) -> tuple[list[Step], View]:
    dims = range(len(self.shape))
    positions = [View.positions(self.shape, dim) for dim in dims]
    steps, count = gather_chosen(self.view, positions, [out.selected(across, dim) for dim in dims])
    if (room := out.shape[1 - across]) >= self.size:
        return steps, count
    # The caller expects few. More are reported as a bad index, and must not lengthen the output.
    kept = View.scratch(count.dtype, ())
    return [*steps, mapping(minimum, kept, count, Scalar.of(room, count.dtype))], kept


@operator(
    "InplaceMaskedScatter",
    "aclTensor *selfRef, const aclTensor *mask, const aclTensor *source",
    family="masked_scatter",
)
def masked_scatter(self: TensorArgument, mask: TensorArgument, source: TensorArgument) -> list[Step]:
    """Stores the elements of source in turn, wherever a broadcast mask is non-zero."""
    require_broadcasts_into(mask, self)
    flags, counts, steps = count_chosen(mask.view.broadcast_to(self.shape))
    dense, gathering = dense_input(source.view)
    name = "mask, as a position in source," if source.size < self.size else None
    table = Indexed(dense.reshaped(source.size).as_unsigned(), (name,))
    return [*steps, *gathering, mapping(_next_if_chosen, self.view.as_unsigned(), counts, flags, table)]


def _next_if_chosen(count: Value, flag: Value, source: Table) -> Store:
    return Store(source[count - 1], where=flag != 0)


def no_room(out: TensorArgument, shape: Shape) -> AclError:
    return declined(
        f"{out.name} has shape {list(out.shape)}; it must have room for every element, with shape {list(shape)}. "
        "A card does not check that, and may write past the end"
    )


def count_chosen(choices: View) -> tuple[View, View, list[Step]]:
    """A row-major form of `choices`, and how many are non-zero up to each."""
    length = choices.layout.size
    flags, steps = dense_input(choices, None if choices.layout.is_row_major else BOOL)
    counts = View.scratch(I32 if length < 2**31 else I64, (length,))
    steps.append(scan(_count, counts, 0, flags.reshaped(length), counts.dtype, compute=BOOL))
    return flags, counts.reshaped(*choices.shape), steps


def _count(flag: Value, dtype: DType) -> Value:
    return total(flag.cast(dtype))


def gather_chosen(choices: View, sources: list[View], outs: list[View]) -> tuple[list[Step], View]:
    """Moves the sources' elements to the front of the outputs, where `choices` is non-zero. Gives their count too."""
    flags, counts, steps = count_chosen(choices)
    if outs:
        name = "the count" if outs[0].shape[-1] < choices.layout.size else None  # which may then exceed their room
        steps.append(scatter(_if_chosen, [Indexed(out, (name,)) for out in outs], counts, flags, *sources))
    return steps, counts.reshaped(length := counts.layout.size).selected(0, length - 1)


def _if_chosen(count: Value, flag: Value, *values: Value) -> Store:
    return Store(values, where=flag != 0, at=count - 1)


def room_before_packing(out: View, dim: int) -> View:
    """Where to write an output whose size along `dim` the data decide, before `packing`."""
    moves = math.prod(out.shape[:dim]) > 1 and out.layout.is_row_major
    return View.scratch(out.dtype, out.shape) if moves else out


def packing(out: View, loose: View, dim: int, length: View) -> list[Step]:
    """Closes the gaps, so that an output that was row-major still is once it is cut."""
    if loose is out:
        return []
    shape = (math.prod(out.shape[:dim]), out.shape[dim], math.prod(out.shape[dim + 1 :]))
    arguments = (*(View.positions(shape, k) for k in range(3)), length, size(shape[2]))
    pairs = zip(words_of(out.reshaped(out.layout.size)), words_of(loose.reshaped(*shape)), strict=True)
    return [scatter(_packed, [Indexed(target)], source, *arguments) for target, source in pairs]


def _packed(x: Value, outer: Value, position: Value, inner: Value, count: Value, pitch: Value) -> Store:
    length = count.cast(I64)
    return Store(x, where=position < length, at=(outer * length + position) * pitch + inner)
