"""Division: mixed dtypes, every kind of divisor, and PyTorch where the contract agrees with it."""

import itertools

import numpy as np
import pytest
import reference
from harness import assert_same, dtypes, from_torch, to_torch
from inputs import STANDARD, every_value, sample
from numerics import output_of, updated
from numpy import inf, nan
from reference import BF16, category


def divided(program, x, scalar, mode, out_dtype=None):
    out = program.output(np.shape(x), out_dtype or x.dtype)
    program.run("DivMods", program.tensor(x), scalar, mode, out)
    return out.read()


def check(program, x, scalar, mode, out_dtype=None):
    expected = reference.div_mods(x, scalar, mode, out_dtype or x.dtype)
    assert_same(divided(program, x, scalar, mode, out_dtype), expected)


PAIRS = [(a, b) for a, b in itertools.permutations(STANDARD, 2) if category(a) <= category(b)]


@pytest.mark.parametrize(("source", "target"), PAIRS, ids=str)
def test_every_pair_of_dtypes(program, source, target):
    # The scalar and the mode take turns, so that each compute type meets each output.
    turn = PAIRS.index((source, target)) + STANDARD.index(source)
    scalar, mode = [(np.int32(-3), 2), (np.float64(1e-3), 0), (np.int8(5), 1), (np.float16(0.7), 2)][turn % 4]
    check(program, sample(300, source), scalar, mode * (category(source) < 3), target)


@pytest.mark.parametrize("scalar_dtype", STANDARD, ids=str)
@pytest.mark.parametrize("dtype", dtypes("? i4 f2 f8"), ids=str)
def test_every_scalar_dtype(program, dtype, scalar_dtype):
    scalar = reference.convert(np.complex128(3.3 + 0.5j), scalar_dtype)[()]
    check(program, sample(200, dtype), scalar, 2 * (category(scalar_dtype) < 3))


@pytest.mark.parametrize("mode", [1, 2])
@pytest.mark.parametrize("dtype", dtypes("i1 i2 i4 i8"), ids=str)
def test_integer_divisors(program, dtype, mode):
    magnitudes = [1, 2, 3, 7, 128, 300, 641, 2**31 - 1, 2**31, 2**31 + 1, 2**32, 10**18, 2**62 + 1, 2**63 - 1]
    x = sample(300, dtype)
    for divisor in [0, -(2**63), *magnitudes, *(-m for m in magnitudes)]:
        near_multiples = np.array([(k * divisor + e) % 2**64 for k in (-2, -1, 1, 2) for e in (-1, 0, 1)], np.uint64)
        check(program, np.concatenate([x, near_multiples.astype(dtype)]), np.int64(divisor), mode)


@pytest.mark.parametrize("mode", [1, 2])
@pytest.mark.parametrize("dtype", dtypes("u1 i1"), ids=str)
def test_every_byte_by_every_divisor(program, dtype, mode):
    x = np.arange(256).astype(dtype)
    tensor, out = program.tensor(x), program.output(256, np.int16)
    for divisor in np.arange(-260, 261):
        program.run("DivMods", tensor, divisor, mode, out)
        assert_same(out.read(), reference.div_mods(x, divisor, mode, np.int16))


@pytest.mark.parametrize("mode", [0, 1, 2])
@pytest.mark.parametrize("dtype", dtypes("f4 f8 i4 i8"), ids=str)
def test_floating_divisors(program, dtype, mode):
    for divisor in [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-42, -3e38, 1e300, 1e-9, -0.1]:
        check(program, sample(200, dtype), np.float64(divisor), mode)


@pytest.mark.parametrize("dtype", dtypes("c8 c16"), ids=str)
def test_complex_divisors(program, dtype):
    for divisor in [0, 2, -2j, 1e30 + 1e29j, 1e-30 - 3e-30j, complex(np.inf, 1), complex(np.nan, 0)]:
        check(program, sample(200, dtype), np.complex128(divisor), 0)


def test_a_subnormal_keeps_its_sign_over_an_infinite_divisor(program):
    x, divisor, expected = np.array([5e-324 + 3j]), np.complex128(complex(3, np.inf)), [complex(0, -0.0)]
    assert_same(divided(program, x, divisor, 0), expected)
    program.run("InplaceDiv", tensor := program.tensor(x), program.tensor([divisor]))
    assert_same(tensor.read(), expected)


@pytest.mark.parametrize(("divisor", "expected"), [(2 + 2j, 1.5e38), (3e38 + 3e38j, 1)])
def test_complex_division_does_not_overflow_on_the_way(program, divisor, expected):
    assert_same(divided(program, np.complex64([3e38 + 3e38j]), np.complex64(divisor), 0), np.complex64([expected]))


