"""Sequences of any length, and packed ones, which CANN takes with their padding."""

import numpy as np
import pytest
from harness import raises
from plans import record_plans

import aclnn_gpu as ag

torch = pytest.importorskip("torch")

TIMES, BATCH, FEATURES, WIDTH, PASSES = 4, 3, 7, 5, 4
BATCH_SIZES = np.int64([3, 2, 1, 1])
RECORDS = ["iOut", "jOut", "fOut", "oOut", "hOut", "cOut", "tanhCOut"]
OPTIONS = (True, 2, 0.0, True, True, False)


def arrays(*tensors):
    return [tensor.detach().numpy() for tensor in tensors]


def assert_close(found, expected):
    for actual, wanted in zip(found, arrays(*expected), strict=True):
        np.testing.assert_allclose(np.asarray(actual), wanted, atol=1e-5, equal_nan=False, strict=True)


def check_packed(lengths):
    sizes = (np.arange(TIMES)[:, None] < lengths).sum(1)
    torch.manual_seed(0)
    network, rnn = torch.nn.LSTM(FEATURES, WIDTH, 2, bidirectional=True), torch.nn.utils.rnn
    x = torch.randn(TIMES, BATCH, FEATURES)
    x[np.arange(TIMES)[:, None] >= lengths] = np.nan
    first = [torch.randn(PASSES, BATCH, WIDTH, requires_grad=True) for _ in range(2)]
    packed, last = network(rnn.pack_padded_sequence(x.requires_grad_(), lengths), first)
    outs = (rnn.pad_packed_sequence(packed)[0], *last)
    of_outs = list(map(torch.randn_like, outs))
    of_x, *others = torch.autograd.grad(outs, [x, *first, *network.parameters()], of_outs)

    (rows,), params, states = arrays(x.flatten(0, 1)), arrays(*network.parameters()), arrays(*first)
    kept = {name: [ag.zeros((TIMES, BATCH, WIDTH), "f4") for _ in range(PASSES)] for name in RECORDS}
    found = ag.call("LSTM", rows, params, states, sizes, *OPTIONS, **kept)[:3]
    given = (rows, states, params, *arrays(*of_outs), *kept.values(), sizes, *OPTIONS, None)
    *of_inputs, of_params = ag.call("LstmBackward", *given, dparamsOut=list(map(np.empty_like, params)))

    assert_close((*found, *of_inputs, *of_params), (*outs, of_x.flatten(0, 1), *others))


def test_padding_changes_no_state_gets_no_gradient_and_needs_no_new_plan(monkeypatch):
    plans = [record_plans(monkeypatch, name) for name in ("LSTM", "LstmBackward")]
    for lengths in ([4, 2, 1], [4, 4, 3]):
        check_packed(lengths)
    assert [len(made) for made in plans] == [1, 1]


def check_padded(name, times, batch, width):
    """One layer in both directions, and its gradients."""
    torch.manual_seed(0)
    is_lstm, network = name == "LSTM", getattr(torch.nn, name)(FEATURES, width, bidirectional=True)
    x = torch.randn(times, batch, FEATURES, requires_grad=True)
    first = [torch.randn(2, batch, width, requires_grad=True) for _ in range(1 + is_lstm)]
    y, last = network(x, first if is_lstm else first[0])
    outs = (y, *last) if is_lstm else (y, last)
    of_outs = list(map(torch.randn_like, outs))
    gradients = torch.autograd.grad(outs, [x, *first, *network.parameters()], of_outs)

    (x,), params, states, of_outs = arrays(x), arrays(*network.parameters()), arrays(*first), arrays(*of_outs)
    names = RECORDS if is_lstm else ["rOut", "zOut", "nOut", "hnOut", "hOut"]
    kept = {name: [ag.zeros((times, batch, width), "f4") for _ in range(2)] for name in names}
    options = (None, True, 1, 0.0, True, True, False)
    found = ag.call(name, x, params, states if is_lstm else states[0], *options, **kept)[: len(outs)]
    if is_lstm:
        given = ("LstmBackward", x, states, params, *of_outs, *kept.values(), *options, None)
    else:
        given = ("GRUBackward", x, params, *states, *of_outs, *kept.values(), None, True, 1, True, False)
    *of_inputs, of_params = ag.call(*given, dparamsOut=list(map(np.empty_like, params)))
    assert_close((*found, *of_inputs, *of_params), (*outs, *gradients))


@pytest.mark.parametrize(("name", "gradient"), [("LSTM", "LstmBackward"), ("GRU", "GRUBackward")])
def test_a_plan_does_not_grow_with_the_times(monkeypatch, name, gradient):
    plans = [record_plans(monkeypatch, each) for each in (name, gradient)]
    for times in (2, 3, 17):
        check_padded(name, times, BATCH, WIDTH)
    assert [(len(made), len({len(plan.steps) for plan in made})) for made in plans] == [(3, 1), (3, 1)]


@pytest.mark.parametrize("name", ["LSTM", "GRU"])
@pytest.mark.parametrize(
    "sizes", [(1, 2, 4), (5, 1, 4), pytest.param((3, 4, 160), marks=pytest.mark.backend("cpu"))], ids=str
)
def test_one_time_one_sequence_and_cells_that_threads_share(name, sizes):
    check_padded(name, *sizes)


def test_rows_that_lack_their_padding_are_refused():
    rows, params = np.ones((7, 1), "f4"), [np.ones((4, 1), "f4")] * 2
    with raises(161002, "input has shape [7, 1]", "each of the 4 times"):
        ag.call("LSTM", rows, params, None, BATCH_SIZES, False, 1, 0.0, False, False, False, **dict.fromkeys(RECORDS))
