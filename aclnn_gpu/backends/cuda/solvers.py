"""The calls of cuSOLVER and cuBLAS on dense column-major matrices, whose leading dimension is their height.

Each function takes Handles, its constants and then addresses, as a LibraryCall has them. Those that go through a batch
one matrix at a time have a partner that gives the size of their workspace, in elements.
"""

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

from ...core.division import round_up
from .library_calls import Handles, Library

WORKSPACE_ALIGNMENT = 256  # as cudaMalloc's

_NOT_TRANSPOSED = _LEFT = _NOT_UNIT = _LOWER = 0
_UPPER = 1
_INT_BYTES, _REAL_BYTES = 4, 8
_ONE = (ctypes.c_double * 4)()  # with room for a complex 1 at a multiple of 16
_ONE_ADDRESS = round_up(ctypes.addressof(_ONE), 16)
ctypes.c_double.from_address(_ONE_ADDRESS).value = 1


class MatrixBatch(NamedTuple):
    count: int  # type: ignore[assignment]
    rows: int
    columns: int
    is_complex: bool

    @property
    def itemsize(self) -> int:
        return _REAL_BYTES << self.is_complex

    def at(self, address: int, number: int, columns: int | None = None) -> int:
        """The address of one matrix of this batch, or of one like it with so many columns."""
        return address + number * self.rows * (self.columns if columns is None else columns) * self.itemsize

    def typed(self, library: Library, name: str) -> Callable[..., Any]:
        """The library's function for this dtype."""
        return getattr(library, "z" + name.replace("orgqr", "ungqr") if self.is_complex else "d" + name)  # type: ignore[no-any-return]


def with_workspace(
    handles: Handles,
    solve: Callable[..., None],
    find_size: Callable[..., int],
    room: int,
    constants: tuple[Any, ...],
    workspace: int,
    *addresses: int,
) -> None:
    """Calls `solve` with a workspace and its size before the addresses. The first constant is a MatrixBatch.

    The room is what one device asked for in the first phase. Another kind of card may want more.
    """
    size = find_size(handles, *constants)

    def use(address: int) -> None:
        solve(handles, *constants, address, size, *addresses)

    if size <= room:
        use(round_up(workspace, WORKSPACE_ALIGNMENT))
    else:
        handles.with_temporary(size * constants[0].itemsize, use)


def lu_size(handles: Handles, x: MatrixBatch) -> int:
    return int(x.typed(handles.cusolver, "getrf_bufferSize")(x.rows, x.rows, 0, x.rows))


def lu_each(handles: Handles, x: MatrixBatch, work: int, size: int, a: int, pivots: int, failures: int) -> None:
    getrf, n = x.typed(handles.cusolver, "getrf"), x.rows
    for k in range(x.count):
        getrf(n, n, x.at(a, k), n, work, pivots + k * n * _INT_BYTES, failures + k * _INT_BYTES)


def lu_batched(handles: Handles, x: MatrixBatch, pointers: int, pivots: int, failures: int, *_: int) -> None:
    x.typed(handles.cublas, "getrfBatched")(x.rows, pointers, x.rows, pivots, failures, x.count)


def solve_each(handles: Handles, x: MatrixBatch, lu: int, pivots: int, sides: int, info: int) -> None:
    getrs, n = x.typed(handles.cusolver, "getrs"), x.rows
    for k in range(x.count):
        getrs(_NOT_TRANSPOSED, n, n, x.at(lu, k), n, pivots + k * n * _INT_BYTES, x.at(sides, k), n, info)


def invert_batched(handles: Handles, x: MatrixBatch, lu: int, pivots: int, outs: int, failures: int, *_: int) -> None:
    x.typed(handles.cublas, "getriBatched")(x.rows, lu, x.rows, pivots, outs, x.rows, failures, x.count)


def cholesky_size(handles: Handles, x: MatrixBatch) -> int:
    return int(x.typed(handles.cusolver, "potrf_bufferSize")(_LOWER, x.rows, 0, x.rows))


def cholesky_each(handles: Handles, x: MatrixBatch, work: int, size: int, a: int, failures: int) -> None:
    potrf = x.typed(handles.cusolver, "potrf")
    for k in range(x.count):
        potrf(_LOWER, x.rows, x.at(a, k), x.rows, work, size, failures + k * _INT_BYTES)