@pytest.mark.parametrize(
    ("dtype", "out_dtype", "expected"),
    [
        ("i4", "i4", -(2**31)),
        ("i4", "i8", 2**31),
        ("i1", "i2", 128),
        ("i8", "i8", -(2**63)),
        ("i8", "f8", 2.0**63),
    ],
)
@pytest.mark.parametrize("mode", [1, 2])
def test_the_minimum_over_minus_one_is_exact_before_it_is_converted(program, dtype, out_dtype, expected, mode):
    x = np.array([np.iinfo(dtype).min, 0], dtype)
    assert_same(divided(program, x, np.int64(-1), mode, out_dtype), np.array([expected, 0], out_dtype))


def test_the_scalar_is_not_narrowed_to_the_tensor(program):
    assert divided(program, np.int8([100]), np.int64(300), 1) == [0]
    assert divided(program, np.float16([60000]), np.float64(1e5), 0) == np.float16(0.6)


def test_a_large_integer_scalar_is_rounded_once(program):
    # Through f64 it would land on a tie, and then round down to 2**60.
    quotient = divided(program, np.float32([2**60 + 2**37]), np.int64(2**60 + 2**36 + 1), 0)
    assert quotient == [1]


@pytest.mark.parametrize("mode", [0, 1, 2])
@pytest.mark.parametrize("names", ["f2 f2", "bf16 bf16", "f2 f4"])
def test_every_16_bit_dividend(program, names, mode):
    dtype, out_dtype = dtypes(names)
    values = np.arange(2**16, dtype=np.uint16).view(dtype)
    x, out = program.tensor(values), program.output(values.shape, out_dtype)
    for divisor in np.float32([3, -0.7, 0.25, 1e-41, 3e38, 0, np.inf, np.nan]):
        program.run("DivMods", x, divisor, mode, out)
        assert_same(out.read(), reference.div_mods(values, divisor, mode, out_dtype))


@pytest.mark.parametrize("mode", [1, 2])
@pytest.mark.parametrize("names", ["i4 i4", "i4 i8", "i8 i8", "i8 f4"])
def test_integer_division_at_the_edges(program, names, mode):
    dtype, out = dtypes(names)
    limits = np.iinfo(dtype)
    edges = np.array([limits.min, limits.min + 1, -7, -2, -1, 0, 1, 2, 7, limits.max], dtype)
    expected = reference.div_mod(edges[:, None], edges, mode, out)
    assert_same(output_of(program, "DivMod", (10, 10), out, edges[:, None], edges, mode), expected)


@pytest.mark.parametrize(
    ("dtype", "values", "divisor", "mode", "expected"),
    [
        # Not a product with the reciprocal.
        ("f4", [169], 13.0, 0, [13]),
        ("f4", [41], 41.0, 1, [1]),
        ("f4", [41], 41.0, 2, [1]),
        # The floor of the rounded quotient, as in CANN and unlike PyTorch.
        ("f4", [1.0, -4.4], 0.1, 2, [10, -44]),
        ("f4", [-12], inf, 2, [-0.0]),
        ("f4", [inf, -1e-40], 3.0, 2, [inf, -1]),
        ("f4", [12, -12, 0], 0.0, 2, [inf, -inf, nan]),
        # No intermediate is rounded to 16 bits, whatever the length.
        *[(BF16, [560] * n, 3, 2, [186] * n) for n in (1, 2, 1000)],
        *[("f2", [2158] * n, 3, 2, [719] * n) for n in (1, 2, 1000)],
        # Signed integers.
        ("i4", [-7, 7, -6], 2, 1, [-3, 3, -3]),
        ("i4", [-7, 7, -6], 2, 2, [-4, 3, -3]),
        ("i4", [-7, 7, -6], -2, 2, [3, -4, 3]),
        ("i4", [-(2**31)], -1, 1, [-(2**31)]),
        ("i4", [-(2**31)], -1, 2, [-(2**31)]),
    ],
)
def test_quotients_that_other_frameworks_got_wrong(program, dtype, values, divisor, mode, expected):
    actual = updated(program, "DivMods", np.array(values, dtype), np.array(divisor)[()], mode)
    assert_same(actual, np.array(expected, dtype))


@pytest.mark.parametrize(
    ("dtype", "mode"),
    [(dtype, mode) for dtype in dtypes("f2 bf16 f4 f8") for mode in (0, 1)]
    + [(dtype, mode) for dtype in dtypes("u1 i1 i2 i4 i8") for mode in (1, 2)],
    ids=str,
)
def test_against_pytorch(program, dtype, mode):
    torch = pytest.importorskip("torch")
    x = every_value(dtype)
    tensor = program.tensor(x)
    program.run("InplaceDivMods", tensor, np.int64(3), mode)
    assert_same(tensor.read(), from_torch(torch.div(to_torch(x), 3, rounding_mode=[None, "trunc", "floor"][mode])))
