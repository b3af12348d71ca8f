"""Small formulas that operators of many kinds use."""

from typing import TypeVarTuple

from ..core.dtypes import F16, F32, I64
from ..formula import Numeric, Table, Value, exp, is_finite, log, maximum, total, where
from ..formula.complex import convert_real
from ..formula.folds import greatest, totals

Forwarded = TypeVarTuple("Forwarded")  # the arguments that one formula only hands on to another


def look_up(table: Table, index: Value) -> Value:
    return table[index]


def with_bias(sums: Value, bias: Value | None) -> Value:
    return sums if bias is None else sums + bias


def difference(end: Value, start: Value) -> Value:
    return end.cast(I64) - start.cast(I64)


def rounded_to_f16(x: Value) -> Value:
    """A number as it is after a step that a card takes in f16."""
    return convert_real(convert_real(x, F16), F32)


def softmax_of(x: Value) -> Value:
    weight = exp(x - greatest(x), is_at_most_zero=True)
    return weight / total(weight)


def peak_and_log_sum(x: Value) -> list[Value]:
    """The greatest x, and the log of the sum of exp(x) less that.

    They are to be subtracted in turn, as the first may be huge.
    """
    peak = greatest(x)
    return [peak, log(total(exp(x - peak, is_at_most_zero=True)))]


def sums_of(*terms: Value) -> list[Value]:
    """Several sums in one pass. Unlike with `totals`, a sum of no terms is +0.0."""
    return [value + 0 for value in totals(*terms)]


def sum_of(x: Value) -> Value:
    return sums_of(x)[0]


def sum_of_products(a: Value, b: Value) -> Value:
    return sum_of(a * b)


def mean_of(x: Numeric, count: Value) -> Numeric:
    return total(x) / count


def mean_and_squares(x: Value, count: Value) -> tuple[Value, Value]:
    """The mean, and the sum of the squares of the deviations from it.

    These add up to the first mean's rounding error. That is taken off, so a constant has itself and no variance.
    But where they are larger than the mean, their own roundings are larger than its error.
    """
    rough = sum_of(x) / count
    squares, drift = totals((x - rough) * (x - rough), x - rough)
    error = where(is_finite(squares), drift / maximum(count, 1), 0)
    mean = where(rough * rough * count > squares, rough + error, rough)
    return mean, where(is_finite(squares), maximum(squares - error * drift, 0), squares)
