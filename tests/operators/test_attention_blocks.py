"""Attention that is long enough to skip blocks, to leave out their tests, and to split its keys."""

import math

import numpy as np
import pytest
from cases.attention import STATISTICS, attend, cached, example, factors, gradients, spans, training
from example import Call
from harness import assert_same

import aclnn_gpu as ag

torch = pytest.importorskip("torch")

F2 = np.dtype("f2")


def windows_with_gaps(d):
    """The first queries see nothing, the next a window, and a few of the last a window with holes."""
    query, key = np.ogrid[:270, :400]
    hidden = (key > query + 110) | (key < query - 150) | (query < 3) | (query > 265) & (key % 7 == 0)
    return factors(d, "BSND", 1, 2, 1, 270, 400, 24) | {"attenMask": hidden}


def test_a_mask_with_windows_and_gaps(program, monkeypatch):
    monkeypatch.setattr("aclnn_gpu.backends.cuda.attention._FEWEST_TALL_TILES", 1)
    forward = Call(program, example("FlashAttentionScore", windows_with_gaps, training, **STATISTICS), F2)
    forward.check()
    saved = dict(zip(["softmaxMax", "softmaxSum", "attentionIn"], forward.results().values(), strict=True))
    Call(program, example("FlashAttentionScoreGrad", lambda d: windows_with_gaps(d) | saved, gradients), F2).check()


@pytest.mark.backend("cpu")  # a GPU does not sum up the masks of packed sequences
def test_packed_sequences_have_a_mask_for_each_head(program):
    def make(d):
        hidden = np.arange(25) > np.arange(25)[:, None] + np.arange(4).reshape(2, 2, 1, 1)
        lengths = {"actualSeqQLen": (15, 40), "actualSeqKvLen": (15, 40)}
        return factors(d, "TND", 1, 2, 1, 40, 40, 8) | lengths | {"attenMask": hidden}

    Call(program, example("FlashAttentionVarLenScore", make, training, **STATISTICS), F2).check()


def test_values_before_a_window_are_not_read():
    query, key, value = (np.ones((1, 1, tokens, 1), "f2") for tokens in (1, 2048, 2048))
    value[0, 0, :2040] = np.nan
    mask, settings = np.ones((2048, 2048), bool), (0.3, 1.0, 7, 0, 1, "BNSD", 0, 4)
    assert ag.call("FlashAttentionScore", query, key, value, None, None, None, mask, None, *settings)[3].numpy() == 1


def over_pages(given):
    """Packed queries, under a causal mask. Those with no keys get 0, and no logarithm."""
    query, table = given["query"].transpose(0, 1)[None], given["blockTable"].long()
    out, lse = torch.zeros_like(query), query.new_full((*query.shape[:3], 1), math.inf)
    for pages, rows, length in zip(table, spans(given["actualSeqLengths"]), given["actualSeqLengthsKv"], strict=True):
        if length:
            key, value = (given[name][0][pages].flatten(0, 1)[None, None, :length] for name in ("key", "value"))
            hidden = torch.arange(length) > torch.arange(rows.start - rows.stop, 0)[:, None] + length
            out[:, :, rows], peak, total = attend(query[:, :, rows], key, value, given["scaleValue"], 0, hidden)
            lse[:, :, rows] = peak + total.log()
    return out[0].transpose(0, 1), lse[0].transpose(0, 1)


@pytest.mark.parametrize("page", [48, 64])
def test_splits_follow_each_calls_lengths(program, page):
    def make(d):
        pages = {name: d(48, page, 16) for name in ("key", "value")}
        causal = {"attenMask": np.ones((2048, 2048), bool), "sparseMode": 3, "softmaxLseFlag": True}
        table = {"blockTable": d.between(0, 48, 3, 2112 // page, dtype="i4"), "blockSize": page}
        return factors(d, "TND", 1, 2, 1, 7, 1, 16) | pages | causal | table

    for lengths in ((2100, 0, 5), (70, 300, 2)):
        arguments = cached(make, actualSeqLengths=(4, 5, 7), actualSeqLengthsKv=lengths)
        Call(
            program, example("FusedInferAttentionScoreV3", arguments, over_pages, out_dtypes="- f4", ulps=2), F2
        ).check()


@pytest.mark.parametrize(
    ("score", "expected"),
    [(np.nan, np.nan), (np.inf, np.nan), (-np.inf, 1), (6e4, 5)],
    ids=["NaN", "inf", "-inf", "huge"],
)
def test_one_score_in_one_split(score, expected):
    query, key, value = (
        np.full((1, 1, 1, 1), 6e4, "f2"),
        np.zeros((1, 1, 2048, 1), "f2"),
        np.ones((1, 1, 2048, 1), "f2"),
    )
    key[0, 0, 1500], value[0, 0, 1500] = score, 5
    out = ag.call("FlashAttentionScore", query, key, value, *[None] * 5, 0.3, 1.0, 0, 0, 1, "BNSD", 0, 0)[3]
    assert_same(out.numpy().ravel(), np.float16([expected]))
