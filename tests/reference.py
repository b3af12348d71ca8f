"""The operators in NumPy and exact arithmetic, written from the docs. Nothing here imports the product."""

import math

import ml_dtypes
import numpy as np

BF16 = np.dtype(ml_dtypes.bfloat16)


def category(dtype):
    """0 to 3 for bool, integer, floating and complex."""
    return 2 if dtype == BF16 else {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}[np.dtype(dtype).kind]


def is_half(dtype):
    return category(dtype) == 2 and np.dtype(dtype).itemsize == 2


@np.errstate(all="ignore")
def convert(values, dtype):
    values, dtype = np.asarray(values), np.dtype(dtype)
    if values.dtype == dtype:
        return values
    if is_half(values.dtype):
        values = values.astype(np.float32)
    if dtype.kind == "b":
        return values != 0
    if category(values.dtype) == 3 and category(dtype) < 3:
        values = values.real
    if is_half(dtype):
        return values.astype(np.float32).astype(dtype)
    if category(dtype) == 1 and category(values.dtype) == 2:
        limits = np.iinfo(dtype if dtype.itemsize >= 4 else np.int32)
        whole = [0 if math.isnan(x) else int(min(max(x, limits.min), limits.max)) for x in values.ravel().tolist()]
        return np.array(whole, limits.dtype).reshape(values.shape).astype(dtype)
    return values.astype(dtype)


@np.errstate(all="ignore")
def frac(x):
    if category(x.dtype) == 1:
        return np.zeros_like(x)
    wide = x.astype(np.float32)
    return convert(wide - np.trunc(wide), x.dtype)


def masked_fill(x, mask, value):
    return np.where(mask, convert(value, x.dtype), x)


def promote_with_scalar(tensor, scalar):
    if category(scalar) <= category(tensor):
        return tensor
    return np.dtype([None, scalar, "f4", "c16" if tensor == "f8" else "c8"][category(scalar)])


@np.errstate(all="ignore")
def div_mods(x, scalar, mode, out_dtype):
    promoted = promote_with_scalar(x.dtype, scalar.dtype)
    if category(promoted) == 3:
        return convert(_smith(convert(x, promoted), convert(scalar, promoted)[()]), out_dtype)
    if category(promoted) <= 1 and mode:
        exact = [_divide_exactly(int(a), int(scalar), mode) for a in x.ravel()]
        if category(out_dtype) >= 2:  # 2**63 is no int64, but it is a float
            magnitude = np.array([abs(q) for q in exact], np.uint64)
            real = magnitude.astype(np.float64 if np.dtype(out_dtype) in ("f8", "c16") else np.float32)
            return convert(np.where([q < 0 for q in exact], -real, real).reshape(x.shape), out_dtype)
        return convert(np.array([q % 2**64 for q in exact], np.uint64).reshape(x.shape), out_dtype)
    compute = np.float64 if promoted == "f8" else np.float32
    quotient = convert(x, compute) / convert(scalar, compute)
    return convert([np.asarray, np.trunc, np.floor][mode](quotient), out_dtype)


def _divide_exactly(a, b, mode):
    if b == 0:
        return 0
    return a // b if mode == 2 or (a < 0) == (b < 0) else -(-a // b)


def _smith(z, w):
    (a, b), (c, d), result = (z.real, z.imag), (w.real, w.imag), np.empty_like(z)
    if w == 0:
        result.real, result.imag = a / abs(c), b / abs(c)
    elif abs(c) >= abs(d):
        r = d / c
        result.real, result.imag = (a + b * r) / (c + d * r), (b - a * r) / (c + d * r)
    else:
        r = c / d
        result.real, result.imag = (a * r + b) / (c * r + d), (b * r - a) / (c * r + d)
    return result


def philox(counter, key):
    x = [np.asarray(word, np.uint64) for word in counter]
    for round in range(10):
        low_product, high_product = x[0] * np.uint64(0xD2511F53), x[2] * np.uint64(0xCD9E8D57)
        x = [
            (high_product >> 32) ^ x[1] ^ np.uint64((key[0] + round * 0x9E3779B9) % 2**32),
            high_product % 2**32,
            (low_product >> 32) ^ x[3] ^ np.uint64((key[1] + round * 0xBB67AE85) % 2**32),
            low_product % 2**32,
        ]
    return np.stack(np.broadcast_arrays(*x), axis=-1)


def blocks(first, count, seed, offset):
    """Rows of four words of the stream W."""
    b = np.arange(first, first + count, dtype=np.uint64)
    seed, offset = seed % 2**64, offset % 2**64
    return philox((b % 2**32, b >> 32, offset % 2**32, offset >> 32), (seed % 2**32, seed >> 32))


