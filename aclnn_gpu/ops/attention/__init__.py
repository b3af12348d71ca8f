"""Fused attention and rotary embedding."""

from . import inference, rotary, training  # noqa: F401
