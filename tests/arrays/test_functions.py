"""The functions against PyTorch's: values, the dtypes of results, and refusals."""

import copy
import operator
import pickle

import numpy as np
import pytest
import reference
from harness import assert_same, from_torch, raises, to_torch

import aclnn_gpu as ag

torch = pytest.importorskip("torch")

DTYPES = ["bool", "int8", "int64", "bfloat16", "float32"]


def sample(dtype, shape=(3, 4), start=1):
    values = (np.arange(np.prod(shape)) % 5 + start).reshape(shape) * (1 if "int" in dtype else 0.75)
    return np.asarray(values).astype(reference.BF16 if dtype == "bfloat16" else dtype)


def assert_agrees(ours, theirs):
    assert isinstance(ours, ag.Tensor)
    assert_same(ours.numpy(), from_torch(theirs))


@pytest.mark.parametrize("dtype", DTYPES[1:])
@pytest.mark.parametrize("function", ["add", "sub", "mul", "truediv", "floordiv"])
def test_operators_with_numbers_on_either_side(function, dtype):
    # Powers of two, because PyTorch divides a number by a tensor through the reciprocal.
    x, apply = np.array([1, -2, 4, 8]).astype(sample(dtype).dtype), getattr(operator, function)
    for number in (3, 2.5):
        assert_agrees(apply(ag.asarray(x), number), apply(to_torch(x), number))
        assert_agrees(apply(number, ag.asarray(x)), apply(number, to_torch(x)))


@pytest.mark.parametrize("shape", [(4,), ()])
@pytest.mark.parametrize("pair", ["bool int8", "int8 int64", "int64 bfloat16", "bfloat16 float32", "float32 int64"])
def test_two_tensors_promote_as_in_pytorch(pair, shape):
    first, second = pair.split()
    x, y = sample(first), sample(second, shape)
    assert_agrees(ag.mul(x, y), to_torch(x) * to_torch(y))
    assert_agrees(y + ag.asarray(x), to_torch(y) + to_torch(x))


@pytest.mark.parametrize("name", ["frac", "trunc", "floor", "ceil", "neg", "abs", "sign"])
def test_unary_functions_in_every_form(name):
    x = sample("float32", start=-2)
    expected, out = getattr(torch, name)(to_torch(x)), ag.empty(x.shape)
    assert_agrees(getattr(ag, name)(x), expected)
    assert getattr(ag, name)(x, out=out) is out
    assert_agrees(out, expected)
    if hasattr(ag, f"{name}_"):
        assert getattr(ag, f"{name}_")(x) is x
        assert_same(x, expected.numpy())


