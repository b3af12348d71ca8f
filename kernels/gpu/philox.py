"""The random word stream W of docs/random.md, and the dropout mask drawn from it."""

import triton
import triton.language as tl

from aclnn_gpu.core import sampling

from .integers import program_items

ROUNDS = tl.constexpr(sampling.PHILOX_ROUNDS)
MULTIPLIER_0, MULTIPLIER_1 = map(tl.constexpr, sampling.PHILOX_MULTIPLIERS)
KEY_STEP_0, KEY_STEP_1 = map(tl.constexpr, sampling.PHILOX_KEY_STEPS)


@triton.jit
def _halves(x: tl.tensor) -> tl.tuple:
    return x.to(tl.uint32), (x >> 32).to(tl.uint32)


@triton.jit
def open_stream(source: tl.tuple) -> tl.tuple:
    """`source` is pointers to a seed and an offset, which may be null, then a number to add to each."""
    exists = source[0].to(tl.int64) != 0
    seed, offset = tl.load(source[0], exists, other=0), tl.load(source[1], exists, other=0)
    return _halves(seed + source[2]) + _halves(offset + source[3])


@triton.jit
def _philox(c0: tl.tensor, c1: tl.tensor, stream: tl.tuple) -> tl.tuple:
    k0, k1, c2, c3 = stream
    for _ in tl.static_range(ROUNDS):
        # A 64-bit product is one instruction; its two halves taken separately are two.
        a_low, a_high = _halves(c0.to(tl.uint64) * MULTIPLIER_0)
        b_low, b_high = _halves(c2.to(tl.uint64) * MULTIPLIER_1)
        c0, c1, c2, c3 = b_high ^ c1 ^ k0, b_low, a_high ^ c3 ^ k1, a_low
        k0, k1 = k0 + KEY_STEP_0, k1 + KEY_STEP_1
    return c0, c1, c2, c3


@triton.jit
def block_words(block: tl.tensor, stream: tl.tuple) -> tl.tuple:
    """W[4 * block] to W[4 * block + 3]."""
    low, high = _halves(block)
    return _philox(low, high, stream)


@triton.jit
def random_bits(
    out: tl.tensor, source: tl.tuple, word_mask: tl.tensor, threshold: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr
) -> None:
    """Each lane packs 32 bits in a register. `count` counts those; `out` is to u32 if aligned, else to u8."""
    stream = open_stream(source)
    lane = program_items(BLOCK)
    low, high = _halves(lane * 8)
    bits = tl.zeros((BLOCK,), tl.uint32)
    for block in tl.static_range(8):
        words = _philox(low + block, high, stream)
        for k in tl.static_range(4):
            bits |= ((words[k] & word_mask) >= threshold).to(tl.uint32) << (4 * block + k)
    if out.dtype.element_ty == tl.uint32:
        tl.store(out + lane, bits, lane < count)
    else:
        for byte in tl.static_range(4):
            tl.store(out + 4 * lane + byte, (bits >> (8 * byte)).to(tl.uint8), lane < count)
