"""Padding the last dimensions, and the gradients of that and of windows."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ...core.dtypes import BOOL, I8, I32, I64, INDEX, Category
from ...core.layout import Layout, Shape
from ...core.status import invalid
from ...formula import Value, where
from ...steps import LateScalar, Step, View, copy, fill, mapping
from ...steps.views import ORIGIN
from ..arguments import TensorArgument
from ..checks import require_dimension, require_dtypes, require_numeric, require_rank, require_result
from ..declaration import operator
from ..indexing.places import Places, followed_by, size
from ..indexing.writing import add
from ..support import A2_ON, ALL, BUT_310, BUT_310B, FLOATS, STANDARD, Support

Numbers = tuple[int, ...]
Margins = dict[int, tuple[int, int]]  # before and after each padded dimension
Region = dict[int, slice]

_OF_CONSTANT, _OF_UNFOLD = ALL.on(*BUT_310B), FLOATS.on(*A2_ON)
_INEXACT = Support(tuple(dtype for dtype in STANDARD.dtypes if dtype.category >= Category.FLOATING), BUT_310B)


def _margins(name: str, padding: Numbers, self: TensorArgument) -> tuple[Margins, Shape]:
    """The margins of each padded dimension, and the shape that results."""
    rank = len(self.shape)
    margins = {rank - 1 - k // 2: (padding[k], padding[k + 1]) for k in reversed(range(0, len(padding), 2))}
    shape = tuple(length + sum(margins.get(dim, ())) for dim, length in enumerate(self.shape))
    if min(shape, default=0) < 0:
        raise invalid(f"{name} is {list(padding)}; it must not take more than there is of self, {list(self.shape)}")
    return margins, shape


@operator(
    "ConstantPadNd",
    "const aclTensor *self, const aclIntArray *pad, const aclScalar *value, aclTensor *out",
    _OF_CONSTANT,
)
def constant_pad_nd(self: TensorArgument, pad: Numbers, value: LateScalar, out: TensorArgument) -> list[Step]:
    """self with margins of one value, from the last dimension back. A negative margin crops."""
    require_dtypes(_OF_CONSTANT.here, self)
    require_numeric("value", value)
    if len(pad) % 2 or len(pad) > 2 * len(self.shape):
        raise invalid(f"pad is {list(pad)}; it must hold pairs, for at most the {len(self.shape)} dimensions of self")
    margins, shape = _margins("pad", pad, self)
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
    spare: int | None  # by how much a margin must be less than the length
    forward: Support
    backward: Support


def _require_margins(mode: _PaddingMode, self: TensorArgument, padding: Numbers, rank: int) -> tuple[Margins, Shape]:
    require_rank(self, rank + 1, rank + 2)
    if len(padding) != 2 * rank:
        raise invalid(f"padding is {list(padding)}; it must have {2 * rank} entries")
    if 0 in self.shape[-rank - 1 :]:
        raise invalid(f"self has shape {list(self.shape)}; only a batch dimension may be empty")
    margins, shape = _margins("padding", padding, self)
    for dim, pair in margins.items():
        most = 2**40 if mode.spare is None else self.shape[dim] - mode.spare
        if max(pair) > most or min(pair) < -(2**40):
            raise invalid(f"padding is {list(padding)}; for dimension {dim} of self, it must be at most {most}")
    return margins, shape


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


def _declare(kind: str, mode: _PaddingMode, rank: int, words: str) -> None:
    name, family = f"{kind}Pad{rank}d", f"{kind.lower()}_pad{rank}d"
    support = mode.forward.on(*BUT_310) if name == "ReflectionPad3d" else mode.forward

    def forward(self: TensorArgument, padding: Numbers, out: TensorArgument) -> list[Step]:
        require_dtypes(support.here, self)
        margins, shape = _require_margins(mode, self, padding, rank)
        return list(_copies(mode, require_result(out, self, shape), self.view, margins))

    def backward(grad: TensorArgument, self: TensorArgument, padding: Numbers, out: TensorArgument) -> list[Step]:
        require_dtypes(mode.backward.here, self)
        places, steps = _places(mode, self.shape, *_require_margins(mode, self, padding, rank))
        source, target = require_result(grad, self, places.shape), require_result(out, self, self.shape)
        return (steps if grad.size else []) + add(places, target, source, None)

    forward.__doc__ = f"self with {rank}-dimensional margins that {words}."
    backward.__doc__ = f"The gradient of {name}."
    shared = "const aclTensor *self, const aclIntArray *padding"
    operator(name, f"{shared}, aclTensor *out", support, family=family)(forward)
    operator(
        f"{name}Backward",
        f"const aclTensor *gradOutput, {shared}, aclTensor *gradInput",
        mode.backward,
        family="pad2d_backward" if rank == 2 and kind != "Circular" else f"{family}_backward",
        writes="gradInput",
    )(backward)


_REFLECTION = _PaddingMode(lambda at, _: -at, lambda at, n: 2 * (n - 1) - at, 1, STANDARD.on(*BUT_310B), _INEXACT)
_REPLICATION = _PaddingMode(lambda at, _: 0, lambda _, n: n - 1, None, STANDARD.without(BOOL).on(*BUT_310B), _INEXACT)
_CIRCULAR = _PaddingMode(
    lambda at, n: at + n, lambda at, n: at - n, 0, Support((I8, I32, *FLOATS.dtypes), A2_ON), FLOATS.on(*A2_ON)
)

for _rank in (1, 2, 3):
    _declare("Reflection", _REFLECTION, _rank, "mirror it")
    _declare("Replication", _REPLICATION, _rank, "repeat its edges")
for _rank in (2, 3):
    _declare("Circular", _CIRCULAR, _rank, "wrap around")


@operator(
    "UnfoldGrad",
    "const aclTensor *gradOut, const aclIntArray *inputSizes, int64_t dim, int64_t size, int64_t step, "
    "const aclTensor *gradIn",
    _OF_UNFOLD,
    reads="gradOut",
    writes="gradIn",
)
def unfold_grad(
    grad: TensorArgument, sizes: Numbers, dim: int, window: int, step: int, out: TensorArgument
) -> list[Step]:
    """The gradient of taking windows along a dimension."""
    require_dtypes(_OF_UNFOLD.here, grad)
    target, shape = require_result(out, grad, sizes), sizes or (1,)
    dim = require_dimension("dim", dim, out)
    if step <= 0 or not 0 <= window <= shape[dim]:
        raise invalid(f"size is {window} and step is {step}; they must be from 0 to {shape[dim]}, and positive")
    count = (shape[dim] - window) // step + 1
    source = require_result(grad, grad, (*sizes[:dim], *[count] * bool(sizes), *sizes[dim + 1 :], window))
    origins = View(ORIGIN, Layout(INDEX, (count, window), (min(step, shape[dim]), 1)))
    order = [*range(dim + 1), len(sizes), *range(dim + 1, len(sizes))]
    return add(Places.of_slices(shape, {dim: origins}), target, source.permuted(order) if sizes else source, None)
