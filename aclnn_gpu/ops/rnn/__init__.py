"""Whole recurrent networks."""

from . import gru, lstm  # noqa: F401
