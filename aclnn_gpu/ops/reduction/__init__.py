"""Operators that give a number for each slice of a tensor."""

from . import extremes, moments, sums, vector_norms  # noqa: F401
