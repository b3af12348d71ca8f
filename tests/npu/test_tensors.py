"""Tensors and operators through torch_npu, against PyTorch's CPU device."""

import io

import pytest
import torch
import torch_npu
from torch.testing import assert_close

FLOATS = [torch.float16, torch.bfloat16, torch.float32]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
DTYPES = [torch.bool, *INTEGERS, *FLOATS, torch.float64, torch.complex64, torch.complex128]
STORED_ONLY = [torch.uint16, torch.uint32, torch.uint64, torch.float8_e4m3fn, torch.float8_e5m2]


def sample(*shape, dtype=torch.float32, seed=0):
    values = 20 * torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.complex64)
    real = values.real.contiguous()
    return values.to(dtype) if dtype.is_complex else (real > 0 if dtype is torch.bool else real.to(dtype))


def assert_equal(ours, expected):
    assert ours.is_npu
    assert_close(ours.cpu(), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", DTYPES + STORED_ONLY, ids=str)
def test_there_and_back(dtype):
    x = sample(5, 7, dtype=dtype)
    back = x.npu().cpu()
    assert back.dtype is dtype and back.view(torch.uint8).equal(x.view(torch.uint8))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_strided_copies(dtype):
    x = sample(6, 8, 4, dtype=dtype)
    for view in (lambda t: t.permute(2, 0, 1), lambda t: t[1:, ::3, 2], lambda t: t[:1].expand(3, 8, 4)):
        assert_equal(view(x).npu(), view(x))
        assert_equal(view(x.npu()), view(x))
        assert_equal(view(x.npu()).contiguous(), view(x))
    ours = x.npu()
    for target in (ours, x):
        target[::2, 1] = sample(3, 4, dtype=dtype, seed=1)
    assert_equal(ours, x)


def test_pinned_and_non_blocking():
    x, back = sample(300_000).pin_memory(), torch.empty(300_000, pin_memory=True)
    assert x.is_pinned() and not sample(3).is_pinned()
    back.copy_(x.to("npu", non_blocking=True) * 2, non_blocking=True)
    pageable = sample(1000).to("npu", non_blocking=True).to("cpu", non_blocking=True)
    torch.npu.synchronize()
    assert back.equal(x * 2) and pageable.equal(sample(1000))


@pytest.mark.parametrize("non_blocking", [False, True])
def test_lists_there_and_back(non_blocking):
    sources = [sample(5).pin_memory(), sample(3, 700, seed=1), sample(1, seed=2).pin_memory()]
    on_device, back = ([torch.zeros_like(x, device=device) for x in sources] for device in ("npu", "cpu"))
    torch._foreach_copy_(on_device, sources, non_blocking)
    torch._foreach_copy_(back, on_device, non_blocking)
    torch.npu.synchronize()
    assert_close(back, sources, rtol=0, atol=0)


@pytest.mark.parametrize("source", [sample(3, 4, dtype=torch.int16), sample(4)], ids=["converted", "broadcast"])
def test_a_list_is_not_copied_as_bytes_into_other_tensors(source):
    """The wheel would do that if the copy does not block."""
    target = torch.zeros(3, 4, device="npu")
    with pytest.raises(RuntimeError, match="does not convert or broadcast"):
        torch._foreach_copy_([target], [source], non_blocking=True)
    assert_equal(target, torch.zeros(3, 4))
    torch._foreach_copy_([target], [source])
    assert_equal(target, source.float().expand(3, 4))


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.bfloat16, torch.float32, torch.complex64], ids=str)
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3), (40, 50)])
def test_printing(shape, dtype):
    x = sample(*shape, dtype=dtype)
    assert "".join(str(x.npu()).split()).replace(",device='npu:0'", "") == "".join(str(x).split())


@pytest.mark.parametrize("values", [[0.0, 0.0], [1.0, float("nan"), float("-inf")], [1e-9, 3e8]])
def test_printing_unusual_values(values):
    assert str(torch.tensor(values).npu()).replace(", device='npu:0'", "") == str(torch.tensor(values))


def test_save_and_load():
    tensors, file = {str(dtype): sample(4, 6, dtype=dtype) for dtype in DTYPES}, io.BytesIO()
    torch.save({name: tensor.npu().t() for name, tensor in tensors.items()}, file)
    for name, tensor in torch.load(io.BytesIO(file.getvalue())).items():
        assert_equal(tensor, tensors[name].t())
    assert_close(torch.load(io.BytesIO(file.getvalue()), map_location="cpu"), {n: t.t() for n, t in tensors.items()})


