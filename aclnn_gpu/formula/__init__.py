"""What operators compute, as plain functions of `Value`s. Each back end prints them in its own language."""

from .complex import Complex, Element, Numeric, convert, where
from .elementary import cos, erf, erfc, exp, expm1, log, log1p, logistic, power, sin, tan, tanh
from .folds import fold, total
from .functions import (
    clamp,
    copy_sign,
    has_sign_bit,
    is_finite,
    is_infinite,
    is_nan,
    maximum,
    minimum,
    nearest,
    polynomial,
)
from .tracing import Store, Table
from .value import Value, ceil, floor, high_half, library, multiply_add, rarely, sqrt, trunc

__all__ = [
    "Complex",
    "Element",
    "Numeric",
    "Store",
    "Table",
    "Value",
    "ceil",
    "clamp",
    "convert",
    "copy_sign",
    "cos",
    "erf",
    "erfc",
    "exp",
    "expm1",
    "floor",
    "fold",
    "has_sign_bit",
    "high_half",
    "is_finite",
    "is_infinite",
    "is_nan",
    "library",
    "log",
    "log1p",
    "logistic",
    "maximum",
    "minimum",
    "multiply_add",
    "nearest",
    "polynomial",
    "power",
    "rarely",
    "sin",
    "sqrt",
    "tan",
    "tanh",
    "total",
    "trunc",
    "where",
]
