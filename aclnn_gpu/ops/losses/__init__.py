"""Losses and their gradients."""

from . import alignment, classes, cross_entropy, margin, pointwise  # noqa: F401
