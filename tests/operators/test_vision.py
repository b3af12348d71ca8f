"""What the examples of convolution, pooling and resampling are too small or too ordinary to show."""

import numpy as np
import pytest
from cases import EXAMPLES
from example import Call
from harness import assert_same
from numerics import blank, place

import aclnn_gpu as ag
from aclnn_gpu import acl
from aclnn_gpu.ops import OPERATORS
from aclnn_gpu.ops.plan_cache import PlanCache

torch = pytest.importorskip("torch")

NHWC = acl.ACL_FORMAT_NHWC
IN_PIECES = (
    "MaxPool2dWithIndices",
    "AvgPool2d",
    "AvgPool2dBackward",
    "GridSampler2DBackward",
    "RoiAlignV2",
)


@pytest.mark.backend("cpu")
@pytest.mark.parametrize("example", [e for e in EXAMPLES if e.operator in IN_PIECES], ids=lambda example: example.id)
def test_in_pieces(program, example, monkeypatch):
    operator = OPERATORS[f"aclnn{example.operator}"]
    monkeypatch.setattr(operator, "_plans", PlanCache(operator._make_plan))
    monkeypatch.setattr("aclnn_gpu.ops.vision.images._PIECE_ELEMENTS", 1)
    Call(program, example, example.dtypes[-1]).check()


@pytest.mark.parametrize(
    ("row", "window", "padding", "expected"),
    [([2, 4, 6, 8, 10], 2, 0, [3, 7, 10]), ([3, 6, 9, 12], 3, 1, [3, 9, 6]), ([1, 2, 3], 2, 1, [0.5, 2.5])],
)
def test_ceil_mode_neither_counts_the_overhang_nor_starts_in_the_padding(row, window, padding, expected):
    result = ag.call("AvgPool2d", np.array([[row]], "f4"), (1, window), (1, 2), (0, padding), True, True, 0, 0)
    assert_same(np.asarray(result), np.array([[expected]], "f4"))


@pytest.mark.parametrize("window", [3, 5])
@pytest.mark.parametrize("stride", [2, 4])
def test_max_pools_keep_nan_and_minus_infinity(window, stride):
    x = np.random.default_rng(0).choice(np.array([-np.inf] * 30 + [np.nan, 1], "f4"), (2, 9, 11))
    options = ((window,), (stride,), (1,), (1,), True)
    expected = torch.ops.aten.max_pool2d_with_indices(torch.from_numpy(x), *options)
    for actual, wanted in zip(ag.call("MaxPool2dWithIndices", x, *options), expected, strict=True):
        assert_same(np.asarray(actual), wanted.numpy())


def test_a_mask_is_not_needed_for_a_kernel_of_one_element():
    x, options = np.arange(9, dtype="f4").reshape(1, 1, 3, 3), ((1,), (2,), (0,), (1,), False)
    y, mask = ag.call("MaxPool2dWithMask", x, *options)
    gradient = ag.call("MaxPool2dWithMaskBackward", y, x, mask, *options)
    assert np.asarray(gradient).ravel().tolist() == [0, 0, 2, 0, 0, 0, 6, 0, 8]


def test_a_convolution_needs_little_scratch(program):
    x, weight = blank(program, (8, 3, 224, 224), "f2"), blank(program, (4, 3, 7, 7), "f2")
    out = blank(program, (8, 4, 112, 112), "f2")
    size, _, status = program.prepare("Convolution", x, weight, None, (2, 2), (3, 3), (1, 1), False, None, 1, out, 0)
    assert not status
    assert size < 8 << 20  # all the patches would take 28 MiB


def test_scratch_does_not_grow_with_a_wide_window(program):
    x, out = (blank(program, (1, 1, 1, length), "f4") for length in (20000, 19001))
    size, _, status = program.prepare("AvgPool2d", x, (1, 1000), (1, 1), (0, 0), False, True, 0, 0, out)
    assert not status
    assert size < 2 << 20  # a table of all the taps would take 72 MiB


