"""What each elementwise operator computes. kernels/gpu/formulas.py has the same names and gives the same bits."""

from typing import Any

import numpy as np

from .primitives import inlined, like, quotient, select, shifted_right, signed_quotient

Complex = tuple[float, float]


@inlined
def identity(x: Any) -> Any:
    return x


@inlined
def frac(x: float) -> Any:
    return x - np.trunc(x)


@inlined
def subtract_from(x: float, minuend: float) -> float:
    return minuend - x


@inlined
def divide(a: float, b: float) -> float:
    return a / b


@inlined
def trunc_divide(a: float, b: float) -> Any:
    return np.trunc(a / b)


@inlined
def floor_divide(a: float, b: float) -> Any:
    return np.floor(a / b)


@inlined
def trunc_divide_by_constant(a: int, multiplier: int, shift: int, sign: int) -> Any:
    """`sign` is -1 for a negative divisor, else 0."""
    negative = like(-(a < 0), a)
    flip = negative ^ sign
    return like((quotient(like((a ^ negative) - negative, a), multiplier, shift) ^ flip) - flip, a)


@inlined
def floor_divide_by_constant(a: int, multiplier: int, shift: int, sign: int) -> Any:
    """For n < 0 < d, n // d == ~(~n // d)."""
    flip = like(-((a != 0) & (like(a ^ sign, a) < 0)), a)
    return like(quotient(like(((a ^ sign) - sign) ^ flip, a), multiplier, shift) ^ flip, a)


@inlined
def scale_in_fixed_point(a: int, factor: int, if_positive: int, if_negative: int, shift: int) -> Any:
    product = like(a * factor, a)
    return shifted_right(like(product + select(product < 0, if_negative, if_positive), a), shift)


@inlined
def divide_parts(z: Complex, divisor: float) -> Complex:
    return z[0] / divisor, z[1] / divisor


@inlined
def divide_by_smith_terms(z: Complex, p: float, q: float, divisor: float) -> Complex:
    return _sum_over(z[0] * p, z[1] * q, divisor), _sum_over(z[1] * p, -(z[0] * q), divisor)


@inlined
def _sum_over(a: float, b: float, divisor: float) -> Any:
    """(a + b) / divisor, even if the sum alone overflows."""
    overflows, half = np.isinf(a + b), like(0.5, a)
    result = select(overflows, a * half + b * half, a + b) / divisor
    return select(overflows, result + result, result)


@inlined
def divide_complex(z: Complex, w: Complex) -> Complex:
    """Smith's method. Its terms are those that ops/div.py finds for a scalar."""
    is_wide, one = abs(w[0]) >= abs(w[1]), like(1, w[0])
    ratio = select(is_wide, w[1], w[0]) / select(is_wide, w[0], w[1])
    p, q = select(is_wide, one, ratio), select(is_wide, ratio, one)
    overflows = np.isfinite(select(is_wide, w[0], w[1])) & np.isinf(w[0] * p + w[1] * q)
    shrink = select(overflows, like(0.5, one), one)
    p, q = p * shrink, q * shrink
    is_zero = (w[0] == 0) & (w[1] == 0)
    infinite = multiply_parts(z, like(np.inf, one))
    return choose_complex(is_zero, infinite, divide_by_smith_terms(z, p, q, w[0] * p + w[1] * q))


@inlined
def trunc_divide_integers(a: Any, b: Any, zero: Any) -> Any:
    """The result has the type of `zero`, in which the negated minimum fits or wraps."""
    return _with_edges(signed_quotient(a, select((b == 0) | (b == -1), like(1, b), b)), a, b, zero)


@inlined
def floor_divide_integers(a: Any, b: Any, zero: Any) -> Any:
    divisor = select((b == 0) | (b == -1), like(1, b), b)
    whole = signed_quotient(a, divisor)
    return _with_edges(whole - ((like(whole * divisor, a) != a) & ((a ^ b) < 0)), a, b, zero)


@inlined
def _with_edges(whole: Any, a: Any, b: Any, zero: Any) -> Any:
    return select(b == 0, zero, select(b == -1, zero - like(a, zero), like(whole, zero)))


@inlined
def trunc(x: Any) -> Any:
    return np.trunc(x)


@inlined
def floor(x: Any) -> Any:
    return np.floor(x)


@inlined
def ceil(x: Any) -> Any:
    return np.ceil(x)


