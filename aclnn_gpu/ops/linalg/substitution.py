"""Triangular systems."""

from ...core.layout import broadcast_shape
from ...core.status import invalid
from ...formula import Numeric, total
from ...steps import Step, copy
from ..arguments import TensorArgument
from ..checks import require_least_rank, require_result, require_same_dtype
from ..declaration import operator
from .matrices import ALL, OF_SOLVERS, block, columns_of, require_matrices, working_room


@operator(
    "TriangularSolve",
    "const aclTensor *self, const aclTensor *A, bool upper, bool transpose, bool unitriangular, aclTensor *xOut, "
    "aclTensor *mOut",
    OF_SOLVERS,
)
def triangular_solve(
    b: TensorArgument,
    a: TensorArgument,
    is_upper: bool,
    transposes: bool,
    has_unit_diagonal: bool,
    x: TensorArgument,
    a_copy: TensorArgument,
) -> list[Step]:
    """The X for which a triangle of A, or its transpose, times X is self; and a broadcast copy of A."""
    order = require_matrices(a, OF_SOLVERS)
    require_same_dtype(b, a)
    require_least_rank(2, b)
    batch = broadcast_shape(a.shape[:-2], b.shape[:-2])
    if batch is None or b.shape[-2] != order:
        raise invalid(
            f"self has shape {list(b.shape)} and A has shape {list(a.shape)}; "
            "they must have as many rows, and their batches must broadcast together"
        )
    solution = working_room(b, require_result(x, b, (*batch, *b.shape[-2:])).shape)
    require_result(a_copy, a, (*batch, order, order))

    matrix, steps = a.view.transposed() if transposes else a.view, list[Step]()
    is_backward = is_upper != transposes
    for row in range(order)[:: -1 if is_backward else 1]:
        known = slice(row + 1, None) if is_backward else slice(row)
        diagonal = None if has_unit_diagonal else block(matrix, row, row)
        terms = (block(matrix, row, known).transposed(), block(b.view, row, ALL), diagonal)
        outs = [block(solution, row, ALL)]
        steps += columns_of(block(solution, known, ALL)).reduce(_next_row, outs, *terms, compute=solution.dtype)
    return [*steps, copy(a_copy.view, a.view), copy(x.view, solution)]


def _next_row(known: Numeric, coefficient: Numeric, b: Numeric, diagonal: Numeric | None) -> Numeric:
    rest = b - total(coefficient * known)
    return rest if diagonal is None else rest / diagonal
