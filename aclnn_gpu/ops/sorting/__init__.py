"""Sorting, and what is built on it."""

from . import filtering, order, ranks, searching, unique  # noqa: F401
