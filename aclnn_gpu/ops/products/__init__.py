"""Products of matrices and vectors."""

from . import matmul, transposed, vector_products, weights  # noqa: F401
