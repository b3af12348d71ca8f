"""Turns steps into launches of the kernels in kernels/cpu."""

from ...core.division import ceil_div
from ...core.layout import Axis, loop_axes, transposed_first
from ...core.sampling import TILE
from ...core.steps import STATUS, Buffer, Compact, Fold, Map, RandomBits, Sample, Softmax, Step
from ..interface import Launch

_TILE_ELEMENTS = 16384
# Few enough rows of a transposed operand to stay in cache even when a power-of-two pitch maps them to one set.
_TRANSPOSED_TILE = (8, 512)
_LEAST_UNCACHED_BYTES = 16 << 20  # with its input, too much for a cache to keep anyway
_LEAST_UNCACHED_ROW = 512
_ALWAYS_FEW_SAMPLES = 8
_TABLE_COST = 2  # per weight, in weights read again
_SOFTMAX_BLOCK = 1024
_FOLD_BLOCK = 1024
_LEAST_SORTED = 1024
_HEAP_COST = 16  # of a sample taken through the heap, in keys sorted


def lower(step: Step) -> list[Launch]:
    if isinstance(step, Map):
        return [_map(step)]
    if isinstance(step, RandomBits):
        size = step.out.layout.size
        arguments = (step.out.buffer, step.word_mask, step.threshold, *step.source)
        return [Launch(("philox.random_bits", ()), size, arguments, 3 * size)]
    if isinstance(step, Softmax):
        return [_softmax(step)]
    if isinstance(step, Fold):
        return [_fold(step)]
    if isinstance(step, Compact):
        return _compact(step)
    assert isinstance(step, Sample)
    return _inverse_cdf(step) if step.replacement else [_race(step)]


def _map(step: Map) -> Launch:
    layouts = [view.layout for view in step.views]
    axes = loop_axes(layouts)
    if transposed := transposed_first(axes):
        axes, (width, height) = transposed, _TRANSPOSED_TILE
    else:
        width = min(axes[0].size, _TILE_ELEMENTS)
        height = _TILE_ELEMENTS // width
    if len(axes) == 1:
        axes.append(Axis(1, (0,) * len(layouts)))

    inner = axes[0].strides
    is_dense = inner[0] == 1 and set(inner) <= {0, 1}
    dtypes = tuple(layout.dtype for layout in layouts)
    scalar_dtypes = tuple(scalar.dtype for scalar in step.scalars)
    has_long_rows = is_dense and width >= _LEAST_UNCACHED_ROW and bool(step.compute) and not step.is_masked
    bypasses_cache = has_long_rows and layouts[0].size * dtypes[0].itemsize >= _LEAST_UNCACHED_BYTES
    known_strides = inner if is_dense else (None,) * len(inner)
    parameters = (step.formula, dtypes, step.compute, scalar_dtypes, known_strides, bypasses_cache)

    arguments: list[int | Buffer] = [
        word for scalar in step.scalars for word in (scalar.bits % 2**64, scalar.bits >> 64)
    ]
    arguments += [*(view.buffer for view in step.views), width, height, len(axes) - 2]
    for size, strides in axes:
        arguments += [size, *(stride * dtype.itemsize for stride, dtype in zip(strides, dtypes, strict=True))]
    elements = layouts[0].size
    planes = elements // (axes[0].size * axes[1].size)
    tiles = planes * ceil_div(axes[0].size, width) * ceil_div(axes[1].size, height)
    nanoseconds = elements * (0.25 if is_dense else 1)
    return Launch(("elementwise.apply_formula", parameters), tiles, tuple(arguments), nanoseconds)


def _softmax(step: Softmax) -> Launch:
    (source, (dtype, (outer, length, inner), _)), out = step.inputs[0], step.out
    kernel, units = ("along_rows", outer) if inner == 1 else ("across_rows", outer * ceil_div(inner, _SOFTMAX_BLOCK))
    arguments = (out.buffer, source, length, inner)
    return Launch((f"softmax.{kernel}", (dtype, out.layout.dtype, _SOFTMAX_BLOCK)), units, arguments, out.layout.size)


def _fold(step: Fold) -> Launch:
    (target, out), (source, x) = step.out, step.inputs[0]
    kernel = ("reduction.fold", (step.formula, x.dtype, step.compute, out.dtype, _FOLD_BLOCK))
    rows, width = out.shape
    return Launch(
        kernel, rows * ceil_div(width, _FOLD_BLOCK), (target, source, width, x.shape[1]), x.size / 4 + 10 * rows
    )


def _compact(step: Compact) -> list[Launch]:
    (out, (dtype, (size,), (stride,))), (x, mask) = step.out, (view.buffer for view in step.inputs)
    tiles = ceil_div(size, _TILE_ELEMENTS)
    counts = Buffer(8 * tiles)
    return [
        Launch(("compaction.count_tiles", (_TILE_ELEMENTS,)), tiles, (counts, mask, size), size / 8),
        Launch(("compaction.find_starts", ()), 1, (counts, STATUS, tiles), tiles),
        Launch(("compaction.move_tiles", (dtype, _TILE_ELEMENTS)), tiles, (out, stride, x, counts, mask, size), size),
    ]


def _operands(step: Sample) -> tuple[tuple[int | Buffer, ...], ...]:
    """The output and the weights, each as address, row stride, column stride and row length."""
    return tuple((view.buffer, *view.layout.strides, view.layout.shape[1]) for view in (step.out, step.inputs[0]))


def _inverse_cdf(step: Sample) -> list[Launch]:
    dtype, (rows, categories), _ = step.inputs[0].layout
    samples = step.out.layout.shape[1]
    out, weights = _operands(step)
    tiles = ceil_div(categories, TILE)
    masses = Buffer(8 * rows * tiles)
    reread = samples * min(categories, TILE)
    is_few = samples <= _ALWAYS_FEW_SAMPLES or reread <= _TABLE_COST * categories
    sums, size, draws = 0 if is_few else Buffer(8 * rows * categories), rows * categories, rows * samples
    drawing = (*out, masses, *step.source)
    launches = [
        Launch(("inverse_cdf.weigh_tiles", (dtype,)), rows * tiles, (masses, sums, *weights), size / 2),
        Launch(("inverse_cdf.accumulate_rows", ()), rows, (masses, STATUS, tiles), 2 * rows * tiles),
    ]
    if is_few:
        cost = 20 * draws + rows * reread
        return [*launches, Launch(("inverse_cdf.draw_few", (dtype,)), draws, (*drawing, *weights), cost)]
    tile_guides, guides = Buffer(4 * rows * tiles), Buffer(4 * size)
    return [
        *launches,
        Launch(("inverse_cdf.build_guides", ()), rows, (tile_guides, masses, tiles, tiles), 2 * rows * tiles),
        Launch(("inverse_cdf.build_guides", ()), rows * tiles, (guides, sums, categories, TILE), 2 * size),
        Launch(("inverse_cdf.draw_many", ()), draws, (*drawing, tile_guides, sums, guides, categories), 10 * draws),
    ]


def _race(step: Sample) -> Launch:
    dtype, (rows, categories), _ = step.inputs[0].layout
    samples = step.out.layout.shape[1]
    out, weights = _operands(step)
    sorts_all = categories >= _LEAST_SORTED and samples * _HEAP_COST >= categories
    arguments = (*out, STATUS, Buffer(16 * rows * categories) if sorts_all else 0, *weights, *step.source)
    return Launch(("race.race", (dtype,)), rows, arguments, rows * (3 * categories + 50 * samples))
