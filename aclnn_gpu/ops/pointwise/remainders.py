"""What division leaves, and greatest common divisors."""

import math

from ...core.dtypes import F32, F64, I32, I64
from ...formula import Value, copy_sign, library, rarely, trunc, where
from ...steps import Step, View, mapping
from ..arguments import TensorArgument
from ..checks import broadcast_inputs, require_castable
from ..declaration import operator
from ..elementwise import BINARY, IN_PLACE, OF_SCALAR, WITH_SCALAR
from ..promotion import common_type, promoting, unwrapped

_DIGITS = 10  # of 28 bits, in the greatest quotient of two f32
_DIVISIONS_PER_STEP = 8  # a kernel with all of them would be slow to compile
_DIVISIONS_PER_BIT = 1 / math.log2((1 + math.sqrt(5)) / 2)  # at worst, which is for Fibonacci's numbers


@promoting("FmodTensor", BINARY, unwrapped, inplace=IN_PLACE, narrows=True)
@promoting("FmodScalar", WITH_SCALAR, unwrapped, rounds_scalars=True, inplace=IN_PLACE, narrows=True)
def fmod(a: Value, b: Value) -> Value:
    """The remainder that has the sign of self. An integer over 0 leaves itself.

    The result is exact, however large the quotient is. PyTorch raises an error for an integer divisor of 0.
    """
    if a.is_floating:
        return _f32_fmod(a, b) if a.dtype is F32 else library("fmod", a, b)
    divisor = where((b == 0) | (b == -1), 1, b)
    return where(b == 0, a, a - a.quotient(divisor) * divisor)


def _f32_fmod(a: Value, b: Value) -> Value:
    """Long division in f64, with digits so short that their products are exact. It vectorises."""
    divisor = abs(b).cast(F64)
    reciprocal = (1 - 2**-50) / divisor  # so that no digit is too large

    def after(digits: int, rest: Value) -> Value:
        for _ in range(digits):
            rest -= (trunc(rest * reciprocal).view(I64) & -(2**24)).view(F64) * divisor
        return rest

    rest = after(1, abs(a).cast(F64))
    rest = rarely(rest >= 2 * divisor, after(_DIGITS - 1, rest), rest)
    size = where(rest >= divisor, rest - divisor, rest).cast(F32)
    return where(abs(a) < abs(b), a, copy_sign(size, a))


@promoting("RemainderTensorTensor", BINARY, unwrapped, inplace=IN_PLACE, family="remainder")
@promoting("RemainderTensorScalar", WITH_SCALAR, unwrapped, rounds_scalars=True, inplace=IN_PLACE, family="remainder")
@promoting("RemainderScalarTensor", OF_SCALAR, unwrapped, rounds_scalars=True, family="remainder", narrows=True)
def remainder(a: Value, b: Value) -> Value:
    """The remainder that has the sign of other. An integer over 0 leaves itself.

    The result is as exact for a large quotient as for a small one. PyTorch raises an error for an integer divisor of 0.
    """
    rest = fmod(a, b)
    return where((rest != 0) & ((rest < 0) ^ (b < 0)), rest + b, rest)


@operator("Gcd", BINARY)
def gcd(self: TensorArgument, other: TensorArgument, out: TensorArgument) -> list[Step]:
    """The greatest common divisor."""
    out.suggest(common := common_type({"self": self, "other": other}))
    require_castable("the result", common, out)
    pair, compute = broadcast_inputs(out, self, other), I64 if common is I64 else I32
    steps: list[Step] = []
    for _ in range(0, math.ceil(common.bits * _DIVISIONS_PER_BIT) + 1, _DIVISIONS_PER_STEP):
        smaller = [View.scratch(compute, out.shape) for _ in pair]
        steps.append(mapping(_euclid, smaller, *pair, compute=compute))
        pair = smaller
    return [*steps, mapping(abs, out.view, pair[0])]


def _euclid(a: Value, b: Value) -> tuple[Value, Value]:
    for _ in range(_DIVISIONS_PER_STEP):
        a, b = where(b == 0, a, b), where(b == 0, 0, fmod(a, b))
    return a, b
