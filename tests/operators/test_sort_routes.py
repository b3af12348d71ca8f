"""Each way in which a back end sorts or selects, and what it asks of a GPU."""

import numpy as np
import pytest
import reference
from harness import assert_same
from test_sorting import stable_order

from aclnn_gpu.backends.cuda.lowering import lower
from aclnn_gpu.core.dtypes import BF16, F32, I64
from aclnn_gpu.steps import View, sort
from bench import compiled


def rows_of_every_kind(length):
    """Noise, few values, one value, a rising row, and mostly NaNs, infinities and zeros."""
    random = np.random.default_rng(length)
    noise, special = random.standard_normal(length), [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-45]
    return np.float32([noise, noise.round(), np.ones(length), np.sort(noise), random.choice(special, length)])


def check(program, operator, x, arguments, expected):
    values, indices = (program.output(expected.shape, dtype) for dtype in (x.dtype, "i8"))
    program.run(operator, program.tensor(x, (x.shape[1] + 4, 1)), *arguments, values, indices)
    assert_same(indices.read(), expected)
    assert values.read().tobytes() == np.take_along_axis(x, expected, 1).tobytes()


@pytest.mark.parametrize(
    ("length", "k"), [(64, 8), (64, 9), (301, 100), (4100, 1), (4100, 13), (4100, 129), (4100, 4099), (16_401, 4097)]
)
def test_top_k(program, length, k):
    x = rows_of_every_kind(length)
    for largest in (False, True):
        check(program, "Topk", x, (k, 1, largest, True), stable_order(x, 1, largest)[:, :k])


@pytest.mark.parametrize("length", [64, 301, 4100])
def test_one_rank(program, length):
    x = rows_of_every_kind(length)
    order, numbers = stable_order(x, 1, False), (x == x).sum(1, keepdims=True)
    for k in (2, length // 3, length):
        check(program, "Kthvalue", x, (k, 1, True), order[:, k - 1 : k])
    check(program, "NanMedianDim", x, (1, True), np.take_along_axis(order, (numbers - 1) // 2, 1))


def test_a_row_with_more_tiles_than_a_gpu_has_programs_for_it(program, monkeypatch):
    monkeypatch.setattr("aclnn_gpu.backends.cuda.sorting._MOST_SEGMENTS", 2)
    x = rows_of_every_kind(9001)[:2]
    order = np.argsort(x, 1, kind="stable")
    check(program, "Sort", x, (True, 1, False), order)
    check(program, "Topk", x, (200, 1, False, True), order[:, :200])


def test_wide_keys_that_differ_only_at_both_ends(program):
    """Their tops tie in runs of every length."""
    random = np.random.default_rng(1)
    x = (random.geometric(0.01, (1, 4100)) - 500 << 53) + random.integers(0, 50, (1, 4100))
    order = np.argsort(x, 1, kind="stable")
    check(program, "Sort", x, (True, 1, False), order)
    check(program, "Kthvalue", x, (2000, 1, True), order[:, 1999:2000])


@pytest.mark.backend("cpu")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_race_passes_over_no_winner_whatever_the_scale(program, dtype):
    scales = 2.0 ** np.array([-140, -75, -61, -30, 0, 50, 61, 75, 120])[:, None]
    weights = (np.random.default_rng(2).random((len(scales), 3001)).round(2) * scales).astype(dtype)
    assert_same(program.multinomial(weights, 20, False, 5, 3), reference.multinomial(weights, 20, False, 5, 3))


def launches_of(dtype, rows, length, wanted, rank=0):
    outs = (View.scratch(each, (rows, wanted)) for each in (dtype, I64))
    steps = sort(View.scratch(dtype, (rows, length)), *outs, rank=rank)
    return [launch for step in steps for launch in lower(step, frozenset())]


@pytest.mark.backend("cpu")  # it depends on no back end, so once is enough
@pytest.mark.parametrize(
    ("problem", "count", "fewest_programs"),
    [
        ((BF16, 8192, 64, 8), 1, 1024),
        ((F32, 256, 4096, 4096), 1, 256),
        ((I64, 1, 4096, 4096), 1, 1),
        ((F32, 1, 32_000, 50), 3, 16),
        ((F32, 64, 128_000, 50), 3, 4000),
        ((F32, 1, 2**22, 4000), 6, 256),
        ((F32, 1, 2**24, 1, 2**23), 5, 256),
        ((F32, 1, 2**24, 2**24), 8, 256),
        ((BF16, 1, 2**24, 2**24), 4, 256),
    ],
)
def test_launches_on_a_gpu(problem, count, fewest_programs):
    launches = launches_of(*problem)
    assert len(launches) == count
    assert launches[0].size >= fewest_programs


@pytest.mark.slow
@pytest.mark.backend("cpu")
def test_selecting_does_not_spill_and_reads_logits_in_whole_vectors():
    minima, picking, *_ = launches_of(F32, 1, 32_000, 8)
    assert compiled.inspect(minima.kernel).access_bits[0] == 128
    for launch in (minima, picking, *launches_of(F32, 1, 2**20, 1, 2**19)[-2:]):
        assert compiled.inspect(launch.kernel).stack_bytes == 0
