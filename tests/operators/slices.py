"""Seeded shares of the examples, for the CUDA back end, which takes far longer to compile."""

import zlib

from harness import SOAK

from aclnn_gpu.runtime.device import system


def is_sliced():
    return system().backend.name == "cuda" and not SOAK


def is_in_slice(example, one_in):
    return not is_sliced() or zlib.crc32(example.id.encode()) // 7 % one_in == 0


def chosen(example, choices):
    """All of them in a soak, and else one, by the example's name."""
    return choices if SOAK else [choices[zlib.crc32(example.id.encode()) % len(choices)]]
