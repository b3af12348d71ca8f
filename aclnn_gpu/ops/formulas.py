"""Small formulas that operators of many kinds use."""

from ..formula import Numeric, Table, Value, total
from ..formula.folds import totals


def look_up(table: Table, index: Value) -> Value:
    return table[index]


def sums_of(*terms: Value) -> list[Value]:
    """As `totals`, but no terms give +0.0."""
    return [value + 0 for value in totals(*terms)]


def sum_of(x: Value) -> Value:
    return sums_of(x)[0]


def sum_of_products(a: Value, b: Value) -> Value:
    return sum_of(a * b)


def mean_of(x: Numeric, count: Value) -> Numeric:
    return total(x) / count
