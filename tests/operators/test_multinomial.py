import itertools
from fractions import Fraction

import numpy as np
import pytest
import reference
from harness import assert_same, dtypes, ok, refused
from scipy import stats

from aclnn_gpu import acl

FLOATS = dtypes("f2 bf16 f4 f8")
SIGNIFICANCE = 1e-4  # the seeds are fixed, so a test passes or fails for good


def softmax_like(shape, dtype=np.float32):
    rng = np.random.default_rng(5)
    weights = np.exp(rng.normal(0, 3, shape).clip(max=10)) * (rng.random(shape) < 0.9)
    weights[..., -1] += 1e-3
    return weights.astype(dtype)


# Rows, categories and samples, on both sides of each size at which a back end changes its method.
WITH_REPLACEMENT = [
    *[(3, 1, 1), (300, 8, 1), (300, 7, 9), (5, 32, 3), (5, 256, 8), (5, 257, 1), (2, 1000, 700)],
    *[(3, 5000, 2), (3, 5000, 1500), (1, 140_001, 1), (2, 140_001, 1500)],
]
WITHOUT_REPLACEMENT = [
    *[(300, 2, 2), (200, 8, 8), (5, 31, 4), (3, 256, 256), (3, 257, 65), (2, 2048, 64), (2, 2049, 2)],
    *[(2, 3000, 64), (2, 70_001, 5), (2, 1024, 1024), (2, 5003, 5003), (3, 5003, 100), (1, 7000, 1500)],
]


@pytest.mark.parametrize(
    ("rows", "categories", "samples", "replacement"),
    [(*case, True) for case in WITH_REPLACEMENT] + [(*case, False) for case in WITHOUT_REPLACEMENT],
)
def test_indices_are_those_of_the_definition(program, rows, categories, samples, replacement):
    weights = softmax_like((rows, categories))
    actual = program.multinomial(weights, samples, replacement, seed=-3, offset=494)
    assert_same(actual, reference.multinomial(weights, samples, replacement, -3, 494))


@pytest.mark.parametrize(("samples", "replacement"), [(1, False), (400, True), (5, False)])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_every_dtype_at_every_scale(program, dtype, samples, replacement):
    limits = reference.ml_dtypes.finfo(dtype)
    huge, tiny, rng = float(limits.max), float(limits.smallest_subnormal), np.random.default_rng(1)
    rows = [rng.random(1000) * huge, rng.integers(0, 9, 1000) * tiny, np.geomspace(tiny, huge / 2, 1000)]
    rows += [np.where(np.arange(1000) % 300, -0.0, tiny), softmax_like(1000)]
    weights = np.array(rows).astype(dtype)
    expected = reference.multinomial(weights, samples, replacement, 1, 0)
    assert_same(program.multinomial(weights, samples, replacement), expected)


@pytest.mark.parametrize(("samples", "replacement"), [(2, True), (300, True), (9, False), (300, False)])
@pytest.mark.parametrize(("strides", "offset"), [([2601, 1], 1), ([1, 3], 0), ([0, 1], 0)])
def test_strided_weights_and_output(program, strides, offset, samples, replacement):
    weights = np.tile(softmax_like(2600), (3, 1)) if strides[0] == 0 else softmax_like((3, 2600))
    out = program.output((3, samples), np.int64, [2, 7], 3)
    state = program.random_state(4, 10)
    program.run("MultinomialTensor", program.tensor(weights, strides, offset), samples, replacement, *state, -1, out)
    assert_same(out.read(), reference.multinomial(weights, samples, replacement, 4, 9))


@pytest.mark.parametrize(
    ("samples", "replacement", "expected"),
    [
        (1, False, [[470], [88]]),
        (6, True, [[470, 94, 465, 278, 477, 510], [84, 285, 12, 156, 359, 555]]),
        (6, False, [[549, 591, 24, 42, 363, 584], [340, 191, 269, 98, 310, 441]]),
    ],
)
def test_released_results_never_change(program, samples, replacement, expected):
    weights = (np.arange(1200) % 37).astype(np.float32).reshape(2, 600)
    assert program.multinomial(weights, samples, replacement, seed=2024, offset=8).tolist() == expected


def fits(counts, shares):
    return stats.chisquare(counts, np.asarray(shares) / np.sum(shares) * np.sum(counts)).pvalue > SIGNIFICANCE


def test_a_million_samples_follow_the_weights(program):
    weights = np.random.default_rng(0).uniform(0.2, 2, 10_000).astype(np.float32)
    drawn = program.multinomial(weights, 1_000_000, True)
    assert fits(np.bincount(drawn, minlength=weights.size), weights.astype(np.float64))


def test_rows_are_independent(program):
    weights = np.float32([1, 2, 3, 4])
    first, second = program.multinomial(np.tile(weights, (40_000, 1)), 1, True).reshape(-1, 2).T
    assert fits(np.bincount(4 * first + second), np.outer(weights, weights).ravel().astype(np.float64))


def test_every_order_without_replacement_is_as_likely_as_it_should_be(program):
    weights = np.array([1, 2, 3, 5, 8], np.float64)
    orders = np.array(list(itertools.permutations(range(5))))
    shares = (weights[orders] / np.cumsum(weights[orders][:, ::-1], axis=1)[:, ::-1]).prod(axis=1)
    drawn = program.multinomial(np.tile(weights, (30_000, 1)).astype(np.float32), 5, False)
    counts = np.bincount(drawn @ 5 ** np.arange(5), minlength=5**5)[orders @ 5 ** np.arange(5)]
    assert counts.sum() == 30_000
    assert fits(counts, shares)


