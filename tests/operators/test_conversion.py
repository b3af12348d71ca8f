"""Cast, and operands and outputs of mixed dtypes."""

import itertools

import numpy as np
import pytest
import reference
from harness import DTYPE_CODES, assert_same, dtypes, refused
from inputs import STANDARD, WIDE_UNSIGNED, sample
from numerics import INVALID, maker, output_of
from reference import convert

ALL = STANDARD + WIDE_UNSIGNED
# Every dtype is a source and a target, and each way of converting is met.
CASTS = [(ALL[k], ALL[(k + step) % len(ALL)]) for step in (1, 4, 9) for k in range(len(ALL))]
CASTS += list(itertools.product(dtypes("f4 f8"), dtypes("? u1 u4 u8 i8 f2 bf16")))


@pytest.mark.parametrize(("source", "target"), sorted(set(CASTS), key=str), ids=str)
def test_cast(program, source, target):
    x = sample(600, source)
    assert_same(output_of(program, "Cast", 600, target, x, DTYPE_CODES[target]), convert(x, target))


@pytest.mark.parametrize("names", ["i1 u1 i8", "i8 f2 f8", "f2 bf16 f2", "f8 c8 c16", "? i2 f4", "i4 i8 i1"])
def test_mixed_dtypes_with_broadcasting(program, names):
    first, second, out = dtypes(names)
    a, b, condition = sample((5, 1, 24), first), sample((7, 1), second, 1), sample(24, np.uint8) % 3
    for operator, arguments, expected in [
        ("Add", (a, b, np.int8(3)), reference.add(a, b, np.int8(3))),
        ("DivMod", (a, b, 2 * (out != "c16")), reference.div_mod(a, b, 2 * (out != "c16"), out)),
        ("SWhere", (condition, a, b), reference.where(condition, a, b)),
    ]:
        assert_same(output_of(program, operator, (5, 7, 24), out, *arguments), convert(expected, out))


def test_muls_alone_may_truncate(program):
    assert output_of(program, "Muls", 2, np.int32, np.int32([5, -5]), np.float64(0.5)).tolist() == [2, -2]


@pytest.mark.parametrize("shape", [(), (1,)])
def test_fill_with_a_tensor(program, shape):
    out = program.output((3, 5), "i4")
    program.run("InplaceFillTensor", out, program.tensor(np.full(shape, -2.7)))
    assert_same(out.read(), np.full((3, 5), -2, "i4"))


def test_a_fill_takes_only_one_value(program):
    tensor = maker(program)
    x = tensor(2, 3)
    for arguments, status, *phrases in [
        (("InplaceFillTensor", x, tensor(2)), INVALID, "value has shape [2]"),
    ]:
        refused(program.prepare(*arguments), status, *phrases)
