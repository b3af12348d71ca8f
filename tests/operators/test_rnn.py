"""Packed sequences, which CANN takes with their padding."""

import numpy as np
import pytest
from harness import raises

import aclnn_gpu as ag

torch = pytest.importorskip("torch")

TIMES, BATCH, FEATURES, WIDTH, PASSES = 4, 3, 7, 5, 4
LENGTHS, BATCH_SIZES = [4, 2, 1], np.int64([3, 2, 1, 1])
RECORDS = ["iOut", "jOut", "fOut", "oOut", "hOut", "cOut", "tanhCOut"]
OPTIONS = (True, 2, 0.0, True, True, False)


def arrays(*tensors):
    return [tensor.detach().numpy() for tensor in tensors]


def test_padding_changes_no_state_and_gets_no_gradient():
    torch.manual_seed(0)
    network, rnn = torch.nn.LSTM(FEATURES, WIDTH, 2, bidirectional=True), torch.nn.utils.rnn
    x = torch.randn(TIMES, BATCH, FEATURES)
    x[2:, 1:] = np.nan
    first = [torch.randn(PASSES, BATCH, WIDTH, requires_grad=True) for _ in range(2)]
    packed, last = network(rnn.pack_padded_sequence(x.requires_grad_(), LENGTHS), first)
    outs = (rnn.pad_packed_sequence(packed)[0], *last)
    of_outs = list(map(torch.randn_like, outs))
    of_x, *others = torch.autograd.grad(outs, [x, *first, *network.parameters()], of_outs)

    (rows,), params, states = arrays(x.flatten(0, 1)), arrays(*network.parameters()), arrays(*first)
    kept = {name: [ag.zeros((TIMES, BATCH, WIDTH), "f4") for _ in range(PASSES)] for name in RECORDS}
    found = ag.call("LSTM", rows, params, states, BATCH_SIZES, *OPTIONS, **kept)[:3]
    given = (rows, states, params, *arrays(*of_outs), *kept.values(), BATCH_SIZES, *OPTIONS, None)
    *of_inputs, of_params = ag.call("LstmBackward", *given, dparamsOut=list(map(np.empty_like, params)))

    expected = arrays(*outs, of_x.flatten(0, 1), *others)
    for actual, wanted in zip((*found, *of_inputs, *of_params), expected, strict=True):
        np.testing.assert_allclose(np.asarray(actual), wanted, atol=1e-5, equal_nan=False, strict=True)


def test_rows_that_lack_their_padding_are_refused():
    rows, params = np.ones((7, 1), "f4"), [np.ones((4, 1), "f4")] * 2
    with raises(161002, "input has shape [7, 1]", "each of the 4 times"):
        ag.call("LSTM", rows, params, None, BATCH_SIZES, False, 1, 0.0, False, False, False, **dict.fromkeys(RECORDS))
