"""Operators that fold the slices of a tensor."""

from . import extremes, moments, scanning, softmax, sums, vector_norms  # noqa: F401
