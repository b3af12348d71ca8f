"""The operators: for each, its C signature, its checks in CANN's order, and the steps that compute it."""

from . import arithmetic, comparison, div, dropout, frac, masked_fill, movement, multinomial, softmax, unary  # noqa: F401
from .declaration import OPERATORS, Operator

__all__ = ["OPERATORS", "Operator"]
