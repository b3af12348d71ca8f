"""Operators that fold the slices of a tensor."""

from . import distances, extremes, logical, moments, scanning, softmax, sums, vector_norms  # noqa: F401
