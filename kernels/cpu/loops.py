"""Runs a few small launches many times, in one call."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from aclnn_gpu.core.dtypes import I64

from .code import Code


class BodyKernel(NamedTuple):
    function: Callable[..., None]
    parameters: tuple[Hashable, ...]
    argument_count: int


def repeat(code: Code, body: tuple[BodyKernel, ...]) -> None:
    """A unit of work is an iteration, so units must run in order. The body's kernels are printed inline.

    For each of those, the arguments are its units, its own first arguments, and what an iteration adds to each.
    """
    given = code.unread
    for iteration in code.units():
        for function, parameters, count in body:
            current = code.array(I64, count)
            for k in code.range(0, count):
                current[k] = given[1 + k] + iteration * given[1 + count + k]
            code.begin, code.end, code.unread = iteration.like(0), given[0], current
            function(code, *parameters)
            given += 1 + 2 * count
