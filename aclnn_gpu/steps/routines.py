"""Steps that a library runs: LAPACK and NumPy's FFT on the CPU, and cuSOLVER, cuBLAS and cuFFT on a GPU."""

import math
from dataclasses import dataclass

from ..core.dtypes import DType
from ..core.layout import Shape
from .kinds import Step
from .views import View


def column_major(dtype: DType, shape: Shape) -> View:
    """Scratch for a batch of matrices, laid out as LAPACK wants them."""
    return View.scratch(dtype, (*shape[:-2], shape[-1], shape[-2])).transposed()


@dataclass(eq=False)
class Routine(Step):
    """Work for a library. Every view is a whole piece of scratch, and the inputs may be spoilt."""

    @property
    def is_empty(self) -> bool:
        return any(0 in view.shape for view in self.inputs)


@dataclass(eq=False)
class Fourier(Routine):
    """The unscaled transform of each row. Both views are row-major, and a real row gets the first half and one."""


@dataclass(eq=False)
class MatrixRoutine(Routine):
    """A Routine on batches of `column_major` matrices, of f64 or c128.

    An output called `failures` has an i32 for each matrix. Where that is not 0, the other results are undefined.
    """

    @property
    def count(self) -> int:
        return math.prod(self.inputs[0].shape[:-2])


@dataclass(eq=False)
class Inversion(MatrixRoutine):
    """The outputs are the failures and the inverses."""


@dataclass(eq=False)
class Determinant(MatrixRoutine):
    """The outputs are the signs and, in f64, the logarithms of the sizes. A pivot of 0 gives 0 and -inf."""


@dataclass(eq=False)
class Cholesky(MatrixRoutine):
    """Factorises lower triangles in place. The outputs are the failures and the input, whose upper part is spoilt."""


@dataclass(eq=False)
class Qr(MatrixRoutine):
    """Leaves R in the upper triangle of the input, which is the first output. Any second gets so many columns of Q."""


@dataclass(eq=False)
class Svd(MatrixRoutine):
    """Decomposes finite matrices that have at least as many rows as columns.

    The outputs are the failures, a row of singular values in f64, and perhaps U, full or not, and the adjoint of V.
    """


@dataclass(eq=False)
class TriangularSolve(MatrixRoutine):
    """Solves in place. The inputs are upper triangular matrices and the right-hand sides, which are the output too."""
