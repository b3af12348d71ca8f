"""Singular vectors are not unique, so they are judged by what they must satisfy."""

import numpy as np
import pytest
from harness import refused
from numerics import TASK_FAILED

import aclnn_gpu as ag
from aclnn_gpu import acl


def adjoint(x):
    return x.conj().swapaxes(-1, -2)


def matrices(rows, columns, is_complex):
    """Ordinary, of half rank, with values from 1 to 1e-16, of rank 1, zero, and too large to be squared."""
    generator, order = np.random.default_rng(0), min(rows, columns)

    def draw(*shape):
        return generator.normal(size=shape) + (1j * generator.normal(size=shape) if is_complex else 0)

    u, v = (np.linalg.qr(draw(size, order)).Q for size in (rows, columns))
    spectra = (np.arange(order) % 2, np.logspace(0, -16, order))
    x = draw(rows, columns)
    return np.stack([x, *(u * spectrum @ adjoint(v) for spectrum in spectra), x**0, x * 0, x * 1e200])


@pytest.mark.parametrize(
    ("rows", "columns", "is_complex", "is_full"),
    [
        (1, 3, False, True),
        (4, 7, True, True),
        (7, 4, False, False),
        (15, 15, False, False),
        (3, 33, True, False),
        (33, 3, False, True),
    ],
)
def test_the_factors_are_orthonormal_and_give_the_matrix(rows, columns, is_complex, is_full):
    x, order = matrices(rows, columns, is_complex), min(rows, columns)
    sigma, u, v = (out.numpy() for out in ag.call("Svd", ag.asarray(x), is_full, True))
    bound = 1e-13 * abs(x).max((1, 2), keepdims=True)
    assert (abs(sigma - np.linalg.svdvals(x))[:, None] <= bound).all()
    assert (abs(u[..., :order] * sigma[:, None] @ adjoint(v[..., :order]) - x) <= bound).all()
    for factor, size in ((u, rows), (v, columns)):
        assert abs(adjoint(factor) @ factor - np.eye(size if is_full else order)).max() < 1e-13


def values_of_failed(program, x, place):
    sigma, unused = program.output(x.shape[:-1], x.dtype), program.output(0, x.dtype)
    program.queue("Svd", program.tensor(x), False, False, sigma, unused, unused)
    refused(acl.aclrtSynchronizeStream(program.stream), TASK_FAILED, "aclnnSvd", f"input{place} did not converge")
    return sigma.read()


@pytest.mark.parametrize("fault", [np.inf, np.nan])
@pytest.mark.parametrize("order", [1, 4])
def test_a_matrix_that_is_not_finite_is_reported_and_spoils_no_other(program, fault, order):
    x = np.random.default_rng(0).random((2, 3, order, order), "f4")
    expected = np.linalg.svdvals(x.astype("f8"))
    x[1, 2, 0, 0] = fault
    expected[1, 2] = np.nan
    np.testing.assert_allclose(values_of_failed(program, x, [1, 2]), expected, rtol=1e-6)


@pytest.mark.backend("cpu")
def test_a_failure_of_lapack_is_reported(program, monkeypatch):
    def fail(x):
        raise np.linalg.LinAlgError

    monkeypatch.setattr(np.linalg, "svdvals", fail)
    assert np.isnan(values_of_failed(program, np.eye(3), "")).all()
