"""Factorisations and Fourier transforms, which the CPU leaves to NumPy and a GPU to NVIDIA's libraries."""

import numpy as np
import pytest
from harness import refused, run_python
from numerics import EPS, INVALID, assert_close, call_on_arrays, maker, noise

import aclnn_gpu as ag

torch = pytest.importorskip("torch")


@pytest.mark.parametrize(
    ("name", "flags", "fault", "expected"),
    [
        ("Inverse", (), 0, torch.inverse),
        ("LinalgCholesky", (False,), -1, torch.linalg.cholesky),
    ],
)
def test_a_bad_matrix_spoils_only_its_own_result(name, flags, fault, expected):
    x = np.random.default_rng(0).random((2, 3, 4, 4), "f4")
    x = x + x.mT + 9 * np.eye(4, dtype="f4")
    is_bad = np.arange(6).reshape(2, 3) % 4 == 1
    x[is_bad] = fault
    result = ag.call(name, ag.asarray(x), *flags).numpy()
    np.testing.assert_allclose(result[~is_bad], expected(torch.from_numpy(x[~is_bad]).double()), rtol=1e-6)
    assert not any(np.isfinite(spoilt).all() for spoilt in result[is_bad])


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 2, 2)])
@pytest.mark.parametrize("mode", ["reduced", "complete"])
def test_qr_of_nothing(shape, mode):
    outs = ag.call("LinalgQr", ag.asarray(np.zeros(shape, "f4")), int(mode == "complete"))
    for out, expected in zip(outs, torch.linalg.qr(torch.zeros(shape), mode), strict=True):
        np.testing.assert_array_equal(out.numpy(), expected.numpy(), strict=True)


@pytest.mark.parametrize("dtype", ["f8", "c8"])
def test_a_repeated_row_gives_a_determinant_of_exactly_0(program, dtype):
    x = noise((3, 40, 40), dtype)
    x[0, 31], x[1, 0] = x[0, 2], x[1, 39]
    x[1, 0, 5], x[1, 39, 5] = 0.0, -0.0
    sign, logarithm = call_on_arrays("Slogdet", x)
    assert sign[:2].tolist() == [0, 0] and logarithm[:2].tolist() == [-np.inf] * 2
    np.testing.assert_allclose([sign[2], logarithm[2]], np.linalg.slogdet(x[2].astype("c16")), 1e-6)


def test_the_determinant_of_nan_has_no_sign(program):
    assert np.isnan(call_on_arrays("Slogdet", np.full((3, 3), np.nan))).all()


def test_a_long_triangular_system_beside_a_singular_one(program):
    a, b = noise((2, 150, 150), "f8") + 50 * np.eye(150), noise((150, 3), "f8")
    a[1, 70, 70] = 0
    x = call_on_arrays("TriangularSolve", b, a, False, False, False)[0]
    np.testing.assert_allclose(np.tril(a[0]) @ x[0], b, atol=1e-12)
    assert not np.isfinite(x[1, 70]).any()


@pytest.mark.slow
@pytest.mark.backend("cpu")
def test_a_fork_while_lapack_is_at_work():
    code = """
        import os
        import aclnn_gpu as ag
        x = np.random.default_rng(0).random((400, 400), "f4") + 400 * np.eye(400, dtype="f4")
        on_device = ag.asarray(x)
        for _ in range(5):
            inverses = [ag.call("Inverse", on_device) for _ in range(4)]
            if not (child := os.fork()):
                os._exit(int(abs(np.linalg.inv(x) @ x - np.eye(400)).max() > 1e-5))
            assert os.waitpid(child, 0)[1] == 0
            assert abs(inverses[-1].numpy() @ x - np.eye(400)).max() < 1e-5
    """
    run_python(code)


@pytest.mark.backend("cpu")
def test_large_matrices(program):
    x = noise((300, 300))
    exact = torch.tensor(x).double()
    for actual, expected in zip(
        (call_on_arrays("Inverse", x), *call_on_arrays("Slogdet", x), *call_on_arrays("LinalgQr", x, 0)),
        (exact.inverse(), *exact.slogdet(), *torch.linalg.qr(exact)),
        strict=True,
    ):
        assert_close(actual, expected.numpy(), EPS * expected.abs().max().item())


def test_qr_of_numbers_whose_squares_are_out_of_range(program):
    x = noise((2, 4, 3), "f8") * np.array([1e200, 1e-200])[:, None, None]
    for actual, expected in zip(call_on_arrays("LinalgQr", x, 0), np.linalg.qr(x), strict=True):
        np.testing.assert_allclose(actual, expected, 1e-12)


def test_the_order_of_a_matrix_is_limited(program):
    x = maker(program)(0, 1025, 1025)
    refused(program.prepare("Inverse", x, x), INVALID, "self", "at most 1024")
