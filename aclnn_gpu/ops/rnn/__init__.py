"""Recurrent networks, and their parts."""

from . import (  # noqa: F401
    gru,
    lstm,
    recurrent,
)