EXPRESSIONS = [
    *("x.frac()", "x.frac_()", "x.div(4)", "x / y", "x.div_(4, rounding_mode='trunc')"),
    *("x.div(4, rounding_mode='floor')", "x.div(y.sign() * 4, rounding_mode='floor')"),
    *("x.masked_fill_(y > 0, -1.5)", "x.masked_fill(y[0] < 0, y[0, 0])", "torch.where(x > y, x, y)"),
    *("x + y", "x.add_(y, alpha=2)", "x - 1", "x * y[0]", "x.t() * 0.5", "-x", "x.abs()", "x.sign()"),
    *("x.trunc()", "x.floor()", "x.ceil_()", "x == 0", "(x != y) & ~(x <= 3) | (x >= y)", "(1e4 * x).isfinite()"),
    *("x.int()", "x.half()", "x.fill_(3)", "x.fill_(y[1, 1])", "x.zero_()", "torch.ones_like(x)", "x.new_zeros(3)"),
    *("x.min()", "x.max()", "x.trunc().sum(0)", "(x > 0).sum()", "x.masked_select(y > 0)"),
    *("torch.cat([x, y[:, :2]], 1)", "torch.stack([x, y], -1)"),
]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_operators(dtype):
    for expression in EXPRESSIONS:
        x, y = (sample(7, 33, dtype=dtype, seed=seed) for seed in range(2))
        ours = eval(expression, {"torch": torch, "x": x.npu(), "y": y.npu()})
        assert_close(ours.cpu(), eval(expression), rtol=0, atol=0, msg=lambda text, e=expression: f"{e}: {text}")


@pytest.mark.parametrize("mode", [None, "trunc", "floor"])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_integer_division(dtype, mode):
    x = sample(100, dtype=dtype)
    assert_equal(x.npu().div(-7, rounding_mode=mode), x.div(-7, rounding_mode=mode))


def test_softmax():
    x = sample(4, 1000)
    assert_close(x.npu().softmax(-1).cpu(), x.softmax(-1))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_dropout_and_its_gradient(dtype):
    x = (sample(200, 300, dtype=dtype).abs() + 1).npu().requires_grad_()
    y = torch.nn.functional.dropout(x, 0.75)
    y.sum().backward()
    is_kept = y.cpu() != 0
    assert is_kept.float().mean().item() == pytest.approx(0.25, abs=0.01)
    assert_equal(y, x.cpu() * is_kept * 4)
    assert_equal(x.grad, is_kept.to(dtype) * 4)


def test_dropout_in_place():
    x = torch.nn.Dropout(0.75, inplace=True)(torch.ones(60_000, device="npu")).cpu()
    assert set(x.tolist()) == {0, 4} and x.mean().item() == pytest.approx(1, abs=0.04)


def test_multinomial():
    weights = torch.tensor([1.0, 0, 3, 6])
    shares = weights.npu().multinomial(20_000, replacement=True).cpu().bincount() / 20_000
    assert_close(shares, weights / 10, rtol=0, atol=0.015)
    assert sorted(weights.npu().multinomial(3).tolist()) == [0, 2, 3]


def test_seeds_and_the_generators_state():
    def draws(**options):
        return torch.ones(1000, device="npu").multinomial(20, **options).tolist()

    torch.manual_seed(5)
    first, state, second = draws(), torch.npu.get_rng_state(), draws()
    torch.npu.set_rng_state(state)
    assert draws() == second != first
    torch.npu.manual_seed(5)
    assert (draws(), torch.npu.initial_seed()) == (first, 5)
    assert draws(generator=torch.Generator("npu").manual_seed(5)) == first


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("torch_npu.npu_lightning_indexer(*[x[None, None].half()] * 2, x[None].half())[0]", "aclnnLightningIndexer"),
        ("torch_npu.npu_get_float_status(x.new_zeros(8))", "does not have the aclop operator NPUGetFloatStatus"),
    ],
)
def test_a_missing_operator_is_named(expression, message, capfd):
    x = sample(3, 3).npu()
    with pytest.raises(RuntimeError, match=message):
        eval(expression).cpu()
    assert capfd.readouterr().out == ""
    assert_equal(x + 1, sample(3, 3) + 1)


def test_a_repeated_inverse_keeps_its_place_among_queued_kernels():
    x = sample(48, 48) / 20 + 20 * torch.eye(48)
    ours = x.npu()
    for _ in range(12):
        ours, x = ((matrix * 2).inverse().abs_() @ matrix + matrix for matrix in (ours, x))
    assert_close(ours.cpu(), x, rtol=1e-4, atol=1e-4)


def test_swapped_memory():
    swapped = torch_npu.empty_with_swapped_memory([3], dtype=torch.float32, device="npu").fill_(2)
    assert (swapped * 3).tolist() == [6] * 3
    assert swapped.cpu().tolist() == [2] * 3
