"""What operators compute, as plain functions of `Value`s. Each back end prints them in its own language."""

from .complex import Complex, Element, Numeric, convert, where
from .folds import fold, total
from .functions import exp, is_finite, is_infinite, is_nan, maximum, minimum
from .tracing import Store, Table
from .value import Value, ceil, floor, high_half, multiply_add, sqrt, trunc

__all__ = [
    "Complex",
    "Element",
    "Numeric",
    "Store",
    "Table",
    "Value",
    "ceil",
    "convert",
    "exp",
    "floor",
    "fold",
    "high_half",
    "is_finite",
    "is_infinite",
    "is_nan",
    "maximum",
    "minimum",
    "multiply_add",
    "sqrt",
    "total",
    "trunc",
    "where",
]
