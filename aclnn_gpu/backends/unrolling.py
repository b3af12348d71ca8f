"""Turns the launches of a loop's body into those of all its iterations."""

from collections.abc import Sequence

from ..steps.loops import MovingBuffer
from .interface import Launch


def unrolled(body: Sequence[Launch], count: int) -> list[Launch]:
    """Each copy has its own addresses, and shares the rest."""
    moving = [[(k, x) for k, x in enumerate(launch.arguments) if isinstance(x, MovingBuffer)] for launch in body]
    launches = []
    for iteration in range(count):
        for launch, buffers in zip(body, moving, strict=True):
            arguments = list(launch.arguments)
            for position, buffer in buffers:
                arguments[position] = buffer.at(iteration)
            launches.append(launch._replace(arguments=arguments, steps=()))
    return launches
