"""Each kind of Routine in NumPy. A function takes the arrays of the step's inputs, and then those of its outputs."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ...steps.routines import Cholesky, Determinant, Fourier, Inversion, Qr, Routine, Svd, TriangularSolve

_SOLVED_ROWS = 64


def _solve_each(solve: Callable[[np.ndarray], Sequence[np.ndarray]], x: np.ndarray, *outs: np.ndarray) -> None:
    """NumPy gives up a whole batch for one bad matrix, so this halves it until that one alone fails.

    The first output is the failures, and `solve` returns the others.
    """
    try:
        results: Sequence[np.ndarray | int] = [0, *solve(x)]
    except np.linalg.LinAlgError:
        if math.prod(batch := x.shape[:-2]) > 1:
            halves = (np.array_split(array, 2, batch.index(max(batch))) for array in (x, *outs))
            for half in zip(*halves, strict=True):
                _solve_each(solve, *half)
            return
        results = [1] * len(outs)
    for out, result in zip(outs, results, strict=True):
        out[...] = result


def _invert(x: np.ndarray, failures: np.ndarray, inverses: np.ndarray) -> None:
    _solve_each(lambda x: [np.linalg.inv(x)], x, failures, inverses)


def _determinant(x: np.ndarray, signs: np.ndarray, logarithms: np.ndarray) -> None:
    signs[..., 0, 0], logarithms[..., 0, 0] = np.linalg.slogdet(x)
    signs[np.isnan(logarithms)] = math.nan  # NumPy gives a real one the sign 1 or -1


def _cholesky(x: np.ndarray, failures: np.ndarray, factors: np.ndarray) -> None:
    _solve_each(lambda x: [np.linalg.cholesky(x)], x, failures, factors)


def _qr(x: np.ndarray, r: np.ndarray, q: np.ndarray | None = None) -> None:
    if q is None:
        triangle = np.asarray(np.linalg.qr(x, "r"))
    else:
        q[...], triangle = np.linalg.qr(x, "complete" if q.shape[-1] == q.shape[-2] else "reduced")
    r[..., : triangle.shape[-2], :] = triangle


def _svd(x: np.ndarray, failures: np.ndarray, values: np.ndarray, *vectors: np.ndarray) -> None:
    def decompose(x: np.ndarray) -> list[np.ndarray]:
        if not vectors:
            return [np.linalg.svdvals(x)[..., None, :]]
        u, sigma, adjoint = np.linalg.svd(x, full_matrices=vectors[0].shape[-1] == x.shape[-2])
        return [sigma[..., None, :], u, adjoint]

    _solve_each(decompose, x, failures, values, *vectors)


def _solve_triangular(a: np.ndarray, b: np.ndarray, x: np.ndarray) -> None:
    """NumPy has only the general solver, which finds nothing to pivot here. Small blocks keep its LU cheap."""
    failures = np.empty((*a.shape[:-2], 1, 1), bool)
    for start in reversed(range(0, a.shape[-1], _SOLVED_ROWS)):
        rows, known = slice(start, start + _SOLVED_ROWS), slice(start + _SOLVED_ROWS, None)
        systems = np.concatenate([a[..., rows, rows], b[..., rows, :] - a[..., rows, known] @ x[..., known, :]], -1)
        _solve_each(_solve_augmented, systems, failures, x[..., rows, :])
        np.copyto(x[..., rows, :], math.nan, where=failures)


def _solve_augmented(systems: np.ndarray) -> list[np.ndarray]:
    order = systems.shape[-2]
    return [np.linalg.solve(systems[..., :order], systems[..., order:])]


def _transform(x: np.ndarray, spectra: np.ndarray) -> None:
    (np.fft.fft if np.iscomplexobj(x) else np.fft.rfft)(x, out=spectra)


FUNCTIONS: dict[type[Routine], Callable[..., None]] = {
    Inversion: _invert,
    Determinant: _determinant,
    Cholesky: _cholesky,
    Qr: _qr,
    Svd: _svd,
    TriangularSolve: _solve_triangular,
    Fourier: _transform,
}
