"""Chooses the launches for the random steps. No choice here can change a result."""

from ...core.division import ceil_div
from ...core.sampling import TILE
from ...kernels.cpu import inverse_cdf, philox, race
from ...kernels.cpu.key_order import PADDING
from ...steps import Buffer, Random, RandomBits, Sample, View
from ...steps.late_scalars import bits_of
from ..interface import Argument, Launch
from .compiler import CpuKernel
from .sorting import is_worth_selecting

_ALWAYS_FEW_SAMPLES = 8
_TABLE_COST = 2  # per weight, in weights read again
_LEAST_SORTED = 1024
_HEAP_COST = 64  # of a sample taken through the heap, in keys made and selected from


def lower_random_bits(step: RandomBits) -> Launch:
    buffer, layout = step.outs[0]
    arguments = (buffer, step.word_mask, step.threshold, *_stream(step))
    return Launch(CpuKernel(philox.random_bits), layout.size // 16, arguments, 3 * layout.size)


def lower_sample(step: Sample) -> list[Launch]:
    return _inverse_cdf(step) if step.replacement else [_race(step)]


def _stream(step: Random) -> tuple[Argument, ...]:
    return (*step.state, bits_of(step.seed), step.offset)


def _matrix(view: View) -> tuple[Argument, ...]:
    return (view.buffer, *view.layout.strides, view.shape[1])


def _inverse_cdf(step: Sample) -> list[Launch]:
    dtype, (rows, categories), (_, stride) = step.inputs[0].layout
    samples, weights, kind = step.outs[0].shape[1], _matrix(step.inputs[0]), (dtype, stride == 1)
    tiles = ceil_div(categories, TILE)
    masses = Buffer(8 * rows * tiles)
    reread = samples * min(categories, TILE)
    is_few = samples <= _ALWAYS_FEW_SAMPLES or reread <= _TABLE_COST * categories
    sums, size, draws = 0 if is_few else Buffer(8 * rows * categories), rows * categories, rows * samples
    drawing = (*_matrix(step.outs[0]), masses, *_stream(step))
    launches = [
        Launch(
            CpuKernel(inverse_cdf.weigh_tiles, (*kind, not is_few)), rows * tiles, (masses, sums, *weights), size / 2
        ),
        Launch(CpuKernel(inverse_cdf.accumulate_rows), rows, (masses, step.status, tiles), 2 * rows * tiles),
    ]
    if is_few:
        cost = 20 * draws + rows * reread
        return [*launches, Launch(CpuKernel(inverse_cdf.draw_few, kind), draws, (*drawing, *weights), cost)]
    tile_guides, guides, guiding = Buffer(4 * rows * tiles), Buffer(4 * size), CpuKernel(inverse_cdf.build_guides)
    return [
        *launches,
        Launch(guiding, rows, (tile_guides, masses, tiles, tiles), 2 * rows * tiles),
        Launch(guiding, rows * tiles, (guides, sums, categories, TILE), 2 * size),
        Launch(CpuKernel(inverse_cdf.draw_many), draws, (*drawing, tile_guides, sums, guides, categories), 10 * draws),
    ]


def _race(step: Sample) -> Launch:
    dtype, (rows, categories), (_, stride) = step.inputs[0].layout
    samples = step.outs[0].shape[1]
    arguments = (*_matrix(step.outs[0]), step.status, *_matrix(step.inputs[0]), *_stream(step))
    kind, cost = (dtype, stride == 1), rows * (2 * categories + 50 * samples)
    if categories < _LEAST_SORTED or samples * _HEAP_COST < categories:
        return Launch(CpuKernel(race.race_few, kind), rows, arguments, cost)
    kernel = CpuKernel(race.race_many, (*kind, is_worth_selecting(categories, samples)))
    return Launch(kernel, rows, (*arguments, Buffer(16 * rows * (categories + PADDING))), cost)
