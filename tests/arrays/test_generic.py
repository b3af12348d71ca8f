"""`ag.call`, which reaches every operator."""

import numpy as np
import pytest
from harness import assert_same, raises

import aclnn_gpu as ag

X = np.float32([[3, -1, 0], [0.5, 8, -4]])
FLAGS, ROWS = X > 0, np.int64([1, 0, 1])


@pytest.mark.parametrize(
    ("operator", "arguments", "expected"),
    [
        ("Adds", (ROWS, 0.5, 2), np.float32([2, 1, 2])),
        ("Div", (ROWS, ROWS + 1), np.float32([0.5, 0, 0.5])),
        ("aclnnNeTensor", (X, X[:1]), X[:1] != X),
        ("Cast", (X, "int8"), X.astype("i1")),
        ("Cat", ([X, ROWS[None]], 0), np.vstack([X, ROWS]).astype("f4")),
        ("ReduceSum", (X, [0], True, np.float64), X.sum(0, "f8", keepdims=True)),
        ("ArgMax", (X, -1, False), X.argmax(1)),
        ("Embedding", (X, ROWS), X[ROWS]),
        ("Cumsum", (FLAGS, 1, "int32"), FLAGS.cumsum(1, "i4")),
        ("Addmm", (X[0], X.T, X, 2, 1, 0), 2 * X[0] + X.T @ X),
        ("MaskedSelect", (X, FLAGS), X[FLAGS]),
        ("Nonzero", (X,), np.argwhere(X)),
        ("Nonzero", (X[:0],), np.argwhere(X[:0])),
    ],
)
def test_an_output_is_allocated(operator, arguments, expected):
    assert_same(ag.call(operator, *arguments).numpy(), expected)


def test_several_outputs_of_which_some_are_given():
    order = np.zeros((2, 3), "i8")
    values, indices = ag.call("Sort", ag.asarray(X), True, dim=1, descending=True, indicesOut=order)
    assert indices is order and order.tolist() == [[0, 2, 1], [1, 0, 2]]
    assert values.tolist() == [[3, 0, -1], [8, 0.5, -4]]


def test_optional_arguments():
    y, mean, rstd = ag.call("LayerNorm", np.float32([[1, 3]]), [2], None, None, 0, rstdOutOptional=None)
    assert (y.tolist(), mean.tolist(), rstd) == ([[-1, 1]], [[2]], None)


def test_an_update_gives_its_argument_back():
    x = ag.asarray(X)
    assert ag.call("InplaceLeakyRelu", x, 0.5) is x
    assert x.tolist() == [[3, -0.5, 0], [0.5, 8, -2]]


def test_a_bad_index_is_raised_at_the_next_wait():
    with raises(507018, "aclnnEmbedding", "indices holds 2"):
        ag.call("Embedding", ag.asarray(X), ag.asarray([2])).numpy()


def test_a_replay_reads_new_data():
    x = ag.asarray(X)
    with ag.capture() as graph:
        out = ag.call("Mm", x, x.T, 0)
    x += 1
    graph.replay()
    assert_same(out.numpy(), (X + 1) @ (X + 1).T)


@pytest.mark.parametrize(
    ("call", "phrases"),
    [
        (lambda: ag.call("Rmsnorm"), ["operator is 'Rmsnorm'", "'aclnnRmsNorm'"]),
        (lambda: ag.call(None), ["operator is None"]),
        (lambda: ag.call("RmsNorm", X), ["gamma", "(x, gamma, epsilon, *, yOut"]),
        (lambda: ag.call("Cat", X, 0), ["tensors is", "a list or a tuple"]),
        (lambda: ag.call("ReduceSum", X, [0.5], True, "f4"), ["dims[0] is 0.5"]),
        (lambda: ag.call("Gelu", ROWS), ["aclnnGelu", "self has dtype ACL_INT64"]),
        (lambda: ag.call("Gelu", X, out=X[0].copy()), ["out has shape [3]"]),
        (lambda: ag.call("Max", X[:0]), ["self has shape [0, 3]", "must not be empty"]),
    ],
)
def test_refusals(call, phrases):
    with raises(161002, *phrases):
        call()
