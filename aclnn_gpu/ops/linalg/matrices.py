"""Batches of matrices, which are worked on in the workspace, in 64 bits: by LAPACK, or in a few steps a column."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from ...core.dtypes import C64, C128, F32, F64, Category
from ...core.layout import Shape
from ...core.status import invalid
from ...formula import Complex, Element, Numeric, Value
from ...formula.analytic import magnitude
from ...steps import Routine, Step, View, copy, mapping
from ..arguments import TensorArgument
from ..checks import require_dtypes, require_least_rank
from ..slices import Slices
from ..support import BUT_310B, Support

OF_SOLVERS = Support((F32, F64, C64, C128), BUT_310B)
GREATEST_ORDER = 1024  # which bounds a plan
ALL = slice(None)

_Solver = Callable[[np.ndarray], Sequence[np.ndarray]]


def require_matrices(tensor: TensorArgument, support: Support, is_square: bool = True) -> int:
    """Checks a batch of matrices, and returns the length of their diagonal."""
    require_dtypes(support.here, tensor)
    require_least_rank(2, tensor)
    order, longer = sorted(tensor.shape[-2:])
    if is_square and order != longer:
        raise invalid(f"{tensor.name} has shape {list(tensor.shape)}; its last two sizes must be equal")
    if order > GREATEST_ORDER:
        raise invalid(
            f"{tensor.name} has shape {list(tensor.shape)}; here a diagonal may have at most {GREATEST_ORDER} elements"
        )
    return order


def working_room(model: TensorArgument | View, shape: Shape) -> View:
    return View.scratch(C128 if model.dtype.category is Category.COMPLEX else F64, shape)


def factorise(matrices: View, outs: Sequence[View], solve: _Solver, in_steps: Callable[..., list[Step]]) -> list[Step]:
    """Plans a factorisation.

    `solve` returns the outputs' arrays. `in_steps` takes working copies of the matrices and the outputs.
    """
    work, *results = (working_room(matrices, view.shape) for view in (matrices, *outs))
    routine = Routine(tuple(results), (work,), functools.partial(_solve_each, solve), in_steps)
    return [copy(work, matrices), routine, *map(copy, outs, results)]


def _solve_each(solve: _Solver, matrices: np.ndarray, *outs: np.ndarray) -> None:
    """NumPy gives up a whole batch for one bad matrix, so this halves it until that one alone gives NaN."""
    try:
        results: Sequence[np.ndarray | float] = solve(matrices)
    except np.linalg.LinAlgError:
        if math.prod(batch := matrices.shape[:-2]) > 1:
            halves = (np.array_split(array, 2, batch.index(max(batch))) for array in (matrices, *outs))
            for half in zip(*halves, strict=True):
                _solve_each(solve, *half)
            return
        results = [math.nan] * len(outs)
    for out, result in zip(outs, results, strict=True):
        out[...] = result


def block(matrices: View, rows: slice | int, columns: slice | int) -> View:
    """Some rows and columns of each matrix. A single row or column keeps its dimension."""
    for dim, part in enumerate((rows, columns), len(matrices.shape) - 2):
        matrices = matrices.sliced(dim, part if isinstance(part, slice) else slice(part, part + 1))
    return matrices


def columns_of(matrices: View) -> Slices:
    return Slices(matrices, [len(matrices.shape) - 2])


def row_numbers(matrices: View) -> View:
    return View.positions(matrices.shape, len(matrices.shape) - 2)


def column_numbers(matrices: View) -> View:
    return View.positions(matrices.shape, len(matrices.shape) - 1)


def fill_identity(matrices: View) -> Step:
    return mapping(Value.__eq__, matrices, row_numbers(matrices), column_numbers(matrices))


def constant(number: float, model: Numeric) -> Numeric:
    if isinstance(model, Complex):
        return Complex(model.real.like(number), model.real.like(0))
    return model.like(number)


def conjugate(x: Numeric) -> Numeric:
    return Complex(x.real, -x.imag) if isinstance(x, Complex) else x


def modulus(x: Element) -> Value:
    return magnitude(x) if isinstance(x, Complex) else abs(x)
