"""Times the tiles of large products on the card, and keeps each class's fastest in the kernel cache.

All give the same bits, so a choice changes only speed. A trial has its own memory and stream, and the device makes
its calls in the mode that no capture minds.
"""

import array
import contextlib
import functools
import time
from collections.abc import Callable, Sequence

from ...core.status import AclError
from ...steps import Buffer
from .. import kernel_cache
from ..interface import Launch, NativeDevice, Queue
from .compiler import GpuTarget
from .compiler_process import cache_key
from .product_tiles import DEPTH_BYTES, ProductTile
from .products import TileChoice, launch_in_tiles
from .size_classes import SizeClass

_SHARE_OF_FREE_MEMORY = 4  # a trial takes at most one part in so many
_FILLING = 0x3C  # makes ordinary numbers in every dtype of a factor
_SLOWEST_PROBE_MILLISECONDS = 1  # one tile takes microseconds, unless the card is busy with other work
_ROUNDS, _RUNS = 3, 4  # a round times each tile over so many runs, as one is hardly longer than its launch
_BUDGET_MILLISECONDS = 100  # after which no round starts
_LEAST_GAIN = 1.02  # over the likeliest tile; less is noise
_POLL_SECONDS = 1e-4


class Tuner:
    def __init__(self, device: NativeDevice, target: GpuTarget) -> None:
        self._device, self._target = device, target
        self._chosen: dict[SizeClass, ProductTile] = {}

    def tuned(self, launch: Launch) -> Launch:
        """The launch with the tile that suits this card. Its arguments stay as they are."""
        if not isinstance(launch.choice, TileChoice):
            return launch
        size_class, with_tile = launch.choice
        if size_class not in self._chosen:
            self._chosen[size_class] = self._choose(size_class)
        return with_tile(self._chosen[size_class])

    def _choose(self, size_class: SizeClass) -> ProductTile:
        """The likeliest tile, if no timing is to be had now. That is not stored, so the next process tries again."""
        tiles, product = size_class.tiles(self._target), size_class.product()
        if len(tiles) == 1:
            return tiles[0]
        launches = [launch_in_tiles(product, frozenset(), tile) for tile in tiles]
        kernels = [cache_key(launch.kernel, self._target) for launch in launches]  # type: ignore[arg-type]
        key = repr((self._device.name, [view.layout for view in (*product.outs, *product.inputs)], kernels))
        if stored := {b"%d" % k: tile for k, tile in enumerate(tiles)}.get(kernel_cache.load(key) or b""):
            return stored
        one_tile = size_class._replace(rows=tiles[0].rows, columns=tiles[0].columns, depth=DEPTH_BYTES).product()
        times = []
        with contextlib.suppress(MemoryError, AclError):  # the call itself will meet any fault that matters to it
            if _bytes_of(launches[0]) * _SHARE_OF_FREE_MEMORY <= self._device.free_memory():
                (probe,) = self._time([launch_in_tiles(one_tile, frozenset(), tiles[0])], runs=1)
                times = self._time(launches, _RUNS) if probe <= _SLOWEST_PROBE_MILLISECONDS else []
        if not times:
            return tiles[0]
        best = times.index(min(times)) if min(times) * _LEAST_GAIN < times[0] else 0
        kernel_cache.store(key, b"%d" % best)
        return tiles[best]

    def _time(self, launches: Sequence[Launch], runs: int) -> list[float]:
        """The least milliseconds of each launch. All have the same arguments, whose buffers are scratch."""
        device, headers = self._device, self._device.prepare(launches)
        queue, size = device.create_queue(), _bytes_of(launches[0])
        address = device.allocate(size)
        try:
            queue.fill(address, _FILLING, size)
            words = _placed(launches[0], address)
            rounds: list[list[float]] = []
            while len(rounds) < _ROUNDS and sum(map(sum, rounds)) < _BUDGET_MILLISECONDS:
                rounds.append([])
                for launch, header in zip(launches, headers, strict=True):
                    start = device.starter([launch] * runs, [header] * runs)
                    records = array.array("Q", [*header, *words] * runs)
                    rounds[-1].append(milliseconds_of(functools.partial(start, records, queue), queue))
            return [min(times) for times in zip(*rounds, strict=True)]
        finally:
            device.release(address)  # which waits for the card


def _placed(launch: Launch, address: int) -> list[int]:
    """A launch's arguments, with its buffers one after another from `address` on."""
    words = []
    for argument in launch.arguments:
        if isinstance(argument, Buffer):
            words.append(address)
            address += argument.scratch_bytes
        else:
            assert isinstance(argument, int)
            words.append(argument)
    return words


def _bytes_of(launch: Launch) -> int:
    return sum(argument.scratch_bytes for argument in launch.arguments if isinstance(argument, Buffer))


def milliseconds_of(enqueue: Callable[[], object], queue: Queue) -> float:
    """The card's time for what `enqueue` adds to the queue."""
    start = queue.record(is_timed=True)
    enqueue()
    end = queue.record(is_timed=True)
    while not end.is_reached():
        time.sleep(_POLL_SECONDS)
    return end.milliseconds_since(start)
