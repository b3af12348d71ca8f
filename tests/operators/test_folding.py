"""What the examples of reductions, norms and factorisations are too small or too tame to show."""

import numpy as np
import pytest
from harness import assert_same, refused
from numerics import EPS, INVALID, NULL, assert_close, maker, noise

import aclnn_gpu as ag

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("program")


def call(operator, *arguments):
    results = ag.call(operator, *(ag.asarray(x) if isinstance(x, np.ndarray) else x for x in arguments))
    return [np.asarray(x) for x in results if x is not None] if isinstance(results, tuple) else np.asarray(results)


def test_variances_are_taken_about_the_mean():
    x = np.array([30000, 30002, 30004, 30006], "f4")
    assert call("Var", x, (), False, False) == 5
    assert call("BatchNorm", x[:, None], None, None, None, None, True, 0.1, 0.0)[-1] == 5
    assert call("GroupNorm", x[None], None, None, 1, 4, 1, 1, 11.0)[-1] == 0.25


def test_the_rounding_of_the_mean_adds_no_variance():
    rows = np.repeat(np.float32([[0.1], [1234.5678], [3e20]]), 1000, 1)
    assert not call("Std", rows, (1,), 1, False).any()
    assert call("Var", np.float32([2**24, 2**24 + 2]), (), False, False) == 1
    assert call("Var", np.float32([3e38, -1e38]), (), False, False) == np.inf


def test_halves_are_folded_in_f32():
    assert call("Norm", np.array([300, -400], "f2"), 2, (), False) == 500
    assert call("LogSumExp", np.array([60000, 0], "f2"), (), False) == 60000
    assert call("Prod", np.array([1024, 1024, 2**-10], "f2"), "f2") == 1024


def test_log_softmax_of_masked_and_huge_scores():
    x = np.array([[3e38, -np.inf, 3e38], [-1000, 0, -np.inf]], "f4")
    assert_close(call("LogSoftmax", x, 1), [[-np.log(2), -np.inf, -np.log(2)], [-1000, 0, -np.inf]], EPS)


def test_long_slices_keep_their_positions():
    x = np.zeros(40_000, "f4")
    x[[17_000, 39_000]] = 1
    assert [int(result) for result in call("MaxDim", x, 0, False)] == [1, 17_000]
    assert (call("Cummax", x, 0)[1] == torch.tensor(x).cummax(0).indices.numpy()).all()
    assert (call("CumsumV2", x, 0, True, True) == x[::-1].cumsum()[::-1] - x).all()


@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "i8"])
def test_running_extremes_keep_the_last_of_ties_across_vectors(dtype):
    rng = np.random.default_rng(0)
    for length in (15, 16, 17, 48, 131):
        x = rng.integers(-1, 2, (6, length)).cumsum(1).astype(dtype)
        if x.dtype.kind == "f":
            x[0], x[1, [8, -2]], x[2, :9] = rng.choice([0.0, -0.0], length), np.nan, -np.inf
        else:
            x[0], x[1] = np.iinfo(dtype).min, np.iinfo(dtype).max
        for name, reference in (("Cummax", torch.cummax), ("Cummin", torch.cummin)):
            for ours, theirs in zip(call(name, x, 1), reference(torch.tensor(x), 1), strict=True):
                assert_same(ours, theirs.numpy())


@pytest.mark.parametrize(
    ("first", "second"),
    [((5, 3), (33, 3)), ((33, 3), (5, 3)), ((2, 1, 40, 32), (3, 7, 32)), ((4, 3), (40, 3)), ((6, 33), (2, 35, 33))],
    ids=str,
)
def test_distances_whichever_matrix_has_more_rows(first, second):
    a, b = (
        np.random.default_rng(seed).integers(-9, 9, shape).astype("f4") for seed, shape in enumerate((first, second))
    )
    assert_same(call("Cdist", a, b, 1.0, 2), abs(a[..., None, :] - b[..., None, :, :]).sum(-1))


def test_a_correction_needs_no_plan_of_its_own():
    x = np.array([0, 0, 6], "f4")
    assert [call("VarCorrection", x, (), correction, False) for correction in (0, 1, 2, 9)] == [8, 12, 24, np.inf]


def test_an_empty_batch_gives_zero_gradients():
    x, statistic = np.zeros((0, 3), "f4"), np.zeros((0, 1), "f4")
    _, *affine = call("LayerNormBackward", x, x, (3,), statistic, statistic, None, None, (True,) * 3)
    assert np.array_equal(affine, np.zeros((2, 3)))


def test_an_output_that_the_mask_asks_for_is_not_null(program):
    new = maker(program)
    given = (new(2, 3), new(2, 3), (3,), new(2, 1), new(2, 1), None, None, (True, True, False), new(2, 3), None, None)
    refused(program.prepare("LayerNormBackward", *given), NULL, "gradWeightOut")


@pytest.mark.backend("cpu")
def test_matrices_whose_columns_are_cut_into_pieces():
    x = noise((300, 300))
    exact = torch.tensor(x).double()
    for actual, expected in zip(
        (call("Inverse", x), *call("Slogdet", x), *call("LinalgQr", x, 0)),
        (exact.inverse(), *exact.slogdet(), *torch.linalg.qr(exact)),
        strict=True,
    ):
        assert_close(actual, expected.numpy(), EPS * expected.abs().max().item())


def test_qr_of_numbers_whose_squares_are_out_of_range():
    x = noise((2, 4, 3), "f8") * np.array([1e200, 1e-200])[:, None, None]
    for actual, expected in zip(call("LinalgQr", x, 0), np.linalg.qr(x), strict=True):
        np.testing.assert_allclose(actual, expected, 1e-12)


def test_the_order_of_a_matrix_is_limited(program):
    x = maker(program)(0, 1025, 1025)
    refused(program.prepare("Inverse", x, x), INVALID, "self", "at most 1024")
