"""What each elementwise operator computes. kernels/cpu/formulas.py has the same names and gives the same bits."""

import triton
import triton.language as tl
from triton.language.extra import libdevice

from .integers import quotient


@triton.jit
def identity(x: tl.tensor) -> tl.tensor:
    return x


@triton.jit
def frac(x: tl.tensor) -> tl.tensor:
    return x - libdevice.trunc(x)


@triton.jit
def subtract_from(x: tl.tensor, minuend: tl.tensor) -> tl.tensor:
    return minuend - x


@triton.jit
def divide(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    # On f32, Triton's `/` is approximate.
    return a / b if a.dtype == tl.float64 else tl.div_rn(a, b)


@triton.jit
def trunc_divide(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return libdevice.trunc(divide(a, b))


@triton.jit
def floor_divide(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.floor(divide(a, b))


@triton.jit
def divide_by_reciprocal(a: tl.tensor, high: tl.tensor, low: tl.tensor) -> tl.tensor:
    """This and the next two are the GPU's alone: see backends/cuda/reciprocals.py."""
    return a * high + a * low


@triton.jit
def trunc_divide_by_reciprocal(a: tl.tensor, high: tl.tensor, low: tl.tensor) -> tl.tensor:
    return libdevice.trunc(divide_by_reciprocal(a, high, low))


@triton.jit
def floor_divide_by_reciprocal(a: tl.tensor, high: tl.tensor, low: tl.tensor) -> tl.tensor:
    return tl.floor(divide_by_reciprocal(a, high, low))


@triton.jit
def trunc_divide_by_constant(a: tl.tensor, multiplier: tl.tensor, shift: tl.tensor, sign: tl.tensor) -> tl.tensor:
    """`sign` is -1 for a negative divisor, else 0."""
    negative = a >> (a.dtype.primitive_bitwidth - 1)
    flip = negative ^ sign
    return (quotient((a ^ negative) - negative, multiplier, shift) ^ flip) - flip


@triton.jit
def floor_divide_by_constant(a: tl.tensor, multiplier: tl.tensor, shift: tl.tensor, sign: tl.tensor) -> tl.tensor:
    """For n < 0 < d, n // d == ~(~n // d)."""
    flip = tl.where(a == 0, 0, (a ^ sign) >> (a.dtype.primitive_bitwidth - 1))
    return quotient(((a ^ sign) - sign) ^ flip, multiplier, shift) ^ flip


@triton.jit
def scale_in_fixed_point(
    a: tl.tensor, factor: tl.tensor, if_positive: tl.tensor, if_negative: tl.tensor, shift: tl.tensor
) -> tl.tensor:
    product = a * factor
    return (product + tl.where(product < 0, if_negative, if_positive)) >> shift


@triton.jit
def divide_parts(z: tl.tuple, divisor: tl.tensor) -> tl.tuple:
    return divide(z[0], divisor), divide(z[1], divisor)


@triton.jit
def divide_by_smith_terms(z: tl.tuple, p: tl.tensor, q: tl.tensor, divisor: tl.tensor) -> tl.tuple:
    return _sum_over(z[0] * p, z[1] * q, divisor), _sum_over(z[1] * p, z[0] * q * -1.0, divisor)


@triton.jit
def _sum_over(a: tl.tensor, b: tl.tensor, divisor: tl.tensor) -> tl.tensor:
    """(a + b) / divisor, even if the sum alone overflows."""
    overflows = tl.abs(a + b) == float("inf")
    result = divide(tl.where(overflows, a * 0.5 + b * 0.5, a + b), divisor)
    return tl.where(overflows, result + result, result)


@triton.jit
def divide_complex(z: tl.tuple, w: tl.tuple) -> tl.tuple:
    """Smith's method. Its terms are those that ops/div.py finds for a scalar."""
    is_wide = tl.abs(w[0]) >= tl.abs(w[1])
    ratio = divide(tl.where(is_wide, w[1], w[0]), tl.where(is_wide, w[0], w[1]))
    p, q = tl.where(is_wide, 1.0, ratio), tl.where(is_wide, ratio, 1.0)
    is_finite = tl.abs(tl.where(is_wide, w[0], w[1])) < float("inf")
    shrink = tl.where(is_finite & (tl.abs(w[0] * p + w[1] * q) == float("inf")), 0.5, 1.0)
    p, q = p * shrink, q * shrink
    is_zero = (w[0] == 0) & (w[1] == 0)
    infinite = multiply_parts(z, tl.full((), float("inf"), ratio.dtype))
    return choose_complex(is_zero, infinite, divide_by_smith_terms(z, p, q, w[0] * p + w[1] * q))


@triton.jit
def trunc_divide_integers(a: tl.tensor, b: tl.tensor, zero: tl.tensor) -> tl.tensor:
    """The result has the type of `zero`, in which the negated minimum fits or wraps."""
    return _with_edges(a // tl.where((b == 0) | (b == -1), 1, b), a, b, zero)


@triton.jit
def floor_divide_integers(a: tl.tensor, b: tl.tensor, zero: tl.tensor) -> tl.tensor:
    divisor = tl.where((b == 0) | (b == -1), 1, b)
    whole = a // divisor
    return _with_edges(whole - ((whole * divisor != a) & ((a ^ b) < 0)).to(a.dtype), a, b, zero)


@triton.jit
def _with_edges(whole: tl.tensor, a: tl.tensor, b: tl.tensor, zero: tl.tensor) -> tl.tensor:
    return tl.where(b == 0, zero, tl.where(b == -1, zero - a.to(zero.dtype), whole.to(zero.dtype)))


@triton.jit
def trunc(x: tl.tensor) -> tl.tensor:
    return libdevice.trunc(x)


@triton.jit
def floor(x: tl.tensor) -> tl.tensor:
    return tl.floor(x)


@triton.jit
def ceil(x: tl.tensor) -> tl.tensor:
    return tl.ceil(x)


@triton.jit
def absolute(x: tl.tensor) -> tl.tensor:
    return tl.abs(x)


@triton.jit
def sign(x: tl.tensor) -> tl.tensor:
    # Not through integers: Triton 3.6 loses the sign when it converts that -1 to bf16.
    one = tl.full((), 1, x.dtype)
    return tl.where(x > 0, one, tl.where(x < 0, -one, one - one))


@triton.jit
def magnitude(z: tl.tuple) -> tl.tensor:
    """Of a c64 held as c128, where no square can overflow."""
    is_infinite = (tl.abs(z[0]) == float("inf")) | (tl.abs(z[1]) == float("inf"))
    return tl.where(is_infinite, float("inf"), tl.sqrt(z[0] * z[0] + z[1] * z[1]))


@triton.jit
def direction(z: tl.tuple) -> tl.tuple:
    larger = tl.where(tl.abs(z[0]) > tl.abs(z[1]), tl.abs(z[0]), tl.abs(z[1]))
    unit = divide_parts(z, larger)
    real, imag = divide_parts(unit, tl.sqrt(unit[0] * unit[0] + unit[1] * unit[1]))
    is_zero = (z[0] == 0) & (z[1] == 0)
    return tl.where(is_zero, 0.0, real), tl.where(is_zero, 0.0, imag)


@triton.jit
def add(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a + b


@triton.jit
def add_scaled(a: tl.tensor, b: tl.tensor, alpha: tl.tensor) -> tl.tensor:
    return a + alpha * b


@triton.jit
def subtract_scaled(a: tl.tensor, b: tl.tensor, alpha: tl.tensor) -> tl.tensor:
    return a - alpha * b


@triton.jit
def multiply(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a * b


@triton.jit
def choose(condition: tl.tensor, a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.where(condition, a, b)


@triton.jit
def scale_or_zero(x: tl.tensor, is_kept: tl.tensor, scale: tl.tensor) -> tl.tensor:
    return tl.where(is_kept, x * scale, 0.0)


@triton.jit
def bitwise_and(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a & b


@triton.jit
def bitwise_or(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a | b


@triton.jit
def bitwise_xor(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a ^ b


@triton.jit
def or_scaled(a: tl.tensor, b: tl.tensor, alpha: tl.tensor) -> tl.tensor:
    return a | alpha & b


@triton.jit
def xor_scaled(a: tl.tensor, b: tl.tensor, alpha: tl.tensor) -> tl.tensor:
    return a ^ alpha & b


@triton.jit
def multiply_parts(z: tl.tuple, factor: tl.tensor) -> tl.tuple:
    return z[0] * factor, z[1] * factor


@triton.jit
def multiply_complex(z: tl.tuple, w: tl.tuple) -> tl.tuple:
    return z[0] * w[0] - z[1] * w[1], z[0] * w[1] + z[1] * w[0]


@triton.jit
def add_scaled_complex(z: tl.tuple, w: tl.tuple, alpha: tl.tuple) -> tl.tuple:
    real, imag = _scaled(w, alpha)
    return z[0] + real, z[1] + imag


@triton.jit
def subtract_scaled_complex(z: tl.tuple, w: tl.tuple, alpha: tl.tuple) -> tl.tuple:
    real, imag = _scaled(w, alpha)
    return z[0] - real, z[1] - imag


@triton.jit
def _scaled(w: tl.tuple, alpha: tl.tuple) -> tl.tuple:
    """A real `alpha` scales each part alone, so that an infinity in one makes no NaN in the other."""
    return choose_complex(alpha[1] == 0, multiply_parts(w, alpha[0]), multiply_complex(w, alpha))


@triton.jit
def less(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a < b


@triton.jit
def less_or_equal(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a <= b


@triton.jit
def greater(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a > b


@triton.jit
def greater_or_equal(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a >= b


@triton.jit
def unequal(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a != b


@triton.jit
def equal(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a == b


@triton.jit
def equal_complex(z: tl.tuple, w: tl.tuple) -> tl.tensor:
    return (z[0] == w[0]) & (z[1] == w[1])


@triton.jit
def unequal_complex(z: tl.tuple, w: tl.tuple) -> tl.tensor:
    return (z[0] != w[0]) | (z[1] != w[1])


@triton.jit
def is_finite(x: tl.tensor) -> tl.tensor:
    return tl.abs(x) < float("inf")


@triton.jit
def minimum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.where((a < b) | (a != a), a, b)


@triton.jit
def maximum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.where((a > b) | (a != a), a, b)


@triton.jit
def choose_complex(condition: tl.tensor, z: tl.tuple, w: tl.tuple) -> tl.tuple:
    return choose(condition, z[0], w[0]), choose(condition, z[1], w[1])
