"""Products of matrices and vectors."""

from . import fourier, matmul, transposed, vector_products, weights  # noqa: F401
