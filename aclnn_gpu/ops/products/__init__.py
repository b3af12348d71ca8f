"""Products of matrices and vectors."""

from . import fourier, grouped, matmul, transposed, vector_products, weights  # noqa: F401