def test_tiny_weights_keep_their_proportions_once_the_large_are_drawn(program):
    drawn = program.multinomial(np.tile(np.float32([1e-44, 1e38, 0, 3e-44]), (8000, 1)), 4, False)
    assert (drawn[:, 0] == 1).all()
    assert (drawn[:, 3] == 2).all()
    assert fits([(drawn[:, 1] == 0).sum(), (drawn[:, 1] == 3).sum()], np.float32([1e-44, 3e-44]).astype(np.float64))


def test_the_definition_is_within_its_error_bounds():
    """No feasible number of samples could show an error of 2^-20, so it is computed."""
    weights = np.where(np.arange(4096) % 256, np.nextafter(2.0**-30, 0), 1)  # the worst case for rounding
    shares, amounts = reference.tile_tables(weights)
    drawn = [
        Fraction(s, sum(shares)) * int(q) / int(tile.sum())
        for s, tile in zip(shares, amounts, strict=True)
        for q in tile
    ]
    assert 0 < abs(np.array(drawn, float) - weights / weights.sum()).sum() / 2 < 2**-21

    high, low = np.random.default_rng(0).integers(0, 2**32, (2, 500_000), np.uint64)
    high >>= np.arange(high.size, dtype=np.uint64) % 32
    tail = (high >> 1) * 2.0**-32 + (low >> 1 | 1) * 2.0**-63
    exact = np.where(high & 1, -np.log(tail), -np.log1p(-tail))
    assert abs(reference.exponential(high, low) / exact - 1).max() < 2**-21


@pytest.mark.parametrize(
    ("categories", "samples", "replacement"),
    [(7, 1, True), (1000, 2, True), (1000, 400, True), (7, 3, False), (2600, 9, False), (2600, 300, False)],
)
@pytest.mark.parametrize("bad", [-1e-30, np.nan, np.inf, 0])
def test_a_row_without_a_distribution_is_a_task_error(program, bad, categories, samples, replacement):
    weights = softmax_like((3, categories))
    weights[1, -2 if bad else slice(None)] = bad
    out = program.output((3, samples), np.int64)
    program.queue("MultinomialTensor", program.tensor(weights), samples, replacement, *program.random_state(1), 0, out)

    fault = "row 1 of self has a negative, NaN or infinite" if bad else "row 1 of self sums to 0"
    refused(acl.aclrtSynchronizeStream(program.stream), 507018, "aclnnMultinomialTensor", "harness.py:", fault)
    assert_same(out.read(), reference.multinomial(weights, samples, replacement, 1, 0))
    ok(acl.aclrtSynchronizeStream(program.stream))
    assert program.multinomial(np.float32([0, 1]), 1, True) == [1]


def test_no_categories_leaves_the_output_alone(program):
    assert program.multinomial(np.zeros((2, 0), np.float32), 3, True).tolist() == [[77] * 3] * 2


@pytest.mark.parametrize(
    ("shape", "samples", "replacement", "bytes_per_weight"),
    [
        *[((32, 128_000), 1, True, 1), ((64, 32_000), 50, False, 1), ((9000, 8), 1, True, 1.01)],
        *[((9000, 8), 8, False, 0), ((1, 10_000), 10**6, True, 13), ((1, 10**6), 10**6, False, 17)],
    ],
)
def test_workspace_is_in_proportion(program, shape, samples, replacement, bytes_per_weight):
    weights = acl.aclCreateTensor(shape, acl.ACL_FLOAT, None, 0, acl.ACL_FORMAT_ND, None, None)
    out = acl.aclCreateTensor([shape[0], samples], acl.ACL_INT64, None, 0, acl.ACL_FORMAT_ND, None, None)
    size, executor = ok(
        program.prepare("MultinomialTensor", weights, samples, replacement, *program.random_state(0), 0, out)
    )
    ok(acl.aclDestroyAclOpExecutor(executor))
    assert size <= bytes_per_weight * np.prod(shape)


@pytest.mark.parametrize("categories", [257, 259, 775])
@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_the_ends_of_odd_rows_count(program, dtype, categories):
    columns = [0, 1, 2, 6, 254, 255, 256, categories - 2, categories - 1]
    weights = np.full((9 * len(columns), categories), 1e-3, dtype)
    weights[np.arange(len(weights)), np.repeat(columns, 9)] = 1
    assert_same(program.multinomial(weights, 4, True), reference.multinomial(weights, 4, True, 1, 0))


def test_a_zero_weight_is_never_drawn(program):
    weights = program.tensor(np.eye(1, 151_936, dtype=np.float16)[0])
    out = program.output(4096, np.int64)
    program.run("MultinomialTensor", weights, 4096, True, *program.random_state(1), 0, out)
    assert not out.read().any()
    rows = program.output((16, 1), np.int64)
    program.run(
        "MultinomialTensor",
        weights.alias([16, 151_936], [0, 1], 0),
        1,
        False,
        *program.random_state(1),
        0,
        rows,
    )
    assert not rows.read().any()
    assert (np.sort(program.multinomial(np.tile(np.float16([1, 10, 3, 0]), (4096, 1)), 3, False)) == [0, 1, 2]).all()


@pytest.mark.parametrize("dtype", dtypes("f2 bf16"), ids=str)
def test_sums_are_not_kept_in_16_bits(program, dtype):
    drawn = program.multinomial(np.ones(4096, dtype), 100_000, True)
    assert np.unique(drawn).size == 4096
    assert abs((drawn >= 2048).mean() - 0.5) < 0.008
