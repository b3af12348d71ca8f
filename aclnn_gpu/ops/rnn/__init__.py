"""Recurrent networks, and their parts."""

from . import decays, gru, lstm, lstm_cell  # noqa: F401