def test_wide_windows_with_an_overhang():
    x = np.random.default_rng(0).standard_normal((2, 24, 19), "f4")
    options = ((6, 5), (4, 2), (3, 1), (1, 1), True)
    expected = torch.ops.aten.max_pool2d_with_indices(torch.from_numpy(x), *options)
    for actual, wanted in zip(ag.call("MaxPool2dWithIndices", x, *options), expected, strict=True):
        assert_same(np.asarray(actual), wanted.numpy())


def test_an_aligned_box_of_no_size_has_no_samples():
    boxes = np.float32([[0, 1, 1, 1, 1], [0, 1, 1, 3, 0], [0, 1, 1, 2, 2]])
    pooled = ag.call("RoiAlignV2", np.ones((1, 1, 4, 4), "f4"), boxes, 1, 1, 1.0, 0, True)
    assert np.asarray(pooled).ravel().tolist() == [0, 0, 1]


def test_the_greatest_of_a_box_is_0_only_if_a_sample_weighs_nothing():
    x = np.full((1, 1, 4, 4), -1, "f4")
    x[0, 0, 3, 3] = np.nan  # which none of them reads
    boxes = np.float32([[0.25, 0.25, 1.25, 1.25], [-9.25, 0.25, 1.75, 1.25], [0.5, 0.5, 1.5, 1.5]])
    pooled = ag.call("RoiAlign", x, boxes, np.zeros(3, "i4"), "max", 1, 1, 0, 1.0)
    assert np.asarray(pooled).ravel().tolist() == [-1 / 16, 0, 0]


def test_a_format_may_put_the_channels_last(program):
    values = np.arange(2 * 3 * 5 * 4, dtype="f4").reshape(2, 3, 5, 4)
    x, out = place(program, values), blank(program, (2, 6, 5, 4), "f4")
    program.run("UpsampleNearest2d", x.with_format(NHWC), (6, 5), out.with_format(NHWC))
    assert_same(out.read(), values.repeat(2, 1))
    program.run("UpsampleNearest2dBackward", out.with_format(NHWC), (6, 5), values.shape, 0.0, 0.0, x.with_format(NHWC))
    assert_same(x.read(), 2 * values)


@pytest.mark.parametrize("name", ["Nearest1dV2", "NearestExact1d"])
def test_a_scale_counts_although_the_size_stays(name):
    x = np.arange(9, dtype="f4").reshape(1, 1, 9)
    mode = "nearest-exact" if "Exact" in name else "nearest"
    expected = torch.nn.functional.interpolate(torch.from_numpy(x), scale_factor=1.1, mode=mode).numpy()
    assert (expected != x).any()
    assert_same(ag.call(f"Upsample{name}", x, (9,), 1.1).numpy(), expected)


@pytest.mark.parametrize("size", [1, 2, 5, 6, 19])
def test_adaptive_means_share_their_gradient_whether_windows_tile_overlap_or_repeat(program, size):
    for length in (1, 2, 3, 4, 6, 13, 110):
        x = torch.zeros((1, 2, size, 7), dtype=torch.float64, requires_grad=True)
        gradient = np.random.default_rng(length).uniform(1, 2, (1, 2, length, 3)).astype("f4")
        gradient[0, 0, length // 2, 1] = np.inf
        torch.nn.functional.adaptive_avg_pool2d(x, (length, 3)).backward(torch.from_numpy(gradient).double())
        source, out = (blank(program, tuple(x.shape), "f4") for _ in range(2))
        program.run("AdaptiveAvgPool2dBackward", place(program, gradient), source, out)
        np.testing.assert_allclose(out.read(), x.grad.numpy(), rtol=1e-6)


def test_a_deformable_tap_in_the_padding_is_0_whatever_the_image_holds():
    x, offsets = np.ones((1, 1, 4, 4), "f4"), np.zeros((1, 27, 4, 4), "f4")
    x[0, 0, 0, 0], offsets[:, 18:] = np.inf, 1  # the masks
    weight, ones = np.ones((1, 1, 3, 3), "f4"), (1, 1, 1, 1)
    out, _ = ag.call("DeformableConv2d", x, weight, offsets, None, (3, 3), ones, ones, ones, 1, 1, True)
    expected = torch.nn.functional.conv2d(torch.from_numpy(x), torch.from_numpy(weight), padding=1)
    np.testing.assert_array_equal(np.asarray(out), expected.numpy())
