"""Moving elements to places that the shapes and the other arguments decide."""

from . import diagonals, padding, reordering, repeating, slicing  # noqa: F401