def dropout_mask(count, prob, seed, offset, dtype=np.float32):
    levels = 2 ** ml_dtypes.finfo(dtype).nmant
    uniforms = blocks(0, -(-count // 128) * 32, seed, offset).ravel() % levels / levels
    return np.packbits(uniforms >= float(convert(np.float32(prob), dtype)), bitorder="little")


def _wide_words(count, seed, offset, half=0):
    words = blocks(0, count, seed, offset)
    return words[:, 2 * half] << 32 | words[:, 2 * half + 1]


def fractions(count, bits, seed, offset, half=0):
    return (_wide_words(count, seed, offset, half) >> 64 - bits) * 2.0**-bits


def tails(count, bits, seed, offset):
    real, words = np.float32 if bits == 24 else np.float64, blocks(0, count, seed, offset) >> 1
    t = real(words[:, 0]) * real(2.0**-31) + real(words[:, 1] | 1) * real(2.0**-62)
    return np.minimum(t.astype("f8"), 1 - 2.0**-bits)


def uniform(count, low, high, seed, offset, dtype):
    real, bits = (np.float32, 24) if category(dtype) == 2 and dtype != "f8" else (np.float64, 53)
    low, high = real(low), real(high)
    x = low + real(fractions(count, bits, seed, offset)) * (high - low)
    if category(dtype) < 2:
        return convert(np.maximum(np.floor(np.where(x < high, x, low)), np.ceil(low)), dtype)
    return convert(np.where(convert(x, dtype) < convert(high, dtype), x, low), dtype)


def integers(count, low, high, seed, offset):
    return np.array([low + (int(a) * (high - low) >> 64) for a in _wide_words(count, seed, offset)])


def normal(count, bits, seed, offset):
    angles = 2 * np.pi * fractions(count, bits, seed, offset, half=1)
    return np.sqrt(-2 * np.log(tails(count, bits, seed, offset))) * np.cos(angles)


def permutation(count, seed, offset):
    return np.argsort(_wide_words(count, seed, offset), kind="stable")


def multinomial(weights, samples, replacement, seed, offset):
    draw = _with_replacement if replacement or samples == 1 else _without_replacement
    rows = np.atleast_2d(weights).astype(np.float64)
    drawn = [draw(row, number, samples, seed, offset) for number, row in enumerate(rows)]
    return np.array(drawn, np.int64).reshape(*weights.shape[:-1], samples)


def tile_tables(row):
    """Each tile's share, and the integer amounts within each tile."""
    tiles = np.split(row, range(256, len(row), 256))
    exponents = [math.frexp(tile.max())[1] - 1 if tile.any() else -5000 for tile in tiles]
    amounts = [np.ldexp(tile, 30 - e).astype(np.int64) for tile, e in zip(tiles, exponents, strict=True)]
    top = max(exponents)
    return [int(q.sum()) * 256 >> (top - e) for q, e in zip(amounts, exponents, strict=True)], amounts


def _with_replacement(row, number, samples, seed, offset):
    if not (np.isfinite(row).all() and (row >= 0).all() and row.any()):
        return [0] * samples
    shares, amounts = tile_tables(row)
    bounds, sums = np.cumsum(shares), [np.cumsum(q) for q in amounts]
    drawn = []
    for w0, w1, w2, w3 in blocks(number * samples, samples, seed, offset).tolist():
        tile = bounds.searchsorted((w0 << 32 | w1) * int(bounds[-1]) >> 64, "right")
        drawn.append(256 * tile + sums[tile].searchsorted((w2 << 32 | w3) * int(sums[tile][-1]) >> 64, "right"))
    return drawn


def exponential(high, low):
    f = np.float32
    tail = (high >> 1).astype(f) * f(2**-32) + (low >> 1 | 1).astype(f) * f(2**-63)
    fraction, power = np.frexp(np.where(high & 1, tail, 1 - tail))
    is_low = fraction < f(math.sqrt(0.5))
    fraction, power = np.where(is_low, 2 * fraction, fraction), power - is_low
    gap = np.where(power == 0, tail, 1 - fraction)
    s = gap / (2 - gap)
    z = s * s
    return s * (2 + z * (f(2 / 3) + z * (f(2 / 5) + z * f(2 / 7)))) - power.astype(f) * f(math.log(2))


@np.errstate(all="ignore")
def _without_replacement(row, number, samples, seed, offset):
    count = (len(row) + 1) // 2 + 1
    words = blocks(number * count, count, seed, offset)
    high, low = words[1:].reshape(-1, 2)[: len(row)].T
    fraction, power = np.frexp(row)
    arrival = exponential(high, low) / (2 * fraction).astype(np.float32)
    # Compared as (exponent, fraction), since the time itself may not fit a float.
    time_fraction, time_power = np.frexp(arrival)
    time_power = time_power - power
    is_invalid = ~np.isfinite(row) | (row < 0)
    time_power = np.select([is_invalid, row == 0], [-9999, 9999], time_power)
    time_fraction = np.where(is_invalid | (row == 0), 0, time_fraction)
    mixed = (np.arange(len(row), dtype=np.uint64) ^ words[0, 0]) * 0x9E3779 % 2**24
    return np.lexsort(((mixed ^ mixed >> 12) * 0x85EBCB % 2**24, time_fraction, time_power))[:samples]


def promote(a, b):
    """NumPy's rule within a category; across categories the higher wins, as in PyTorch."""
    low, high = sorted((np.dtype(a), np.dtype(b)), key=category)
    if category(low) < 2 <= category(high) or low == high:
        return high
    return np.result_type(*(np.float32 if is_half(dtype) else dtype for dtype in (low, high)))


def _operands(x, other):
    """Both in the type that they are computed in. A NumPy scalar stands for an aclScalar."""
    promoted = promote_with_scalar(x.dtype, other.dtype) if np.isscalar(other) else promote(x.dtype, other.dtype)
    compute = np.float32 if is_half(promoted) else promoted
    return convert(x, compute), convert(other, compute)


def _complex(real, imag):
    result = np.empty(np.shape(real), np.result_type(real, np.complex64))
    result.real, result.imag = real, imag
    return result


def _product(a, b):
    if category(a.dtype) < 3:
        return a * b
    return _complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


@np.errstate(all="ignore")
def add(x, other, alpha, sign=1):
    a, b = _operands(x, other)
    alpha = convert(alpha, a.dtype)
    is_real_alpha = category(a.dtype) == 3 and not alpha.imag
    scaled = _complex(b.real * alpha.real, b.imag * alpha.real) if is_real_alpha else _product(b, alpha)
    return a + scaled if sign > 0 else a ^ scaled if a.dtype == bool else a - scaled


@np.errstate(all="ignore")
def mul(x, other):
    return _product(*_operands(x, other))


def div_mod(x, other, mode, out_dtype):
    a, b = np.broadcast_arrays(*_operands(x, other))
    each = [div_mods(np.asarray(a[i]), b[i], mode, out_dtype) for i in np.ndindex(a.shape)]
    return np.array(each, out_dtype).reshape(a.shape)


@np.errstate(all="ignore")
def compare(function, x, scalar):
    promoted = promote_with_scalar(x.dtype, scalar.dtype)
    if category(promoted) <= 1:
        return np.asarray(function(x.astype(object), scalar.item()), bool)
    return function(convert(x, promoted), convert(scalar, promoted))


def where(condition, a, b):
    promoted = promote(a.dtype, b.dtype)
    return np.where(condition != 0, convert(a, promoted), convert(b, promoted))


@np.errstate(all="ignore")
def unary(function, x):
    if category(x.dtype) <= 1 and function in (np.floor, np.abs) and x.dtype.kind != "i":
        return x
    return convert(function(x.astype(np.float32)), x.dtype) if is_half(x.dtype) else function(x)


@np.errstate(all="ignore")
def absolute(x):
    return np.abs(x.astype(np.complex128)).astype(np.float32) if category(x.dtype) == 3 else unary(np.abs, x)


@np.errstate(all="ignore")
def sign(x):
    if category(x.dtype) < 3:
        return convert((x > 0).astype(np.int8) - (x < 0), x.dtype)
    z = x.astype(np.complex128)
    real, imag = (part / np.maximum(abs(z.real), abs(z.imag)) for part in (z.real, z.imag))
    length = np.sqrt(real * real + imag * imag)
    return np.where(z == 0, 0, _complex(real / length, imag / length)).astype(x.dtype)


@np.errstate(all="ignore")
def softmax(x, dim):
    """In extended precision, but for the subtraction, which the contract does in f32 or f64."""
    wide = x.astype(np.float64 if x.dtype == "f8" else np.float32)
    powers = np.exp((wide - wide.max(dim, keepdims=True)).astype(np.longdouble))
    return (powers / powers.sum(dim, keepdims=True)).astype(np.float64)


@np.errstate(all="ignore")
def dropout_do_mask(x, mask, prob):
    is_kept = np.unpackbits(mask.ravel(), bitorder="little")[: x.size].reshape(x.shape)
    scale = np.float32(1) / convert(convert(np.float32(1 - prob), x.dtype), np.float32)
    return convert(np.where(is_kept, x.astype(np.float32) * scale, np.float32(0)), x.dtype)
