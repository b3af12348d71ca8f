"""Losses and their gradients."""

from . import classes, cross_entropy, pointwise  # noqa: F401
