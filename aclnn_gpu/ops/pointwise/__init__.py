"""Operators whose result at each element depends on that element alone."""

from . import (  # noqa: F401
    activation,
    arithmetic,
    bitwise,
    bounded_gates,
    bounds,
    comparison,
    complex_parts,
    div,
    gates,
    masked_fill,
    merging,
    powers,
    rectifiers,
    remainders,
    scaling,
    transcendental,
    unary,
)
