"""The operators: for each, its C signature, its checks in CANN's order, and the steps that compute it."""

from . import (  # noqa: F401
    arithmetic,
    bitwise,
    comparison,
    div,
    dropout,
    frac,
    joining,
    masked_fill,
    masked_select,
    movement,
    multinomial,
    reduction,
    softmax,
    unary,
)
from .declaration import OPERATORS, Operator

__all__ = ["OPERATORS", "Operator"]
