"""The operators: for each, its C signature, its checks in CANN's order, and the steps that compute it."""

from . import (  # noqa: F401
    activation,
    arithmetic,
    bitwise,
    comparison,
    creation,
    div,
    dropout,
    foreach,
    indexing,
    joining,
    losses,
    masked_fill,
    matmul,
    movement,
    multinomial,
    norm,
    optimisers,
    quantisation,
    random,
    reduction,
    scanning,
    selection,
    softmax,
    sorting,
    unary,
    vision,
)
from .declaration import MISSING, OPERATORS, Operator

__all__ = ["MISSING", "OPERATORS", "Operator"]