def cholesky_batched(handles: Handles, x: MatrixBatch, pointers: int, failures: int, *_: int) -> None:
    x.typed(handles.cusolver, "potrfBatched")(_LOWER, x.rows, pointers, x.rows, failures, x.count)


def reflect_size(handles: Handles, x: MatrixBatch) -> int:
    return int(x.typed(handles.cusolver, "geqrf_bufferSize")(x.rows, x.columns, 0, x.rows))


def reflect_each(handles: Handles, x: MatrixBatch, work: int, size: int, a: int, taus: int, info: int) -> None:
    geqrf, pitch = x.typed(handles.cusolver, "geqrf"), min(x.rows, x.columns) * x.itemsize
    for k in range(x.count):
        geqrf(x.rows, x.columns, x.at(a, k), x.rows, taus + k * pitch, work, size, info)


def basis_size(handles: Handles, q: MatrixBatch, order: int) -> int:
    return int(q.typed(handles.cusolver, "orgqr_bufferSize")(q.rows, q.columns, order, 0, q.rows, 0))


def basis_each(
    handles: Handles, q: MatrixBatch, order: int, work: int, size: int, a: int, taus: int, info: int
) -> None:
    """Turns the `order` reflections in the first columns of each matrix into Q."""
    orgqr = q.typed(handles.cusolver, "orgqr")
    for k in range(q.count):
        orgqr(q.rows, q.columns, order, q.at(a, k), q.rows, taus + k * order * q.itemsize, work, size, info)


def svd_size(handles: Handles, x: MatrixBatch, width: int) -> int:
    return int(x.typed(handles.cusolver, "gesvd_bufferSize")(x.rows, x.columns))


def svd_each(
    handles: Handles,
    x: MatrixBatch,
    width: int,
    work: int,
    size: int,
    a: int,
    failures: int,
    values: int,
    u: int = 0,
    adjoint: int = 0,
) -> None:
    """U has `width` columns, and 0 asks for no vectors."""
    gesvd, m, n = x.typed(handles.cusolver, "gesvd"), x.rows, x.columns
    job = ord("N" if not width else "A" if width == m else "S")
    for k in range(x.count):
        vectors = (x.at(u, k, width), m, adjoint and adjoint + k * n * n * x.itemsize, n)
        sigma, failure = values + k * n * _REAL_BYTES, failures + k * _INT_BYTES
        gesvd(job, job, m, n, x.at(a, k), m, sigma, *vectors, work, size, 0, failure)


def jacobi_size(handles: Handles, x: MatrixBatch, has_vectors: bool) -> int:
    find, m, n = x.typed(handles.cusolver, "gesvdjBatched_bufferSize"), x.rows, x.columns
    return int(find(has_vectors, m, n, 0, m, 0, 0, m, 0, n, handles.jacobi_parameters, x.count))


def jacobi_batched(
    handles: Handles,
    x: MatrixBatch,
    has_vectors: bool,
    work: int,
    size: int,
    a: int,
    failures: int,
    values: int,
    u: int,
    v: int,
) -> None:
    """U and V are square, and must be there even if they are not wanted."""
    gesvdj, m, n = x.typed(handles.cusolver, "gesvdjBatched"), x.rows, x.columns
    gesvdj(has_vectors, m, n, a, m, values, u, m, v, n, work, size, failures, handles.jacobi_parameters, x.count)


def substitute_each(handles: Handles, x: MatrixBatch, triangles: int, sides: int) -> None:
    trsm = x.typed(handles.cublas, "trsm")
    for k in range(x.count):
        trsm(*_triangular_form(x), x.at(triangles, k, x.rows), x.rows, x.at(sides, k), x.rows)


def substitute_batched(handles: Handles, x: MatrixBatch, triangles: int, sides: int, *_: int) -> None:
    x.typed(handles.cublas, "trsmBatched")(*_triangular_form(x), triangles, x.rows, sides, x.rows, x.count)


def _triangular_form(x: MatrixBatch) -> tuple[int, ...]:
    return _LEFT, _UPPER, _NOT_TRANSPOSED, _NOT_UNIT, x.rows, x.columns, _ONE_ADDRESS
