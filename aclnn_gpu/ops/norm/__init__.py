"""Normalisations, and their gradients."""

from . import batch, group, group_gradients, hyper_connections, layer, layer_gradients, quantised, rms, synchronised  # noqa: F401
