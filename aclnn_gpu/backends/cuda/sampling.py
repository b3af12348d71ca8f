"""Chooses the launches for the random steps. No choice here can change a result."""

from collections.abc import Hashable, Set

from ...core.division import ceil_div
from ...core.dtypes import I64, U8, U32, U64
from ...core.sampling import KEY_BITS, TILE
from ...core.scalars import Scalar
from ...steps import Buffer, Random, RandomBits, Sample, View
from ..interface import VECTOR_BYTES, Launch
from .arguments import SEARCHES, KernelArgument, divisor, integer, is_aligned, launch, pointer, scalar, smallest_of
from .sorting import least_keys

_BLOCK = 1024  # weights or keys per program
_ALWAYS_FEW_SAMPLES = 8
_TILE_WIDTHS = (8, 32, TILE)
_CHUNKS = (16, 512)  # of a row's tile masses

_GROUP = 32
_RACE_WIDTHS = (8, 32, 256, 2048)
_MOST_PICKS = _RACE_WIDTHS[-1] // _GROUP  # each is a pass over the keys; more are better sorted


def lower_random_bits(step: RandomBits, misaligned: Set[Buffer]) -> Launch:
    lanes = step.outs[0].layout.size // 4
    out = pointer(step.outs[0].buffer, U32 if is_aligned(step.outs[0], misaligned) else U8)
    test = (scalar(Scalar(U32, step.word_mask)), scalar(step.threshold))
    return launch("philox.random_bits", ceil_div(lanes, 128), out, _source(step), *test, integer(lanes), 128)


def lower_sample(step: Sample, misaligned: Set[Buffer]) -> list[Launch]:
    problem = _SampleLaunches(step, misaligned)
    return _inverse_cdf(problem) if step.replacement else _race(problem)


def _source(step: Random) -> tuple[Hashable, ...]:
    return (*(pointer(address, I64) for address in step.state), scalar(step.seed), scalar(step.offset))


class _SampleLaunches:
    """The sizes of a Sample step, and the arguments that its kernels share."""

    def __init__(self, step: Sample, misaligned: Set[Buffer]) -> None:
        buffer, (dtype, (self.rows, self.categories), (pitch, stride)) = step.inputs[0]
        self.samples = step.outs[0].layout.shape[1]
        self.draws = self.rows * self.samples
        vector = VECTOR_BYTES // dtype.itemsize
        self.peeled: tuple[Hashable, int] | None = None  # the weights, and the vector that their rows straddle
        if stride != 1 or not is_aligned(step.inputs[0], misaligned):
            vector = 1
        elif pitch % vector or self.categories % vector:
            self.peeled, vector = ((pointer(buffer, dtype, True), integer(pitch)), vector), 1
        self.weights: Hashable = (
            pointer(buffer, dtype, vector > 1),
            integer(pitch, divisor=vector),
            1 if stride == 1 else integer(stride),
        )
        self.row_length = integer(self.categories, 32, vector)
        self.out = (pointer(step.outs[0].buffer, I64), *map(integer, step.outs[0].layout.strides))
        self.source, self.status = _source(step), pointer(step.status, I64)


def _scratch(words: int) -> KernelArgument:
    return pointer(Buffer(8 * words), I64)


def _inverse_cdf(p: _SampleLaunches) -> list[Launch]:
    tiles = ceil_div(p.categories, TILE)
    width, chunk = smallest_of(_TILE_WIDTHS, p.categories), smallest_of(_CHUNKS, tiles)
    items = _BLOCK // width
    is_few = p.samples <= _ALWAYS_FEW_SAMPLES or p.samples * (width + tiles) <= 2 * p.categories
    masses = None if is_few and tiles == 1 else _scratch(p.rows * tiles)
    sums = None if is_few else _scratch(p.rows * p.categories)
    draws = (p.source, p.row_length, integer(tiles, 32), divisor(p.samples), integer(p.draws))

    launches = []
    if masses:
        walk = (p.row_length, divisor(tiles), integer(p.rows * tiles), items)
        function, arguments = "weigh_tiles", (masses, sums, p.weights, *walk, width)
        if is_few and p.peeled:
            function, arguments = "weigh_peeled_tiles", (masses, p.peeled[0], *walk, p.peeled[1])  # type: ignore[assignment]
        # One warp, so that a tile's maximum and sum need no shared memory.
        launches.append(launch(f"inverse_cdf.{function}", ceil_div(p.rows * tiles, items), *arguments, warps=1))
    if is_few:
        items = min(items, max(_BLOCK // 2 // chunk, 1)) if masses else items
        few = (p.out, p.status, masses, p.weights, *draws, items, width, chunk)
        return [*launches, launch("inverse_cdf.draw_few", ceil_div(p.draws, items), *few)]
    bounds, rows = _scratch(p.rows * tiles), _BLOCK // chunk
    accumulation = (bounds, p.status, masses, integer(tiles, 32), integer(p.rows), rows, chunk)
    return [
        *launches,
        launch("inverse_cdf.accumulate_rows", ceil_div(p.rows, rows), *accumulation),
        launch("inverse_cdf.draw_many", ceil_div(p.draws, SEARCHES), p.out, bounds, sums, *draws, SEARCHES),
    ]


def _race(p: _SampleLaunches) -> list[Launch]:
    is_few = p.samples <= _MOST_PICKS
    if p.categories <= _RACE_WIDTHS[-1 if is_few else -2]:
        return [_pick_first(p, None, p.categories)]
    group = _GROUP if is_few else 1
    length, parts = ceil_div(p.categories, group), ceil_div(p.categories, _BLOCK)
    keys, first_keys = (View.scratch(U64, (p.rows, count)) for count in (length, p.samples))
    arguments = (pointer(keys.buffer, I64), p.weights, p.source, p.row_length, divisor(parts), _BLOCK, group)
    sorting, least = least_keys(first_keys, keys, KEY_BITS), pointer(first_keys.buffer, I64)
    if is_few:
        last = _pick_first(p, least, p.samples * _GROUP)
    else:
        emission = (p.out, p.status, least, p.source, integer(length, 32), divisor(p.samples), integer(p.draws))
        last = launch("race.emit", ceil_div(p.draws, SEARCHES), *emission, SEARCHES)
    return [launch("race.store_keys", p.rows * parts, *arguments), *sorting, last]


def _pick_first(p: _SampleLaunches, leaders: KernelArgument | None, runners: int) -> Launch:
    width = smallest_of(_RACE_WIDTHS, runners)
    items = max(_BLOCK // width, 1)
    sizes = (p.row_length, integer(p.samples, 32), integer(p.rows), items, width, _GROUP)
    arguments = (p.out, p.status, leaders, p.weights, p.source, *sizes)
    return launch("race.pick_first", ceil_div(p.rows, items), *arguments, warps=4 * items * width // _BLOCK)
