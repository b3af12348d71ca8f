"""Linear algebra, other than products of matrices."""

from . import cross, elimination, factorisation, substitution  # noqa: F401
