"""A launch in memory is a record of 64-bit words: this header, and then its kernel's arguments."""

from typing import NamedTuple


class LaunchHeader(NamedTuple):
    function: int  # the address of a CPU's kernel, or CUDA's handle; 0 if only Python can make the launch
    size: int  # units of work on a CPU, blocks on a GPU
    length: int  # of the record, in words
    pieces: int = 1  # into which a CPU's threads may share out the units
    threads: int = 0  # in a GPU's block
    shared_bytes: int = 0  # of a GPU's block
    ranges: int = 0  # of a CPU's operands, at the end of the record: see kernels/cpu/chains.py


HEADER_WORDS = len(LaunchHeader._fields)
