"""Sorting, and what is built on it."""

from . import order, ranks, searching, unique  # noqa: F401
