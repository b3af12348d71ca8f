"""Products of matrices and vectors."""

from . import matmul, vector_products, weights  # noqa: F401