@inlined
def absolute(x: Any) -> Any:
    return like(abs(x), x)


@inlined
def sign(x: Any) -> Any:
    return select(x > like(0, x), like(1, x), select(x < like(0, x), like(-1, x), like(0, x)))


@inlined
def magnitude(z: Complex) -> Any:
    """Of a c64 held as c128, where no square can overflow."""
    return select(np.isinf(z[0]) | np.isinf(z[1]), np.inf, np.sqrt(z[0] * z[0] + z[1] * z[1]))


@inlined
def direction(z: Complex) -> Complex:
    unit = divide_parts(z, select(abs(z[0]) > abs(z[1]), abs(z[0]), abs(z[1])))
    result = divide_parts(unit, np.sqrt(unit[0] * unit[0] + unit[1] * unit[1]))
    return choose_complex((z[0] == 0) & (z[1] == 0), (0.0, 0.0), result)


@inlined
def add(a: Any, b: Any) -> Any:
    return like(a + b, a)


@inlined
def add_scaled(a: Any, b: Any, alpha: Any) -> Any:
    return like(a + alpha * b, a)


@inlined
def subtract_scaled(a: Any, b: Any, alpha: Any) -> Any:
    return like(a - alpha * b, a)


@inlined
def multiply(a: Any, b: Any) -> Any:
    return like(a * b, a)


@inlined
def choose(condition: Any, a: Any, b: Any) -> Any:
    return select(condition, a, b)


@inlined
def scale_or_zero(x: Any, is_kept: Any, scale: Any) -> Any:
    return select(is_kept, x * scale, like(0, x))


@inlined
def bitwise_and(a: Any, b: Any) -> Any:
    return like(a & b, a)


@inlined
def bitwise_or(a: Any, b: Any) -> Any:
    return like(a | b, a)


@inlined
def bitwise_xor(a: Any, b: Any) -> Any:
    return like(a ^ b, a)


@inlined
def or_scaled(a: Any, b: Any, alpha: Any) -> Any:
    return a | alpha & b


@inlined
def xor_scaled(a: Any, b: Any, alpha: Any) -> Any:
    return a ^ alpha & b


@inlined
def multiply_parts(z: Complex, factor: Any) -> Complex:
    return z[0] * factor, z[1] * factor


@inlined
def multiply_complex(z: Complex, w: Complex) -> Complex:
    return z[0] * w[0] - z[1] * w[1], z[0] * w[1] + z[1] * w[0]


@inlined
def add_scaled_complex(z: Complex, w: Complex, alpha: Complex) -> Complex:
    real, imag = _scaled(w, alpha)
    return z[0] + real, z[1] + imag


@inlined
def subtract_scaled_complex(z: Complex, w: Complex, alpha: Complex) -> Complex:
    real, imag = _scaled(w, alpha)
    return z[0] - real, z[1] - imag


@inlined
def _scaled(w: Complex, alpha: Complex) -> Complex:
    """A real `alpha` scales each part alone, so that an infinity in one makes no NaN in the other."""
    return choose_complex(alpha[1] == 0, multiply_parts(w, alpha[0]), multiply_complex(w, alpha))


@inlined
def less(a: Any, b: Any) -> Any:
    return a < b


@inlined
def less_or_equal(a: Any, b: Any) -> Any:
    return a <= b


@inlined
def greater(a: Any, b: Any) -> Any:
    return a > b


@inlined
def greater_or_equal(a: Any, b: Any) -> Any:
    return a >= b


@inlined
def unequal(a: Any, b: Any) -> Any:
    return a != b


@inlined
def equal(a: Any, b: Any) -> Any:
    return a == b


@inlined
def equal_complex(z: Complex, w: Complex) -> Any:
    return (z[0] == w[0]) & (z[1] == w[1])


@inlined
def unequal_complex(z: Complex, w: Complex) -> Any:
    return (z[0] != w[0]) | (z[1] != w[1])


@inlined
def is_finite(x: Any) -> Any:
    return abs(x) < like(np.inf, x)


@inlined
def minimum(a: Any, b: Any) -> Any:
    return select((a < b) | (a != a), a, b)


@inlined
def maximum(a: Any, b: Any) -> Any:
    return select((a > b) | (a != a), a, b)


@inlined
def choose_complex(condition: Any, z: Complex, w: Complex) -> Complex:
    return choose(condition, z[0], w[0]), choose(condition, z[1], w[1])
