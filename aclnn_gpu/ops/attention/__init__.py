"""Fused attention and rotary embedding."""

from . import (  # noqa: F401
    heads,
    inference,
    rotary,
    training,
)
