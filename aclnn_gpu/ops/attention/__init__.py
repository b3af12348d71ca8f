"""Fused attention and rotary embedding."""

from . import heads, inference, rotary, training  # noqa: F401
