"""Turns steps into launches of the kernels in kernels/cpu."""

import math
from collections.abc import Sequence

from ...core.division import ceil_div
from ...core.layout import Axis, transposed_first
from ...kernels.cpu import elementwise, loops, reduction, softmax, sorting
from ...kernels.cpu.memory import SHUFFLED_STRIDES
from ...steps import (
    Attention,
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
)
from ...steps.cutting import cut
from ...steps.loops import MovingBuffer
from ..interface import Argument, Launch
from ..unrolling import unrolled
from .arguments import flat, known_strides, operands_of
from .attention import lower_attention
from .compiler import CpuKernel
from .products import lower_matmul, with_readable_left
from .routines import lower_routine
from .sampling import lower_random_bits, lower_sample

_TILE_ELEMENTS = 16384
# Few enough rows of a transposed operand to stay in cache even when a power-of-two pitch maps them to one set.
_TRANSPOSED_TILE = (16, 512)
_MOST_LANES = 32
_LEAST_VECTORISED_ROW = 4
_LEAST_UNCACHED_BYTES = 4 << 20  # from here on, even an operator that reads the result next is better off, on a Zen 4
_LEAST_UNCACHED_ROW = 512
_MOST_TERMS = 256  # that one total takes in a row, which bounds a sum's rounding error
_TOTALS_BYTES = 256  # of a long slice; not the processor's to choose, so that all add in one order
_FEWEST_LANES = 16
_LEAST_KEYS_PER_WANTED = 32  # for a heap to beat a whole sort
_LEAST_SHARED_NANOSECONDS = 10_000  # a shorter launch is never cut into pieces for several threads


def lower(step: Step) -> list[Launch]:
    match step:
        case Map():
            return [_map(step)]
        case Reduce():
            return _reduce(step)
        case Matmul() if pieces := with_readable_left(step):
            return [launch for piece in pieces for launch in lower(piece)]
        case Matmul():
            return [lower_matmul(step)]
        case Attention():
            parts = lower_attention(step)
            return [launch for part in parts for launch in (lower(part) if isinstance(part, Step) else [part])]
        case Sort():
            return [_sort(step)]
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
        width = min(axes[0].size, _TILE_ELEMENTS)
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

    arguments += [width, height, depth, step.status or 0, *_walk((columns, rows, layers), outer)]
    tiles = elements // (columns.size * rows.size * layers.size)
    tiles *= ceil_div(columns.size, width) * ceil_div(rows.size, height) * ceil_div(layers.size, depth)
    kernel = CpuKernel(elementwise.apply_formula, (step.formula, dtypes, scalar_dtypes, walk))
    is_ordered = adds or (isinstance(step, Scatter) and step.may_collide)
    return Launch(kernel, tiles, arguments, elements * (0.25 if is_dense and is_vectorised else 1), is_ordered)


def _reduce(step: Reduce) -> list[Launch]:
    (folded, *more), (kept, *outer) = step.axes()
    is_running, leader = isinstance(step, Scan), len(step.outs)
    lanes = _TOTALS_BYTES // max(len(fold.dtypes) * max(t.itemsize for t in fold.dtypes) for fold in step.stages.folds)
    lanes = min(1 << lanes.bit_length() - 1, 4 * _FEWEST_LANES)
    is_across = kept.size >= _LEAST_VECTORISED_ROW and (
        abs(kept.strides[leader]) == 1 != abs(folded.strides[leader]) or (folded.size < 8 and not is_running)
    )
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
        block = ceil_div(_TILE_ELEMENTS, max(folded.size, 1))
        description = (step.stages, dtypes, scalar_dtypes, (known := known_strides(folded), unknown))
        if is_running:  # sums of floats stay in order, so that they round as PyTorch's do
            is_vectorised = None not in known and folded.size >= _FEWEST_LANES and not step.stages.folds[0].rounds
            kernel = CpuKernel(reduction.scan_along_slices, (is_vectorised, *description))
        else:
            width = lanes if folded.size >= 2 * lanes else min(lanes, _FEWEST_LANES)
            kernel = CpuKernel(reduction.along_slices, (width, *description))
    planes = math.prod(axis.size for axis in outer)
    cost = planes * kept.size * (5 + folded.size * (1 if is_running else 0.1 * len(step.stages.folds)))
    return [
        Launch(kernel, planes * ceil_div(kept.size, block), [*arguments, block, *_walk((folded, kept), outer)], cost)
    ]


def _loop(step: Loop) -> list[Launch]:
    """One launch, unless threads could share a launch of the body. Then its work outweighs the unrolling."""
    body = [launch for part in step.body for launch in lower(part)]
    if any(x.size > 1 and x.nanoseconds >= _LEAST_SHARED_NANOSECONDS and not x.is_ordered for x in body):
        return unrolled(body, step.count)
    kernels, arguments = [], list[Argument]()
    for kernel, size, own, _, _ in body:
        assert isinstance(kernel, CpuKernel)
        kernels.append(loops.BodyKernel(*kernel, len(own)))
        arguments += [size, *(x.at(0) if isinstance(x, MovingBuffer) else x for x in own)]
        arguments += [x.advance_bytes if isinstance(x, MovingBuffer) else 0 for x in own]
    cost = step.count * sum(launch.nanoseconds for launch in body)
    return [Launch(CpuKernel(loops.repeat, (tuple(kernels),)), step.count, arguments, cost, is_ordered=True)]


def _sort(step: Sort) -> Launch:
    (out,), (keys,) = step.outs, step.inputs
    size, length = out.layout.size, out.shape[-1]
    if length > sorting.LONGEST_RANKED and step.wanted * _LEAST_KEYS_PER_WANTED <= length:
        return Launch(
            CpuKernel(sorting.least_of_rows, ()), size // length, (out.buffer, keys.buffer, length, step.wanted), size
        )
    kernel = CpuKernel(sorting.sort_rows, (step.position_bits, step.key_bits))
    return Launch(kernel, size // length, (out.buffer, keys.buffer, length), 10 * size)


def _softmax(step: Softmax) -> Launch:
    (out,), (x,) = step.outs, step.inputs
    outer, length, inner = x.shape
    function, units = (
        (softmax.along_rows, outer) if inner == 1 else (softmax.across_rows, outer * ceil_div(inner, softmax.BLOCK))
    )
    return Launch(
        CpuKernel(function, (x.dtype, out.dtype)), units, (out.buffer, x.buffer, length, inner), x.layout.size
    )
