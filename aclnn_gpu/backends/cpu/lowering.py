"""Turns steps into launches of the kernels in kernels/cpu."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from ...core.division import ceil_div
from ...core.dtypes import BF16, F16, F32, I32, U16, U32
from ...core.layout import Axis, transposed_first
from ...core.partitions import PartitionedRange
from ...kernels.cpu import elementwise, loops, reduction, softmax, transposing
from ...kernels.cpu.memory import SHUFFLED_STRIDES
from ...steps import (
    Attention,
    AttentionGradient,
    GroupedMatmul,
    Loop,
    Map,
    Matmul,
    RandomBits,
    Reduce,
    Routine,
    Sample,
    Scan,
    Scatter,
    Softmax,
    Sort,
    Step,
    dense_input,
)
from ...steps.convolving import Convolution, WeightGradient
from ...steps.cutting import cut
from ...steps.depth_pieces import in_floats
from ...steps.loops import MovingBuffer
from ..interface import Argument, Launch, launches_of
from ..unrolling import unrolled
from .arguments import flat, known_strides, operands_of
from .attention import lower_attention, lower_attention_gradient
from .compiler import CpuKernel
from .convolution import lower_convolution, lower_weight_gradient
from .grouped_products import lower_grouped_matmul, with_readable_factors
from .products import lower_matmul, with_readable_left
from .routines import lower_routine
from .sampling import lower_random_bits, lower_sample
from .sorting import lower_sort

_TILE_ELEMENTS = 16384
# Few enough rows of a transposed operand to stay in cache even when a power-of-two pitch maps them to one set.
_TRANSPOSED_TILE = (16, 512)
_TRANSPOSED_DTYPES = (F32, U32, F16, BF16, U16)
_MOST_TRANSPOSED = 3  # instructions of a formula, which is printed for each row of a square
_STREAMS = 3
_LEAST_STREAMED_BYTES = 512 << 10
_MOST_LIGHT_INSTRUCTIONS = 8  # with the parameters
_MOST_LANES = 32
_LEAST_VECTORISED_ROW = 4
_LEAST_UNCACHED_BYTES = 4 << 20  # from here on, even an operator that reads the result next is better off, on a Zen 4
_LEAST_UNCACHED_ROW = 512
_MOST_TERMS = 256  # that one total takes in a row, which bounds a sum's rounding error
_TOTALS_BYTES = 256  # of a long slice; not the processor's to choose, so that all add in one order
_FEWEST_LANES = 16
_FEWEST_CHAINED_UNITS = 4  # with fewer, the data fit the cache anyway
_LEAST_SHARED_NANOSECONDS = 10_000  # a shorter launch is never cut into pieces for several threads


def lower(step: Step) -> list[Launch]:
    match step:
        case Map():
            return [(_transposition(step) or _map(step))._replace(steps=(step,))]
        case Reduce():
            return _reduce(step)
        case Matmul() if step.sum_dtype is I32:
            copying, products = in_floats(step, step.outs[0].shape)
            return [launch for piece in (copying, *products) for launch in lower(piece)]
        case Matmul() if pieces := with_readable_left(step):
            return [launch for piece in pieces for launch in lower(piece)]
        case Matmul():
            return [lower_matmul(step)]
        case GroupedMatmul() if pieces := with_readable_factors(step):
            return [launch for piece in pieces if not piece.is_empty for launch in lower(piece)]
        case GroupedMatmul():
            return [lower_grouped_matmul(step)]
        case AttentionGradient():
            clearing, gradient, summing = lower_attention_gradient(step)
            return [*lower(clearing), gradient, *(launch for piece in summing for launch in lower(piece))]
        case Attention():
            return [lower_attention(step)]
        case Convolution():
            return launches_of(lower_convolution(step), lower)
        case WeightGradient():
            return launches_of(lower_weight_gradient(step), lower)
        case Sort():
            return [lower_sort(step)]
        case Softmax():
            return [_softmax(step)]
        case Routine():
            return [lower_routine(step)]
        case Loop():
            return _loop(step)
        case RandomBits():
            return [lower_random_bits(step)]
    assert isinstance(step, Sample)
    return lower_sample(step)


def _walk(inner: Sequence[Axis], outer: Sequence[Axis]) -> list[int]:
    return [*flat(inner), len(outer), *flat(outer)]


def _transposition(step: Map) -> Launch | None:
    """The launch of a Map that only transposes, and perhaps converts, elements of two or four bytes."""
    views = step.outs + step.inputs
    if len(step.inputs) != 1 or len(views) != 2 or step.index_names or step.formula.is_partial:
        return None
    if any(view.dtype not in _TRANSPOSED_DTYPES for view in views) or len(step.formula.instructions) > _MOST_TRANSPOSED:
        return None
    columns, *others = step.axes
    rows = next((axis for axis in others if axis.strides[1] == 1), None)
    is_transposed = columns.strides[0] == 1 < abs(columns.strides[1])
    if not (rows and is_transposed) or min(columns.size, rows.size) < transposing.LEAST_SIZE:
        return None
    others.remove(rows)
    arguments, dtypes, scalar_dtypes = operands_of(step)
    units = ceil_div(columns.size, transposing.UNIT_COLUMNS) * ceil_div(rows.size, transposing.UNIT_ROWS)
    units *= math.prod(axis.size for axis in others)
    kernel = CpuKernel(transposing.apply_transposed, (step.formula, dtypes, scalar_dtypes))
    return Launch(kernel, units, [*arguments, *_walk((columns, rows), others)], 0.4 * math.prod(step.shape))


def _map(step: Map) -> Launch:
    arguments, dtypes, scalar_dtypes = operands_of(step)
    axes, outs, is_scatter = step.axes, len(step.outs), isinstance(step, Scatter)
    for pair in step.geometry:
        arguments, scalar_dtypes = [*arguments, *pair], scalar_dtypes + Map.GEOMETRY_DTYPES
    known = known_strides(axes[0])
    if None in known:
        known = known[:outs] + known_strides(axes[0], SHUFFLED_STRIDES)[outs:]
    if None in known and (transposed := len(axes) > 1 and not is_scatter and transposed_first(axes)):
        axes, (width, height) = transposed, _TRANSPOSED_TILE
    else:
        width = min(axes[0].size, _whole_rows(step) if len(axes) == 1 else _TILE_ELEMENTS)
        height = _TILE_ELEMENTS // width
    columns, rows, layers, *outer = axes + [Axis(1, (0,) * len(dtypes))] * (3 - len(axes))
    depth = max(_TILE_ELEMENTS // (columns.size * rows.size), 1) if columns.size <= width and rows.size <= height else 1

    is_dense, elements = None not in known, math.prod(step.shape)
    is_vectorised = known[:outs] == (1,) * outs and (len(axes) == 1 or columns.size >= _LEAST_VECTORISED_ROW)
    if is_scatter:  # whose lanes must all move alike
        is_vectorised &= not any(columns.strides[outs + k] for k in step.formula.addressing if k < len(step.inputs))
    has_long_rows = is_vectorised and is_dense and width >= _LEAST_UNCACHED_ROW and bool(step.inputs)
    bypasses_cache = has_long_rows and not is_scatter and elements * dtypes[0].itemsize >= _LEAST_UNCACHED_BYTES
    adds = isinstance(step, Scatter) and step.adds
    lanes = 1 if not is_vectorised else _MOST_LANES if is_dense else _TRANSPOSED_TILE[0]
    walk = elementwise.Walk(known, lanes, bypasses_cache, adds)

    flag = len(arguments) + 3
    arguments += [width, height, depth, 1, step.status or 0, *_walk((columns, rows, layers), outer)]
    tiles = elements // (columns.size * rows.size * layers.size)
    tiles *= ceil_div(columns.size, width) * ceil_div(rows.size, height) * ceil_div(layers.size, depth)
    kernel = CpuKernel(elementwise.apply_formula, (step.formula, dtypes, scalar_dtypes, walk))
    is_ordered = adds or (isinstance(step, Scatter) and step.may_collide)
    launch = Launch(kernel, tiles, arguments, elements * (0.25 if is_dense and is_vectorised else 1), is_ordered)
    if tiles < _FEWEST_CHAINED_UNITS or outer or step.index_names:
        return launch
    return _with_ranges(launch, step, axes[-1], (width, height, depth)[len(axes) - 1], flag)


def _whole_rows(step: Map) -> int:
    """The elements in a tile of a dense step. It ends with a row, as do the tiles of steps that go by rows."""
    row = step.shape[-1] if step.shape else 1
    return _TILE_ELEMENTS // row * row if row <= _TILE_ELEMENTS and not row % _FEWEST_LANES else _TILE_ELEMENTS


def _with_ranges(launch: Launch, step: Step, outermost: Axis, per_unit: int, flag: int = 0) -> Launch:
    """Lets the launch join a chain, if its units are cut along its outermost axis alone. See kernels/cpu/chains.py."""
    if launch.size != ceil_div(outermost.size, per_unit):
        return launch
    ranges = [
        PartitionedRange.of(view.layout, 0, outermost.size, stride, per_unit, k < len(step.outs))
        for k, (view, stride) in enumerate(zip(step.outs + step.inputs, outermost.strides, strict=True))
    ]
    return launch._replace(arguments=[*launch.arguments, *itertools.chain(*ranges), flag], ranges=len(ranges))


def _reduce(step: Reduce) -> list[Launch]:
    (folded, *more), (kept, *outer) = step.axes()
    is_running, leader = isinstance(step, Scan), len(step.outs)
    lanes = _TOTALS_BYTES // max(len(fold.dtypes) * max(t.itemsize for t in fold.dtypes) for fold in step.stages.folds)
    lanes = min(1 << lanes.bit_length() - 1, 4 * _FEWEST_LANES)
    is_across = kept.size >= _LEAST_VECTORISED_ROW and (
        abs(kept.strides[leader]) == 1 != abs(folded.strides[leader]) or (folded.size < 8 and not is_running)
    )
    if is_across and not is_running and (pieces := _with_dense_slices(step, folded, kept)):
        return [launch for piece in pieces for launch in lower(piece)]
    span = _MOST_TERMS * (1 if is_across else lanes)
    if more or (folded.size > span and not is_running):
        return [launch for piece in cut(step, span) for launch in lower(piece)]

    arguments, dtypes, scalar_dtypes = operands_of(step)
    unknown = (None,) * len(dtypes)
    if is_across:
        block = reduction.BLOCK
        kernel = CpuKernel(
            reduction.across_slices, (is_running, step.stages, dtypes, scalar_dtypes, (unknown, known_strides(kept)))
        )
    else:
        block = max(_TILE_ELEMENTS // max(folded.size, 1), 1)
        description = (step.stages, dtypes, scalar_dtypes, (known := known_strides(folded), unknown))
        if is_running:  # sums of floats stay in order, so that they round as PyTorch's do
            is_vectorised = None not in known and folded.size >= _FEWEST_LANES and not step.stages.folds[0].rounds
            kernel = CpuKernel(reduction.scan_along_slices, (is_vectorised, *description))
        else:
            width = lanes if folded.size >= 2 * lanes else min(lanes, _FEWEST_LANES)
            streams = _STREAMS if width == lanes and _is_bound_by_memory(step) and kept.size > 1 else 1
            block *= streams
            kernel = CpuKernel(reduction.along_slices, (width, streams, *description))
    planes = math.prod(axis.size for axis in outer)
    cost = planes * kept.size * (5 + folded.size * (1 if is_running else 0.1 * len(step.stages.folds)))
    arguments += [block, *_walk((folded, kept), outer)]
    launch = Launch(kernel, planes * ceil_div(kept.size, block), arguments, cost)
    is_chained = launch.size >= _FEWEST_CHAINED_UNITS and folded.size and not outer
    return [_with_ranges(launch, step, kept, block) if is_chained else launch]


def _with_dense_slices(step: Reduce, folded: Axis, kept: Axis) -> list[Step]:
    """Steps that first transpose the input, if the output would otherwise be stored one element at a time."""
    x, *others = step.inputs
    if not step.stages.spread or folded.strides[0] != 1 or min(folded.size, kept.size) < transposing.LEAST_SIZE:
        return []
    if x.dtype not in _TRANSPOSED_DTYPES or not step.outs[0].layout.is_row_major:
        return []
    dense, copies = dense_input(x)
    return [*copies, replace(step, inputs=(dense, *others))] if copies else []


def _is_bound_by_memory(step: Reduce) -> bool:
    """Whether it is one pass of little arithmetic over much memory, as a matrix times a vector is."""
    (fold, *others), spread, _ = step.stages
    is_light = not others and not spread and len(fold.terms.instructions) <= _MOST_LIGHT_INSTRUCTIONS
    return is_light and math.prod(step.shape) * step.inputs[0].dtype.itemsize >= _LEAST_STREAMED_BYTES


def _loop(step: Loop) -> list[Launch]:
    """One launch, unless threads could share a launch of the body. Then its work outweighs the unrolling."""
    body = [launch for part in step.body for launch in lower(part)]
    if any(x.size > 1 and x.nanoseconds >= _LEAST_SHARED_NANOSECONDS and not x.is_ordered for x in body):
        return unrolled(body, step.count)
    kernels, arguments = [], list[Argument]()
    for kernel, size, own, *_ in body:
        assert isinstance(kernel, CpuKernel)
        kernels.append(loops.BodyKernel(*kernel, len(own)))
        arguments += [size, *(x.at(0) if isinstance(x, MovingBuffer) else x for x in own)]
        arguments += [x.advance_bytes if isinstance(x, MovingBuffer) else 0 for x in own]
    cost = step.count * sum(launch.nanoseconds for launch in body)
    return [Launch(CpuKernel(loops.repeat, (tuple(kernels),)), step.count, arguments, cost, is_ordered=True)]


def _softmax(step: Softmax) -> Launch:
    (out,), (x,) = step.outs, step.inputs
    outer, length, inner = x.shape
    function, units = (
        (softmax.along_rows, outer) if inner == 1 else (softmax.across_rows, outer * ceil_div(inner, softmax.BLOCK))
    )
    return Launch(
        CpuKernel(function, (x.dtype, out.dtype)), units, (out.buffer, x.buffer, length, inner), x.layout.size
    )
