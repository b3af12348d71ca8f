"""A step that repeats others, so that a plan does not grow with the length of a sequence."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from ..core.dtypes import BIT, INT4
from ..core.layout import Layout
from .kinds import Length, Map, Matmul, Reduce, Step
from .views import Buffer, View


class MovingBuffer(Buffer):
    """An address in a loop's body. It is that of the first iteration, and each later one adds `advance_bytes`."""

    __slots__ = ("advance_bytes",)

    def __init__(self, start: Buffer, advance_bytes: int) -> None:
        super().__init__(0, start.whole, start.offset_bytes)
        self.advance_bytes = advance_bytes

    def __add__(self, distance: int) -> "MovingBuffer":
        return MovingBuffer(super().__add__(distance), self.advance_bytes)

    def at(self, iteration: int) -> Buffer:
        return Buffer(0, self.whole, self.offset_bytes + iteration * self.advance_bytes)


@dataclass(eq=False)
class Loop(Step):
    """Runs `body` `count` times, in order. Its own views hold all that the body touches in any iteration."""

    count: int
    body: tuple[Step, ...]

    @property
    def is_empty(self) -> bool:
        return not (self.count and self.body)

    @property
    def moving_buffers(self) -> list[MovingBuffer]:
        buffers = (view.buffer for step in self.body for view in (*step.outs, *step.inputs))
        return [buffer for buffer in buffers if isinstance(buffer, MovingBuffer)]

    def with_inputs(self, stand_in: Callable[[View], View]) -> "Loop":
        """With each input of the body replaced. `stand_in` takes and gives a view with the iterations first."""
        body = [
            replace(step, inputs=tuple(per_iteration(stand_in(_swept(view, self.count))) for view in step.inputs))
            for step in self.body
        ]
        return loop(self.count, body)


def per_iteration(view: View) -> View:
    """For a loop's body: in iteration k it is `view.selected(0, k)`."""
    buffer, (dtype, shape, strides) = view
    advance_bytes = strides[0] * dtype.itemsize
    return View(MovingBuffer(buffer, advance_bytes) if advance_bytes else buffer, Layout(dtype, shape[1:], strides[1:]))


def loop(count: int, body: Sequence[Step]) -> Loop:
    """`body` holds Maps, Scatters, Reduces, Scans and Matmuls, of elements that fill whole bytes."""
    assert all(isinstance(step, Map | Reduce | Matmul) and not isinstance(step, Length) for step in body)
    steps = tuple(step for step in body if not step.is_empty)
    outs = tuple(_swept(view, count) for step in steps for view in step.outs)
    return Loop(outs, tuple(_swept(view, count) for step in steps for view in step.inputs), count, steps)


def swept_steps(steps: Sequence[Step]) -> Iterator[Step]:
    """The steps with each loop opened, to be analysed and never run: a body's views cover all the iterations.

    A body comes often enough for a value to pass through all its steps, even if each reads what a later one wrote.
    """
    for step in steps:
        if not isinstance(step, Loop):
            yield step
            continue
        outs, inputs = iter(step.outs), iter(step.inputs)
        body = [
            replace(part, outs=tuple(next(outs) for _ in part.outs), inputs=tuple(next(inputs) for _ in part.inputs))
            for part in step.body
        ]
        yield from body * min(step.count, len(body) + 1)


def _swept(view: View, count: int) -> View:
    """The reverse of `per_iteration`."""
    buffer, (dtype, shape, strides) = view
    assert dtype not in (BIT, INT4)
    start, advance_bytes = (buffer.at(0), buffer.advance_bytes) if isinstance(buffer, MovingBuffer) else (buffer, 0)
    return View(start, Layout(dtype, (count, *shape), (advance_bytes // dtype.itemsize, *strides)))
