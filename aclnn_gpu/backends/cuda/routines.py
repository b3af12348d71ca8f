"""Turns each kind of Routine into library calls, and the steps that our kernels run around them."""

import math
from collections.abc import Callable, Hashable

from ...core.dtypes import C128, I32, I64, INDEX, Category
from ...core.layout import Layout
from ...core.status import invalid
from ...formula import Complex, Element, Value, log, total, where
from ...formula.analytic import magnitude
from ...formula.complex import conjugate, joined, parts
from ...formula.folds import greatest, product
from ...steps import Buffer, View, copy, mapping, reduction
from ...steps.building import identity
from ...steps.routines import (
    Cholesky,
    Determinant,
    Fourier,
    Inversion,
    MatrixRoutine,
    Qr,
    Routine,
    Svd,
    TriangularSolve,
    column_major,
)
from ..interface import Part
from . import solvers
from .library_calls import MOST_INT, Handles, Libraries, library_call
from .solvers import MatrixBatch

_MOST_BATCHED_ORDER = 256  # beyond it one matrix keeps a card busy, and the routines for one are the faster
_MOST_JACOBI_ORDER = 32  # gesvdjBatched's own limit


def with_libraries(step: Routine, libraries: Libraries) -> list[Part]:
    if isinstance(step, Fourier):
        return [_fourier(step, libraries)]
    assert isinstance(step, MatrixRoutine)
    if (most := max(step.count, *(math.prod(x.shape[-2:]) for x in (*step.inputs, *step.outs)))) > MOST_INT:
        raise invalid(f"the call has {most} matrices, or elements in one; on a GPU it may have at most {MOST_INT}")
    libraries.require("cuSOLVER")  # first, since pip installs cuBLAS with it
    libraries.require("cuBLAS")
    match step:
        case TriangularSolve():
            return _triangular_solve(step)
        case Inversion():
            return _inversion(step, libraries)
        case Determinant():
            return _determinant(step, libraries)
        case Cholesky():
            return _cholesky(step, libraries)
        case Qr():
            return _qr(step, libraries)
    assert isinstance(step, Svd)
    return _svd(step, libraries)


def _batch_of(matrices: View) -> MatrixBatch:
    *batch, rows, columns = matrices.shape
    return MatrixBatch(math.prod(batch), rows, columns, matrices.dtype is C128)


def _is_batched(x: MatrixBatch) -> bool:
    return x.count > 1 and x.rows <= _MOST_BATCHED_ORDER


def _pointers_to(matrices: View) -> tuple[Buffer, Part]:
    """A table of each matrix's address, which batched routines take, and the step that fills it on the device."""
    x = _batch_of(matrices)
    table, addresses = View.scratch(I64, (x.count,)), View(matrices.buffer, Layout(INDEX, (x.count,), (x.at(0, 1),)))
    return table.buffer, mapping(identity, table, addresses)


def _with_workspace(
    libraries: Libraries,
    solve: Callable[..., None],
    find_size: Callable[..., int],
    constants: tuple[MatrixBatch, *tuple[Hashable, ...]],
    *views: View,
) -> Part:
    room = libraries.ask(lambda handles: find_size(handles, *constants))
    workspace = Buffer(room * constants[0].itemsize + solvers.WORKSPACE_ALIGNMENT)
    buffers = (view.buffer for view in views)
    return library_call(solvers.with_workspace, (solve, find_size, room, constants), workspace, *buffers)


def _lu(matrices: View, failures: View, libraries: Libraries) -> tuple[list[Part], View, Buffer | None]:
    """The parts that factorise in place; a column of pivots for each matrix; and the table of pointers, if any."""
    x, pivots = _batch_of(matrices), View.scratch(I32, (*matrices.shape[:-1], 1))
    if not _is_batched(x):
        call = _with_workspace(libraries, solvers.lu_each, solvers.lu_size, (x,), matrices, pivots, failures)
        return [call], pivots, None
    table, filling = _pointers_to(matrices)
    call = library_call(solvers.lu_batched, (x,), table, pivots.buffer, failures.buffer, matrices.buffer)
    return [filling, call], pivots, table


def _inversion(step: Inversion, libraries: Libraries) -> list[Part]:
    (failures, inverses), (lu,) = step.outs, step.inputs
    (steps, pivots, table), x = _lu(lu, failures, libraries), _batch_of(lu)
    unused = View.scratch(I32, (x.count,)).buffer  # the factorisation has already found the singular matrices
    if table:
        outs, filling = _pointers_to(inverses)
        reached = (lu.buffer, inverses.buffer)
        return [
            *steps,
            filling,
            library_call(solvers.invert_batched, (x,), table, pivots.buffer, outs, unused, *reached),
        ]
    places = (View.positions(lu.shape, len(lu.shape) - dim) for dim in (2, 1))
    call = library_call(solvers.solve_each, (x,), lu.buffer, pivots.buffer, inverses.buffer, unused)
    return [*steps, mapping(Value.__eq__, inverses, *places), call]


