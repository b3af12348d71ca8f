"""Linear algebra, other than products of matrices."""

from . import cross, elimination, factorisation, singular, substitution  # noqa: F401
