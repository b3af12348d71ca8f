"""Padding the last dimensions, and the gradients of that and of windows."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ...core.division import ceil_div
from ...core.dtypes import BF16, I64, INDEX
from ...core.layout import Layout, Shape
from ...core.status import declined, invalid
from ...formula import Value, where
from ...steps import LateScalar, Step, View, copy, fill, mapping
from ...steps.views import ORIGIN
from ..arguments import MOST_ELEMENTS, TensorArgument
from ..checks import found_in_tiling, require_dimension, require_result, require_shape
from ..declaration import operator
from ..indexing.places import Places, followed_by, size
from ..indexing.writing import add

Numbers = tuple[int, ...]
Margins = dict[int, tuple[int, int]]  # before and after each padded dimension
Region = dict[int, slice]

_MOST_BF16_MARGIN = 7
_BUFFER_ROWS = {4: 1520, 2: 1216}  # that UnfoldGrad's kernel has, by the bytes of an element


def _margins(name: str, padding: Numbers, self: TensorArgument) -> tuple[Margins, Shape]:
    """The margins of each padded dimension, and the shape that results."""
    rank = len(self.shape)
    margins = {rank - 1 - k // 2: (padding[k], padding[k + 1]) for k in reversed(range(0, len(padding), 2))}
    shape = tuple(length + sum(margins.get(dim, ())) for dim, length in enumerate(self.shape))
    if min(shape, default=0) < 0:
        raise invalid(f"{name} is {list(padding)}; it must not take more than there is of self, {list(self.shape)}")
    return margins, shape


@operator("ConstantPadNd", "const aclTensor *self, const aclIntArray *pad, const aclScalar *value, aclTensor *out")
def constant_pad_nd(self: TensorArgument, pad: Numbers, value: LateScalar, out: TensorArgument) -> list[Step]:
    """self with margins of one value, from the last dimension back. A negative margin crops."""
    if len(pad) > 2 * len(self.shape):
        raise invalid(f"pad is {list(pad)}; it may hold pairs for at most the {len(self.shape)} dimensions of self")
    margins, shape = _margins("pad", pad, self)
    if any(min(pair) < -self.shape[dim] for dim, pair in margins.items()):
        raise invalid(f"pad is {list(pad)}; no margin may take more than there is of self, {list(self.shape)}")
    if max(pad, default=0) > 0 and any(not shape[dim] for dim in margins):
        raise invalid(f"pad is {list(pad)}; with a positive margin, it must leave no dimension of {list(shape)} empty")
    target = require_result(out, self, shape)
    interior, borders = _framed(target, self.view, margins)
    return [interior, *(fill(_part(target, border), value) for border in borders)]


def _framed(target: View, source: View, margins: Margins) -> tuple[Step, list[Region]]:
    """The copy of what is not margin, and the regions of `target` that it leaves."""
    inside: Region = {}
    borders = []
    for dim, (before, after) in margins.items():
        length = target.shape[dim]
        start, end = (min(max(edge, 0), length) for edge in (before, length - after))
        borders += [inside | {dim: slice(start)}, inside | {dim: slice(end, None)}]
        inside[dim], source = slice(start, end), source.sliced(dim, slice(start - before, end - before))
    return copy(_part(target, inside), source), borders


def _part(view: View, region: Region) -> View:
    for dim, part in region.items():
        view = view.sliced(dim, part)
    return view


class _PaddingMode(NamedTuple):
    """A margin's sources, from a position that counts from the input's start, and its length. They are linear."""

    before: Callable[[Any, Any], Any]
    after: Callable[[Any, Any], Any]
    require_reach: Callable[[int, int, int], None] | None  # checks two margins against a length


def _require_margins(self: TensorArgument, padding: Numbers, may_lack_channels: bool = False) -> tuple[Margins, Shape]:
    margins, shape = _margins("padding", padding, self)
    batch = int(may_lack_channels or len(self.shape) == len(margins) + 2)
    if 0 in self.shape[batch:] or (not batch and 0 in shape):
        raise invalid(
            f"self has shape {list(self.shape)}, and {list(shape)} when padded; only a batch dimension may be empty"
        )
    if max(map(abs, padding)) > MOST_ELEMENTS:
        raise declined(f"padding is {list(padding)}; we take margins of at most 2^40")
    return margins, shape


def _require_reach(mode: _PaddingMode, self: TensorArgument, margins: Margins) -> None:
    if mode.require_reach:
        for dim, pair in margins.items():
            mode.require_reach(*pair, self.shape[dim])


def _require_less(before: int, after: int, length: int) -> None:
    if max(before, after) >= length:
        raise invalid(f"padding holds {before} and {after}; each must be less than that size of self, {length}")


def _require_one_turn(before: int, after: int, length: int) -> None:
    left = length + min(before, 0) + min(after, 0)
    if max(before, after, 1) > left:
        with found_in_tiling():
            raise invalid(
                f"padding holds {before} and {after}; of that size of self, {length}, "
                "cropping must leave at least 1, and no less than a margin"
            )


def _copies(mode: _PaddingMode, target: View, source: View, margins: Margins) -> Iterator[Step]:
    """The copies that fill a padded tensor. Along each dimension there are three runs: the margins, and the input."""
    for sides in itertools.product(range(3), repeat=len(margins)):
        out, x = target, source
        for side, (dim, (before, _)) in zip(sides, margins.items(), strict=True):
            length, last = source.shape[dim], target.shape[dim] - before
            edges = [min(max(edge, -before), last) for edge in (-before, 0, length, last)]
            (start, end), origin = edges[side : side + 2], (mode.before, lambda at, _: at, mode.after)[side]
            first = origin(start, length)
            out = out.narrowed(dim, start + before, end - start)
            x = x.stepped(dim, first, origin(start + 1, length) - first, end - start)
        if out.layout.size:
            yield copy(out, x)


def _places(mode: _PaddingMode, sizes: Shape, margins: Margins, shape: Shape) -> tuple[Places, list[Step]]:
    """The element of the input for each of the output."""
    origins: dict[int, View] = {}
    steps: list[Step] = []
    for dim, (before, _) in margins.items():
        row = View.scratch(I64, (shape[dim],))
        steps.append(
            mapping(_origin, row, View.ordinals(row.shape), size(before), size(sizes[dim]), mode.before, mode.after)
        )
        origins[dim] = followed_by(row, len(shape) - 1 - dim)
    return Places.of_elements(origins, shape), steps


def _origin(
    position: Value,
    margin: Value,
    length: Value,
    before: Callable[[Value, Value], Value],
    after: Callable[[Value, Value], Value],
) -> Value:
    at = position - margin
    return where(at < 0, before(at, length), where(at < length, at, after(at, length)))


def _declare(kind: str, mode: _PaddingMode, rank: int, words: str, note: str) -> None:
    name, family = f"{kind}Pad{rank}d", f"{kind.lower()}_pad{rank}d"
    has_shared_header = rank == 2 and kind != "Circular"

    def forward(self: TensorArgument, padding: Numbers, out: TensorArgument) -> list[Step]:
        margins, shape = _require_margins(self, padding)
        target = require_result(out, self, shape)
        _require_reach(mode, self, margins)
        return list(_copies(mode, target, self.view, margins))

    def backward(grad: TensorArgument, self: TensorArgument, padding: Numbers, out: TensorArgument) -> list[Step]:
        if name == "CircularPad3d":
            for length, before, after in zip(reversed(self.shape), padding[::2], padding[1::2], strict=False):
                _require_less(before, after, length)
        if has_shared_header and self.dtype is BF16 and any(padding[2:]) and max(padding) > _MOST_BF16_MARGIN:
            raise invalid(
                f"padding is {list(padding)}; for {self.dtype} it must be at most {_MOST_BF16_MARGIN}, "
                "unless only the last dimension is padded"
            )
        margins, shape = _require_margins(self, padding, rank < 3 and mode is not _REPLICATION)
        target, source = require_result(out, self, self.shape), require_result(grad, self, shape)
        _require_reach(mode, self, margins)
        places, steps = _places(mode, self.shape, margins, shape)
        return (steps if grad.size else []) + add(places, target, source, None)

    forward.__doc__ = f"self with {rank}-dimensional margins that {words}.\n\n{note}"
    backward.__doc__ = f"The gradient of {name}."
    if name == "CircularPad3d":
        backward.__doc__ += "\n\nUnlike in the forward operator, a margin must be less than the size of its dimension."
    if has_shared_header:
        backward.__doc__ += (
            f"\n\nFor bf16, a margin may be at most {_MOST_BF16_MARGIN}, unless only the last dimension is padded."
        )
    shared = "const aclTensor *self, const aclIntArray *padding"
    operator(name, f"{shared}, aclTensor *out", family=family)(forward)
    operator(
        f"{name}Backward",
        f"const aclTensor *gradOutput, {shared}, aclTensor *gradInput",
        family="pad2d_backward" if has_shared_header else f"{family}_backward",
        writes="gradInput",
    )(backward)


_REFLECTION = _PaddingMode(lambda at, _: -at, lambda at, n: 2 * (n - 1) - at, _require_less)
_REPLICATION = _PaddingMode(lambda at, _: 0, lambda _, n: n - 1, None)
_CIRCULAR = _PaddingMode(lambda at, n: at + n, lambda at, n: at - n, _require_one_turn)

for _rank in (1, 2, 3):
    _declare("Reflection", _REFLECTION, _rank, "mirror it", "A margin must be less than the size of its dimension.")
    _declare("Replication", _REPLICATION, _rank, "repeat its edges", "A margin may exceed the size of its dimension.")
for _rank in (2, 3):
    _declare("Circular", _CIRCULAR, _rank, "wrap around", "A margin may be as large as the size of its dimension.")


@operator(
    "UnfoldGrad",
    "const aclTensor *gradOut, const aclIntArray *inputSizes, int64_t dim, int64_t size, int64_t step, "
    "const aclTensor *gradIn",
    reads="gradOut",
    writes="gradIn",
)
def unfold_grad(
    grad: TensorArgument, sizes: Numbers, dim: int, window: int, step: int, out: TensorArgument
) -> list[Step]:
    """The gradient of taking windows along a dimension.

    `dim` must be one of the last two dimensions, and is counted from 0. Along the second last, a window of up to 88
    elements in f32, or 72 in f16 and bf16, always fits a card's buffer. A larger one may be refused.

    If `gradOut` is empty, we write zeros, where a card may leave the output unwritten.
    """
    if len(sizes) != len(grad.shape) - 1:
        raise invalid(f"inputSizes is {list(sizes)}; it must have one entry fewer than gradOut, {list(grad.shape)}")
    out.suggest(grad.dtype)
    require_shape(out, sizes)
    dim = require_dimension("dim", dim, out)
    if not (grad.size and out.size):
        return [fill(out.view, size(0))]
    with found_in_tiling():
        if window > sizes[dim]:
            raise invalid(f"size is {window}; it must be at most inputSizes[{dim}], {sizes[dim]}")
        count = (sizes[dim] - window) // step + 1
        require_shape(grad, (*sizes[:dim], count, *sizes[dim + 1 :], window))
        rows, most = 16 // math.gcd(window, 16) * ceil_div(window, 8) * 8, _BUFFER_ROWS[grad.dtype.itemsize]
        if dim < len(sizes) - 1 and rows > most:
            raise invalid(
                f"size is {window}; along any dimension but the last, a window of {grad.dtype} "
                f"is sure to fit only if it is at most {most // 128 * 8}"
            )
    if math.prod(sizes[dim + 1 : -1]) > 1:
        raise declined(f"dim is {dim}; it must be one of the last two of {list(sizes)}, as a card supports no other")
    origins = View(ORIGIN, Layout(INDEX, (count, window), (min(step, sizes[dim]), 1)))
    order = [*range(dim + 1), len(sizes), *range(dim + 1, len(sizes))]
    return add(Places.of_slices(sizes, {dim: origins}), out.view, grad.view.permuted(order), None)
