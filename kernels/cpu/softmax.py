"""Softmax. Arguments: the output, the input, the length of a slice, and the distance between its elements."""

import math
from typing import Any

import numpy as np

from aclnn_gpu.core.dtypes import DType, widened

from .elements import float_type, loader, storer
from .primitives import (
    LINE_BYTES,
    Kernel,
    add_in_any_order,
    address_of,
    bits_of,
    float_of,
    inlined,
    like,
    multiply_add,
    on_stack,
    prefetch,
    select,
    words,
)

PIECE = 256

f32 = np.float32
LN2_HIGH, LN2_LOW = f32(0.693359375), f32(math.log(2) - 0.693359375)  # the first has few bits, so multiples are exact
ROUNDER = f32(1.5 * 2**23)


def along_rows(dtype: DType, out_dtype: DType, block: int) -> Kernel:
    """A unit of work is a row. Sums are kept in f64 between pieces, so that long rows lose nothing."""
    load, store, real = loader(dtype), storer(out_dtype), float_type(dtype)
    recall, remember = loader(widened(dtype)), storer(widened(dtype))
    in_bytes, out_bytes, power_bytes = dtype.itemsize, out_dtype.itemsize, widened(dtype).itemsize
    out_holds_powers, room = out_dtype is widened(dtype), 8 * block

    def kernel(begin: int, end: int, arguments: int) -> None:
        out, x, length = words(arguments, 3)
        stack, spare = address_of(on_stack(room, real)), address_of(on_stack(PIECE, real))
        for row in range(begin, end):
            source, target, total = x + row * length * in_bytes, out + row * length * out_bytes, 0.0
            # The powers of the first `kept` elements are saved. Any others are computed again.
            powers, kept = (target, length) if out_holds_powers and length > room else (stack, min(length, room))
            rank = _rank(load(source, 0))
            for k in range(length):
                rank = max(rank, _rank(load(source, k)))
            top = float_of(_flip_negative(rank))
            for first in range(0, length, PIECE):
                count, subtotal = min(PIECE, length - first), real(0)
                # Memory would otherwise idle through this pass, and the next two would wait for it.
                for k in range(0, count * in_bytes, LINE_BYTES):
                    prefetch(source + (length + first) * in_bytes + k)
                for k in range(0, count * out_bytes, LINE_BYTES):
                    prefetch(target + (first + PIECE) * out_bytes + k)
                # LLVM does not vectorise a loop that may store where it loads.
                piece = powers + first * power_bytes if first < kept and powers != source else spare
                for k in range(count):
                    power = _exp(load(source, first + k) - top)
                    remember(piece, k, power)
                    subtotal = add_in_any_order(subtotal, power)
                total += subtotal
                if powers == source:
                    for k in range(count):
                        remember(powers, first + k, recall(spare, k))
            scale = real(1 / total)
            if powers == target:
                for k in range(length):
                    store(target, k, recall(target, k) * scale)
            else:
                for k in range(kept):
                    store(target, k, recall(stack, k) * scale)
            for first in range(kept, length, PIECE):
                count = min(PIECE, length - first)
                for k in range(count):
                    remember(spare, k, _exp(load(source, first + k) - top))
                for k in range(count):
                    store(target, first + k, recall(spare, k) * scale)

    return kernel


def across_rows(dtype: DType, out_dtype: DType, block: int) -> Kernel:
    """A unit of work is `block` neighbouring slices."""
    load, store, real = loader(dtype), storer(out_dtype), float_type(dtype)

    def kernel(begin: int, end: int, arguments: int) -> None:
        out, x, length, inner = words(arguments, 4)
        tops, scales, powers = on_stack(block, real), on_stack(block, real), on_stack(block, real)
        totals, excesses, across = on_stack(block, real), on_stack(block, real), (inner + block - 1) // block
        for unit in range(begin, end):
            column = unit % across * block
            start, count = unit // across * length * inner + column, min(block, inner - column)
            for k in range(count):
                tops[k], totals[k], excesses[k] = -np.inf, 0, 0
            for first in range(start, start + length * inner, inner):
                for k in range(count):
                    value = load(x, first + k)
                    tops[k] = select(value > tops[k], value, tops[k])
            for first in range(start, start + length * inner, inner):
                for k in range(count):
                    powers[k] = _exp(load(x, first + k) - tops[k])
                for k in range(count):  # Kahan's sum
                    term = powers[k] - excesses[k]
                    total = totals[k] + term
                    totals[k], excesses[k] = total, (total - totals[k]) - term
            for k in range(count):
                scales[k] = 1 / totals[k]
            for first in range(start, start + length * inner, inner):
                for k in range(count):
                    powers[k] = _exp(load(x, first + k) - tops[k])
                for k in range(count):
                    store(out, first + k, powers[k] * scales[k])

    return kernel


@inlined
def _rank(value: float) -> Any:
    """An integer that orders as `value` does. LLVM vectorises a maximum of integers, but not of floats."""
    return _flip_negative(np.int32(bits_of(value)) if isinstance(value, np.float32) else np.int64(bits_of(value)))


@inlined
def _flip_negative(bits: Any) -> Any:
    magnitude = like(2**31 - 1 if isinstance(bits, np.int32) else 2**63 - 1, bits)
    return select(bits < 0, like(bits ^ magnitude, bits), bits)


@inlined
def _exp(x: Any) -> Any:
    """For x <= 0 or NaN. On f32 this vectorises, which the C library's does not."""
    if not isinstance(x, np.float32):
        return np.exp(x)
    # Computing a result that underflows is slow on many processors, and masked logits are common.
    vanishes = x < f32(-104)
    x = select(vanishes, f32(0), x)
    shifted = multiply_add(x, f32(1 / math.log(2)), ROUNDER)
    octaves = shifted - ROUNDER
    r = multiply_add(octaves, -LN2_LOW, multiply_add(octaves, -LN2_HIGH, x))
    series = f32(1 / 5040)
    for coefficient in (f32(1 / 720), f32(1 / 120), f32(1 / 24), f32(1 / 6), f32(1 / 2), f32(1), f32(1)):
        series = multiply_add(series, r, coefficient)
    # 2**octaves may be subnormal, so it is applied with 32 octaves to spare.
    raised = series * float_of(np.int32(np.int32(bits_of(shifted)) + 127 + 32 << 23))
    return raised * select(vanishes, f32(0), f32(2.0**-32))