def _determinant(step: Determinant, libraries: Libraries) -> list[Part]:
    (lu,), down = step.inputs, len(step.inputs[0].shape) - 2
    steps, pivots, _ = _lu(lu, View.scratch(I32, (step.count,)), libraries)
    diagonals = View(lu.buffer, Layout(lu.dtype, pivots.shape, (*lu.layout.strides[:-2], lu.shape[-1] + 1, 0)))
    rows = View.positions(pivots.shape, down)
    return [*steps, reduction(_sign_and_logarithm, list(step.outs), [down], diagonals, pivots, rows)]


def _sign_and_logarithm(x: Element, pivot: Value, row: Value) -> list[Element]:
    size = magnitude(x) if isinstance(x, Complex) else abs(x)
    is_singular = greatest(size == 0)  # and then the rest of the diagonal may be NaN
    swap = where(pivot.cast(I64) == row + 1, size.like(1), -1)  # LAPACK counts rows from 1
    sign = product(x / size * swap)  # type: ignore[type-var]
    zeroed = joined(*(where(is_singular, 0, part) for part in parts(sign)))
    return [zeroed, where(is_singular, -math.inf, total(log(size)) + 0)]


def _cholesky(step: Cholesky, libraries: Libraries) -> list[Part]:
    failures, matrices = step.outs
    if not _is_batched(x := _batch_of(matrices)):
        return [_with_workspace(libraries, solvers.cholesky_each, solvers.cholesky_size, (x,), matrices, failures)]
    table, filling = _pointers_to(matrices)
    return [filling, library_call(solvers.cholesky_batched, (x,), table, failures.buffer, matrices.buffer)]


def _qr(step: Qr, libraries: Libraries) -> list[Part]:
    """CuPy binds no batched QR."""
    work, *bases = step.outs
    x, across = _batch_of(work), len(work.shape) - 1
    order = min(x.rows, x.columns)
    taus, info = View.scratch(work.dtype, (x.count, order)), View.scratch(I32, ())
    steps = [_with_workspace(libraries, solvers.reflect_each, solvers.reflect_size, (x,), work, taus, info)]
    for q in bases:
        steps.append(copy(q.narrowed(across, 0, order), work.narrowed(across, 0, order)))
        constants = (_batch_of(q), order)
        steps.append(_with_workspace(libraries, solvers.basis_each, solvers.basis_size, constants, q, taus, info))
    return steps


def _svd(step: Svd, libraries: Libraries) -> list[Part]:
    (work,), (failures, values, *vectors) = step.inputs, step.outs
    x, width = _batch_of(work), vectors[0].shape[-1] if vectors else 0
    if x.count == 1 or x.rows > _MOST_JACOBI_ORDER:
        return [_with_workspace(libraries, solvers.svd_each, solvers.svd_size, (x, width), work, *step.outs)]
    u, v = (column_major(work.dtype, (*work.shape[:-2], size, size)) for size in (x.rows, x.columns))
    views = (work, failures, values, u, v)
    steps = [_with_workspace(libraries, solvers.jacobi_batched, solvers.jacobi_size, (x, bool(vectors)), *views)]
    if vectors:
        steps.append(copy(vectors[0], u.narrowed(len(u.shape) - 1, 0, width)))
        steps.append(mapping(conjugate, vectors[1], v.transposed()))
    return steps


def _triangular_solve(step: TriangularSolve) -> list[Part]:
    x, buffers = _batch_of(step.outs[0]), [view.buffer for view in step.inputs]
    if not _is_batched(x):
        return [library_call(solvers.substitute_each, (x,), *buffers)]
    tables, fillings = zip(*map(_pointers_to, step.inputs), strict=True)
    return [*fillings, library_call(solvers.substitute_batched, (x,), *tables, *buffers)]


def _fourier(step: Fourier, libraries: Libraries) -> Part:
    libraries.require("cuFFT")
    (spectra,), (rows,) = step.outs, step.inputs
    dtypes = (f"{'c' if x.dtype.category is Category.COMPLEX else 'f'}{x.dtype.itemsize}" for x in (rows, spectra))
    return library_call(_transform, (rows.shape[-1], math.prod(rows.shape[:-1]), *dtypes), rows.buffer, spectra.buffer)


def _transform(handles: Handles, points: int, count: int, source: str, target: str, rows: int, spectra: int) -> None:
    handles.transform(points, count, source, target, rows, spectra)
