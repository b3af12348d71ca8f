"""Launches that call NumPy, for its LAPACK and its FFT."""

import array
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...core import threads
from ...core.dtypes import Category
from ...core.launch_header import HEADER_WORDS
from ...core.layout import Layout, array_at
from ...steps import Routine
from ..interface import Launch
from .numpy_routines import FUNCTIONS
from .queues import DEVICE_TAG, CpuQueue

_NANOSECONDS_PER_CALL = 20_000
_NANOSECONDS_PER_ELEMENT = 20

# OpenBLAS stops its threads for a fork, and may hang if they are at work.
_running = threads.new_lock_against_forks()


class NumpyCall(NamedTuple):
    """A NumPy function that takes the place of a kernel. Its arguments are the arrays' addresses."""

    function: Callable[..., None]
    layouts: tuple[Layout, ...]

    def start(self, record: "array.array[int]", queue: CpuQueue) -> None:
        queue.flush()
        with _running, np.errstate(all="ignore"):
            self.function(*map(_array, record[HEADER_WORDS:], self.layouts))


def _array(address: int, layout: Layout) -> np.ndarray:
    dtype, shape, strides = layout
    typestr = f"{'c' if dtype.category is Category.COMPLEX else dtype.short[0]}{dtype.itemsize}"
    return array_at(address & ~DEVICE_TAG, typestr, shape, [stride * dtype.itemsize for stride in strides])


def lower_routine(step: Routine) -> Launch:
    buffers, layouts = zip(*step.inputs, *step.outs, strict=True)
    nanoseconds = _NANOSECONDS_PER_CALL + _NANOSECONDS_PER_ELEMENT * sum(layout.size for layout in layouts)
    return Launch(NumpyCall(FUNCTIONS[type(step)], layouts), 1, buffers, nanoseconds)
