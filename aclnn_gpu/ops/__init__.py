"""The operators: for each, its C signature, its checks in CANN's order, and the steps that compute it."""

from . import div, dropout, frac, masked_fill, multinomial
from .declaration import OPERATORS, Operator

__all__ = ["OPERATORS", "Operator", "div", "dropout", "frac", "masked_fill", "multinomial"]
