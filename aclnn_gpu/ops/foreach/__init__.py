"""Operators that do the same at each place in some lists of tensors."""

from . import table, whole  # noqa: F401
