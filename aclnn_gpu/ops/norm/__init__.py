"""Normalisations, and their gradients."""

from . import batch, group, group_gradients, layer, layer_gradients, rms, synchronised  # noqa: F401
