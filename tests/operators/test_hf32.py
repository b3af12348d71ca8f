"""Where cubeMathType allows it, f32 factors are rounded to HF32 on the CPU, and to TF32 on a GPU's tensor cores."""

import numpy as np
import pytest
from harness import assert_same
from numerics import noise, place, whole_numbers

import aclnn_gpu as ag

pytest.importorskip("torch")
from convolutions import Layer, exact_results, run_layer

ALLOW_LOWER, USE_HF32 = 1, 3
ONE = np.float32(1)

LAYERS = {
    "patches": Layer((2, 3, 9, 11), (5, 3, 3, 2), (1, 2), 1),
    "Winograd": Layer((2, 16, 10, 10), (16, 16, 3, 3), padding=1),
    "a pointwise product": Layer((1, 3, 512), (5, 3, 1)),
}


def blurred(shape, dtype="f4", seed=0):
    """Small whole numbers and a little more, which both HF32 and TF32 drop. Sums of what is left are exact."""
    return whole_numbers(shape, dtype, seed, -3, 3) * np.float32(1 + 2**-13)


@pytest.mark.backend("cpu")
def test_an_a2_keeps_11_bits_and_takes_ties_away_from_zero():
    """As simulate_hf32_precision does in the vendor's tests of Conv2DV2."""
    given = np.float32([1 + 2**-11, 1 + 2**-12, -1 - 2**-12, 1 + 2**-13, 2 - 2**-13, 3.4028e38, np.inf, np.nan])
    expected = np.float32([1 + 2**-11, 1 + 2**-11, -1 - 2**-11, 1, 2, np.inf, np.inf, np.nan])
    given.view("u4")[-1] = 0x7FFFFFFF  # a GPU's NaN, which a plain carry would make -0
    assert_same(np.asarray(ag.call("Mv", given[:, None], np.float32([1]), USE_HF32)), expected)


@pytest.mark.parametrize(
    ("m", "k", "n", "layout"),
    [
        (1, 40, 7, "dense"),
        (3, 41, 7, "transposed"),
        (8, 128, 7, "transposed"),
        (9, 40, 64, "dense"),
        (70, 33, 5, "transposed"),
    ],
)
def test_products(program, m, k, n, layout):
    a, b, bias = blurred((m, k)), blurred((k, n), seed=1), blurred((n,), seed=2)
    exact, weight, out = a.round() @ b.round(), place(program, b, layout), program.output((m, n), "f4")
    program.run("Addmm", program.tensor(bias), program.tensor(a), weight, ONE, ONE, out, ALLOW_LOWER)
    assert_same(out.read(), exact + bias)  # which is not a factor


def test_a_factor_of_16_bits_beside_one_of_32(program):
    a, b = blurred((9, 40)), whole_numbers((40, 7), "f2")
    assert_same(output_of_product(program, a, b) + 0, a.round() @ b.astype("f4") + 0)


def test_the_error_is_that_of_10_bits_at_most(program):
    a, b = noise((9, 40)), noise((40, 7), seed=1)
    error = abs(output_of_product(program, a, b) - a.astype("f8") @ b) / (abs(a) @ abs(b))
    assert 2**-16 < error.max() < 2**-9


def output_of_product(program, a, b):
    out = program.output((len(a), b.shape[1]), "f4")
    program.run("Mm", program.tensor(a), program.tensor(b), out, USE_HF32)
    return out.read()


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.backend("cpu")] * (name == "Winograd")) for name in LAYERS],
)
def test_convolutions_and_their_gradients(program, name):
    def make(shape, dtype, seed):
        return blurred(shape, dtype, seed) if len(shape) > 1 else np.zeros(shape, dtype)

    inputs, outs = run_layer(program, LAYERS[name], "f4", ("dense", "dense"), make, USE_HF32)
    for actual, exact in zip(outs[:3], exact_results(LAYERS[name], *map(np.round, inputs)), strict=False):
        assert_same(actual + 0, np.float32(exact) + 0)


def test_a_depthwise_convolution_and_its_gradients_keep_every_bit(program):
    layer = Layer((2, 3, 17), (3, 1, 5), groups=3)
    exact, allowed = (run_layer(program, layer, "f4", ("dense", "dense"), blurred, kind)[1] for kind in (0, USE_HF32))
    for pair in zip(allowed, exact, strict=True):
        assert_same(*pair)


def test_long_frames_of_one_channel_keep_every_bit():
    x, weight = np.full((1, 1, 128), 1 + 2**-20, "f4"), np.eye(64, dtype="f4")[:2, None]
    result = ag.call("Convolution", x, weight, None, (64,), (0,), (1,), False, None, 1, USE_HF32)
    assert_same(np.asarray(result), np.full((1, 2, 2), 1 + 2**-20, "f4"))