def test_the_other_functions():
    x, flags = sample("float32", start=-2), np.array([True, False, False, True])
    ours, theirs, mask = ag.asarray(x), to_torch(x), to_torch(flags)
    assert_agrees(ag.add(x, x[0], alpha=2), torch.add(theirs, theirs[0], alpha=2))
    assert_agrees(ag.div(x, 0.5, rounding_mode="trunc"), torch.div(theirs, 0.5, rounding_mode="trunc"))
    for compare in (operator.lt, operator.gt, operator.eq, operator.ne):
        assert_agrees(compare(ours, 0.75), compare(theirs, 0.75))
    assert_agrees(ag.where(flags, x, -1), torch.where(mask, theirs, -1))
    assert_agrees(ag.where(flags, 1, 0.5), torch.where(mask, 1, 0.5))
    assert_agrees(ag.where(flags, 2.0, x), torch.where(mask, 2.0, theirs))
    assert_agrees(ag.masked_fill_(ours.clone(), flags, -np.inf), theirs.masked_fill(mask, -np.inf))
    assert_agrees(ag.masked_fill_(ours.clone(), flags, ours[0, 0]), theirs.masked_fill(mask, theirs[0, 0]))
    assert_agrees(ours.to(torch.int32), theirs.to(torch.int32))
    assert_agrees(ag.abs(np.complex64([3 + 4j])), torch.tensor([5.0]))
    assert_agrees(ag.full((2,), 7), torch.full((2,), 7))
    assert ag.full(2, 2**32 - 1, "uint32").tolist() == [2**32 - 1] * 2
    assert (300 // ag.asarray(np.int8([7]))).tolist() == [42]
    torch.testing.assert_close(to_torch(ag.softmax(x, 0).numpy()), theirs.softmax(0))
    assert ag.softmax(x, 0, "float64").dtype == np.float64

    for update in (operator.iadd, operator.isub, operator.imul, operator.itruediv, operator.ifloordiv):
        assert update(ours, 4) is ours
        assert_agrees(ours, update(theirs, 4))


@pytest.mark.parametrize(
    "key",
    [1, -1, (1, 2, 3), np.s_[::-1], np.s_[:, 1:3], np.s_[..., ::-2], np.s_[None, 0], np.s_[5:], np.s_[:, 2:0:-1, 1]],
)
def test_slices_are_views(key):
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    tensor = ag.asarray(x)
    assert_same(tensor[key].numpy(), x[key])
    tensor[key] = x[key] = -1
    assert_same(tensor.numpy(), x)


@pytest.mark.parametrize("values", [0.1, [[1, 0.1]], [], [1], [True], [0.1j], [np.float64(0.1)]], ids=str)
def test_python_numbers_get_pytorchs_dtypes(values):
    assert_agrees(ag.asarray(values), torch.tensor(values))
    assert_agrees(ag.asarray(values, "complex128"), torch.tensor(values, dtype=torch.complex128))


def test_a_tensor_describes_itself():
    x = np.arange(6, dtype=np.int32).reshape(2, 3)
    tensor = ag.asarray(x)
    assert (tensor.shape, tensor.dtype, tensor.strides, tensor.device, len(tensor)) == ((2, 3), x.dtype, (3, 1), 0, 2)
    assert tensor.T.strides == tensor.transpose(0, 1).strides == tensor.permute(1, 0).strides == (1, 3)
    assert_same(tensor.T.reshape(-1).numpy(), x.T.ravel())
    assert repr(tensor.T[0]) == "Tensor([0, 3], shape=(2,), dtype=int32, device=0, strides=(3,))"
    assert repr(ag.empty((50, 50), "bfloat16")) == "Tensor(shape=(50, 50), dtype=bfloat16, device=0)"
    for twin in (copy.deepcopy(tensor), pickle.loads(pickle.dumps(tensor))):
        twin += 1
        assert_same(np.asarray(twin), tensor.numpy() + 1)
    with pytest.raises(IndexError):
        tensor[2]


def test_an_output_that_overlaps_an_input():
    x = np.arange(5000, dtype=np.float32)
    tensor, expected = ag.asarray(x), np.append(0, x[:-1] / 2).astype(np.float32)
    for array in (tensor, x):
        ag.div(array[:-1], 2, out=array[1:])
        assert_same(np.asarray(array), expected)


X = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    ("call", "phrase"),
    [
        (lambda: ag.frac_(np.frombuffer(bytes(8), np.float32)), "inputRef is read-only"),
        (lambda: ag.frac(X, out=np.lib.stride_tricks.as_strided(X.copy(), strides=(4, 4))), "overlaps itself"),
        (lambda: ag.frac_(torch.ones(3).expand(2, 3)), "overlaps itself"),
        (lambda: ag.frac(X.astype(">f4")), "the dtype of input is >f4"),
        (lambda: ag.frac(np.array(["a"])), "<U1"),
        (lambda: ag.frac(X.astype(np.float64)), "aclnnFrac: input has dtype ACL_DOUBLE"),
        (lambda: ag.frac(None), "input is None"),
        (lambda: ag.frac([[1], [2, 3]]), "input is [[1], [2, 3]]"),
        (lambda: ag.frac_([1.5]), "input is [1.5]"),
        (lambda: ag.frac(X, out=ag.empty(6)), "out has shape [6]"),
        (lambda: ag.div(X, 2, rounding_mode="up"), "rounding_mode is 'up'"),
        (lambda: ag.div(X.astype(int), 2**70), "at most 64 bits"),
        (lambda: ag.add(X, X.T), "must broadcast"),
        (lambda: ag.asarray(X) == X, "it must be a number"),
        (lambda: ag.asarray(X)[[0]], "an index is [0]"),
        (lambda: ag.asarray(X).reshape(4), "shape is (4,)"),
        (lambda: ag.softmax(X, 0.5), "dim is 0.5"),
        (lambda: ag.empty((2, -1)), "shape is (2, -1)"),
        (lambda: ag.empty((2**40, 2**40)), "at most 2^40"),
        (lambda: ag.empty(2, "float8"), "dtype is float8"),
        (lambda: ag.multinomial(X, -1), "numsamples is -1"),
        (lambda: ag.multinomial(X, 1, seed=1.5), "seed is 1.5"),
        (lambda: ag.multinomial(X, 1, offset=3), "offset is 3"),
        (lambda: ag.multinomial(X, 1, seed=1, generator=ag.Generator()), "both given"),
        (lambda: ag.dropout_gen_mask((4,), "half"), "p is 'half'"),
        (lambda: ag.dropout_do_mask(X, np.uint8([]), 0.5), "mask has shape [0]; it must not be empty"),
        (lambda: ag.multinomial(X[:, :0], 1, True), "self has shape [2, 0]; it must not be empty"),
        (lambda: ag.softmax(X[:0], 0, out=X), "as the result has shape [2, 3]"),
    ],
)
def test_refusals(call, phrase):
    with raises(161002, phrase):
        call()
    assert (X == 1).all()


def test_an_interleaved_output_does_not_overlap_itself():
    storage = np.zeros(8, np.float32)
    ag.fill_(np.lib.stride_tricks.as_strided(storage, (3, 2), (8, 12)), 1)
    assert storage.tolist() == [1, 0, 1, 1, 1, 1, 0, 1]
