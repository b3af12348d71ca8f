"""Lengths, positions and shifts change from call to call, and one plan and its kernels serve them all."""

import numpy as np
import pytest
from harness import assert_same, ok, refused
from plans import record_plans

from aclnn_gpu import acl
from aclnn_gpu.ops import OPERATORS

torch = pytest.importorskip("torch")

HEADS, GROUPS, FEATURES, SCALE = 4, 2, 24, 0.2
TRIANGLE = np.triu(np.ones((2048, 2048), bool), 1)
PREFIXED = np.concatenate([TRIANGLE, TRIANGLE[:1024]])


@pytest.fixture
def plans(monkeypatch):
    """Gives the list of the plans that an operator makes from now on. It starts with none."""
    return lambda name: record_plans(monkeypatch, name)


def assert_one_program(made):
    """Kernels are compiled for a program, so none was compiled after the first call."""
    assert [len(plan.programs) for plan in made] == [1]


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype("f2")


def by_name(name, **given):
    given = {"scaleValue": SCALE, "numHeads": HEADS, "headNum": HEADS, "numKeyValueHeads": GROUPS} | given
    parameters = OPERATORS[f"aclnn{name}"].parameters
    return name, *(given.get(p.name.removesuffix("Optional"), None if p.is_pointer else 0) for p in parameters)


def expected(query, key, value, is_seen=None, bias=0, kept=1):
    """Of one sequence. The factors and the result are (tokens, heads, features)."""
    return attended(*(torch.from_numpy(x).double() for x in (query, key, value)), is_seen, bias, kept).numpy()


def attended(query, key, value, is_seen, bias, kept):
    query, key, value = (x.transpose(0, 1) for x in (query, key, value))
    key, value = (x.repeat_interleave(HEADS // GROUPS, 0) for x in (key, value))
    scores = query @ key.mT * SCALE + torch.as_tensor(bias)
    if is_seen is not None:
        scores = scores.masked_fill(~torch.from_numpy(is_seen), -torch.inf)
    return (scores.softmax(-1).nan_to_num() * torch.as_tensor(kept) @ value).transpose(0, 1)


def band(queries, keys, before=10**6, after=0):
    """The last query is level with the last key."""
    distance = np.arange(keys) - np.arange(queries)[:, None] - (keys - queries)
    return (-before <= distance) & (distance <= after)


def assert_near(actual, exact):
    """Within two roundings of f16, of a weight and of the result, at the size of the largest value."""
    np.testing.assert_allclose(actual.astype("f8"), exact, rtol=0, atol=4e-3)


def nan_past(cache, lengths):
    return np.where((np.arange(cache.shape[1]) < np.array(lengths)[:, None])[..., None, None], cache, np.nan)


class Pool:
    """Pages in a shuffled order. What no length reaches is NaN, and the table's unused entries are wild."""

    def __init__(self, cache, lengths, page):
        batch, capacity = cache.shape[:2]
        order = np.random.default_rng(1).permutation(batch * capacity // page)
        self.pages = np.empty((len(order), page, cache[0, 0].size), cache.dtype)
        self.pages[order] = nan_past(cache, lengths).reshape(self.pages.shape)
        is_used = np.arange(0, capacity, page) < np.array(lengths)[:, None]
        self.table = np.where(is_used, order.reshape(batch, -1), -(2**30)).astype("i4")


@pytest.mark.parametrize("storage", ["padded", "one length", "listed", "pages of 16", "pages of 80"])
@pytest.mark.parametrize("name", ["IncreFlashAttentionV4", "FusedInferAttentionScoreV3"])
def test_decoding(program, plans, name, storage):
    made, page = plans(name), int(storage.partition("of")[2] or 0)
    key, value = (noise(3, 320, GROUPS, FEATURES, seed=k) for k in range(2))
    for step in (0, 1, 2, 17, 64):
        lengths = (255 + step,) * 3 if storage == "one length" else (step, 255 + step, 15 + step)
        query, out = noise(3, 1, HEADS, FEATURES, seed=step), program.output((3, 1, HEADS, FEATURES), "f2")
        given = {"query": program.tensor(query), "attentionOut": out, "inputLayout": "BSND"}
        given["actualSeqLengths" if "Incre" in name else "actualSeqLengthsKv"] = lengths[: 1 if "one" in storage else 3]
        for role, cache in (("key", key), ("value", value)):
            parts = np.split(nan_past(cache, lengths), 3 if storage == "listed" else 1)
            if page:
                parts = [(pool := Pool(cache, lengths, page)).pages]
                given |= dict.fromkeys(["blocktable", "blockTable"], program.tensor(pool.table)) | {"blockSize": page}
            given[role] = list(map(program.tensor, parts))
        program.run(*by_name(name, **given))
        assert_near(out.read(), [expected(query[k], key[k, :n], value[k, :n]) for k, n in enumerate(lengths)])
    assert_one_program(made)


def test_decoding_with_a_mask_that_is_shorter_than_the_cache_and_a_longer_bias(program, plans):
    made, name = plans("IncreFlashAttentionV4"), "IncreFlashAttentionV4"
    query, key, value = noise(2, 1, HEADS, FEATURES), *(noise(2, 90, GROUPS, FEATURES, seed=k) for k in range(2))
    hidden, bias, out = noise(2, 40) > 0.5, noise(1, HEADS, 1, 95), program.output(query.shape, "f2")
    given = {"query": program.tensor(query), "key": [program.tensor(key)], "value": [program.tensor(value)]}
    given |= {"attenMask": program.tensor(hidden), "pseShift": program.tensor(bias), "inputLayout": "BSND"}
    for lengths in ((3, 40), (39, 7)):
        program.run(*by_name(name, **given, actualSeqLengths=lengths, attentionOut=out))
        for k, n in enumerate(lengths):
            assert_near(out.read()[k], expected(query[k], key[k, :n], value[k, :n], ~hidden[k, :n], bias[0, ..., :n]))
    for lengths, phrase in (((3, 41), "attenMask has shape [2, 40]"), ((91, 1), "from 0 to 90"), ((1, -1), "[1, -1]")):
        refused(program.prepare(*by_name(name, **given, actualSeqLengths=lengths, attentionOut=out)), 561002, phrase)
    assert_one_program(made)


def test_padded_prompts_in_a_window(program, plans):
    made = plans("PromptFlashAttentionV3")
    query, key, value = noise(2, 70, HEADS, FEATURES), *(noise(2, 90, GROUPS, FEATURES, seed=k) for k in range(2))
    for queries, keys, window in (((70, 70), (90, 90), 5), ((1, 33), (80, 20), 30), ((0, 69), (4, 69), 2**40)):
        out = program.output(query.shape, "f2")
        given = {"query": nan_past(query, queries), "key": nan_past(key, keys), "value": nan_past(value, keys)}
        given = {role: program.tensor(x) for role, x in (given | {"attenMask": TRIANGLE}).items()}
        given |= {"actualSeqLengths": queries, "actualSeqLengthsKv": keys, "sparseMode": 4, "preTokens": window}
        program.run(*by_name("PromptFlashAttentionV3", **given, inputLayout="BSND", attentionOut=out))
        for k, (m, n) in enumerate(zip(queries, keys, strict=True)):
            assert_near(out.read()[k, :m], expected(query[k, :m], key[k, :n], value[k, :n], band(m, n, window)))
            assert not out.read()[k, m:].any()
    assert_one_program(made)


@pytest.mark.parametrize(("features", "rope"), [(FEATURES, 0), (128, 64)])
def test_packed_prompts_and_decoding_over_pages(program, plans, features, rope):
    name = "FusedInferAttentionScoreV3"
    made, query = plans(name), noise(60, HEADS, features + rope)
    key, value = noise(4, 80, GROUPS, features + rope), noise(4, 80, GROUPS, features, seed=1)
    for ends, keys in (((1, 2, 59, 60), (9, 80, 70, 1)), ((24, 24, 48, 60), (24, 3, 79)), ((50, 50, 55, 60), (17,))):
        lengths = (*keys, 0, 0, 0)[:4]
        out, sums = program.output((60, HEADS, features), "f2"), program.output((60, HEADS, 1), "f4")
        pools = [Pool(x, lengths, 16) for x in (key[..., :features], value, key[..., features:])[: 3 if rope else 2]]
        given = {"query": program.tensor(query[..., :features].copy()), "blockTable": program.tensor(pools[0].table)}
        given |= {"key": [program.tensor(pools[0].pages)], "value": [program.tensor(pools[1].pages)], "blockSize": 16}
        if rope:
            given |= {"queryRope": program.tensor(query[..., features:].copy())}
            given |= {"keyRope": program.tensor(pools[2].pages)}
        given |= {"attenMask": program.tensor(TRIANGLE), "sparseMode": 3, "inputLayout": "TND", "softmaxLseFlag": True}
        given |= {"actualSeqLengths": ends, "actualSeqLengthsKv": lengths, "attentionOut": out, "softmaxLse": sums}
        program.run(*by_name(name, **given))
        for k, (start, end, n) in enumerate(zip((0, *ends), ends, keys, strict=False)):
            exact = expected(query[start:end], key[k, :n], value[k, :n], band(end - start, n))
            assert_near(out.read()[start:end], exact)
        idle = ends[len(keys) - 1]  # from there on, queries have no keys
        assert not out.read()[idle:].any() and np.isposinf(sums.read()[idle:]).all()
    assert_one_program(made)


def test_hundreds_of_sequences_take_one_launch_of_attention(program, plans):
    made, lengths = plans("IncreFlashAttentionV4"), tuple(1 + k % 7 for k in range(300))
    query, cache = noise(300, 1, HEADS, FEATURES), noise(300, 7, GROUPS, FEATURES)
    out, given = program.output(query.shape, "f2"), dict.fromkeys(["key", "value"], [program.tensor(cache)])  # noqa: RUF024
    given |= {"query": program.tensor(query), "actualSeqLengths": lengths, "inputLayout": "BSND", "attentionOut": out}
    program.run(*by_name("IncreFlashAttentionV4", **given))
    assert_near(out.read(), [expected(query[k], cache[k, :n], cache[k, :n]) for k, n in enumerate(lengths)])
    assert [len(each.launches) for each in made[0].programs.values()] == [3]  # two store the lengths


def paged_call(program, table, lengths, pages=3):
    cache, out = [program.tensor(noise(pages, 16, GROUPS * FEATURES))], program.output((2, 1, HEADS, FEATURES), "f2")
    given = {"query": program.tensor(noise(2, 1, HEADS, FEATURES)), "key": cache, "value": cache, "inputLayout": "BSND"}
    given |= {"blocktable": program.tensor(np.int32(table)), "blockSize": 16, "actualSeqLengths": lengths}
    return by_name("IncreFlashAttentionV4", **given, attentionOut=out)


@pytest.mark.parametrize(("pages", "bad"), [(3, 3), (3, -1), (3, 2**31 - 1), (0, 0)])
def test_a_bad_page_is_reported_once_a_length_reaches_it(program, pages, bad):
    table = [[0, bad], [1, 2]] if pages else [[bad, bad]] * 2
    program.run(*paged_call(program, table, (16, 32) if pages else (0, 0), pages))
    program.queue(*paged_call(program, table, (17, 32), pages))
    refused(acl.aclrtSynchronizeStream(program.stream), 507018, f"blocktable holds {bad};", f"below {pages}")


def test_a_graph_keeps_the_lengths_that_it_captured(program):
    name, *arguments = paged_call(program, [[0, 1], [2, 0]], (20, 3))
    out, (size, executor) = arguments[-1], ok(program.prepare(name, *arguments))
    workspace = program.allocate(size)
    with program.capture() as graph:
        ok(acl.aclnnIncreFlashAttentionV4(workspace, size, executor, program.stream))
    program.run(*paged_call(program, [[0, 1], [2, 0]], (1, 32)))
    graph.replay()
    program.wait()
    query, cache = noise(2, 1, HEADS, FEATURES), noise(3, 16, GROUPS * FEATURES).reshape(48, GROUPS, FEATURES)
    assert_near(out.read(), [expected(x, own, own) for x, own in zip(query, (cache[:20], cache[32:35]), strict=True)])


def sequences_of(queries, keys, prefixes, bits, window=10**6, rows_of_bias=None):
    """What `check_gradients` takes of each packed sequence, and the size of their bias.

    That has `rows_of_bias` for each head, or else one for each query.
    """
    sequences, done, biased = [], 0, 0
    for k, prefix in enumerate(prefixes):
        if queries[k]:
            rows, columns = (slice((0, *ends)[k], ends[k]) for ends in (queries, keys))
            m, n = rows.stop - rows.start, columns.stop - columns.start
            kept = np.unpackbits(bits[done // 8 :], count=HEADS * m * n, bitorder="little").reshape(HEADS, m, n) / 0.75
            place = biased + np.arange(HEADS * (rows_of_bias or m) * n).reshape(HEADS, rows_of_bias or m, n)
            sequences.append((rows, columns, band(m, n, window) | (np.arange(n) < prefix), place, kept))
            done, biased = done + kept.size, biased + place.size
    return sequences, biased


# The running totals of the queries and of the keys, and the prefixes. In the first two, the sequences are the same but
# for their order, and so their biases have one size.
PACKINGS = [
    ((3, 20, 21, 70), (9, 30, 40, 90), (8, 4, 9, 33)),
    ((49, 50, 53, 70), (50, 60, 69, 90), (50, 10, 6, 20)),
    ((2, 40, 0, 0), (5, 75, 0, 0), (3, 60, 0, 0)),
]


@pytest.mark.parametrize(("mode", "has_bias"), [(3, False), (6, True)])
def test_packed_training_with_dropout(program, plans, mode, has_bias):
    name = "FlashAttentionVarLenScore"
    made, query, key, value = plans(name), noise(70, HEADS, FEATURES), *noise(2, 90, GROUPS, FEATURES)
    bits = np.random.default_rng(0).integers(0, 256, 3200, "u1")
    given = {"query": query, "key": key, "value": value, "dropMask": bits}
    given["attenMask"] = TRIANGLE if mode == 3 else PREFIXED
    given = {role: program.tensor(x) for role, x in given.items()}
    given |= {role: program.output((70, HEADS, 8), "f4") for role in ("softmaxMaxOut", "softmaxSumOut")}
    given |= {"keepProb": 0.75, "inputLayout": "TND", "sparseMode": mode}
    for queries, keys, prefixes in PACKINGS[: 2 if has_bias else 3]:
        sequences, size = sequences_of(queries, keys, prefixes if mode == 6 else [0] * 4, bits)
        out, bias = program.output(query.shape, "f2"), noise(size)
        given |= {"realShift": program.tensor(bias) if has_bias else None, "prefix": prefixes}
        program.run(*by_name(name, **given, actualSeqQLen=queries, actualSeqKvLen=keys, attentionOutOut=out))
        for rows, columns, is_seen, place, kept in sequences:
            own = bias[place].astype("f8") * SCALE * has_bias
            assert_near(out.read()[rows], expected(query[rows], key[columns], value[columns], is_seen, own, kept))
        assert not out.read()[max(queries) :].any()
    assert_one_program(made)


def check_gradients(program, name, factors, settings, is_saved, sequences):
    """`factors` are in f32, with NaN wherever no sequence has a token.

    Each sequence is its place among the queries and among the keys, and what `attended` takes after the factors, with
    the place of its bias in place of that bias.
    """
    given = {role: program.tensor(x) for role, x in factors.items()} | settings
    given |= {"keyIn": given["key"], "realShift": given["pseShift"]}
    if is_saved:
        *outer, tokens, _, _ = factors["query"].shape
        shape = (*outer, HEADS, tokens, 8) if outer else (tokens, HEADS, 8)
        outs = [program.output(each, "f4") for each in (shape, shape, factors["dy"].shape)]
        forward = dict(zip(["softmaxMaxOut", "softmaxSumOut", "attentionOutOut"], outs, strict=True))
        program.run(*by_name("FlashAttentionScore" if outer else "FlashAttentionVarLenScore", **given, **forward))
        given |= dict(zip(["softmaxMax", "softmaxSum", "attentionIn"], outs, strict=True))
    roles = {"dqOut": "query", "dkOut": "key", "dvOut": "value", "dpseOut": "pseShift"}
    outs = {out: program.output(factors[role].shape, "f4") for out, role in roles.items()}
    program.run(*by_name(name, **given, **outs))

    query, key, value, bias = leaves = [torch.from_numpy(factors[x]).double().requires_grad_() for x in roles.values()]
    for rows, columns, is_seen, place, kept in sequences:
        out = attended(query[rows], key[columns], value[columns], is_seen, bias[place] * SCALE, kept)
        out.backward(torch.from_numpy(factors["dy"][rows]).double())
    for out, leaf in zip(outs.values(), leaves, strict=True):
        np.testing.assert_allclose(out.read(), leaf.grad.numpy(), rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize(("mode", "rows_of_bias", "is_saved"), [(3, None, True), (6, None, False), (4, 1, True)])
def test_packed_gradients_with_dropout_and_a_bias(program, plans, mode, rows_of_bias, is_saved):
    made = plans(name := "FlashAttentionUnpaddingScoreGrad")
    bits = np.random.default_rng(0).integers(0, 256, 3200, "u1")
    settings = {"dropMask": program.tensor(bits), "attenMask": program.tensor(PREFIXED if mode == 6 else TRIANGLE)}
    settings |= {"keepProb": 0.75, "inputLayout": "TND", "sparseMode": mode}
    for (queries, keys, prefixes), window in zip(PACKINGS, (4, 40, 2**40), strict=True):
        factors = {role: noise(70, HEADS, FEATURES, seed=k) for k, role in enumerate(["query", "dy"])}
        factors |= {role: noise(90, GROUPS, FEATURES, seed=k) for k, role in enumerate(["key", "value"])}
        for role, x in factors.items():
            x[max(queries if role in ("query", "dy") else keys) :] = np.nan
        seen = prefixes if mode == 6 else [0] * 4
        sequences, size = sequences_of(queries, keys, seen, bits, window if mode == 4 else 10**6, rows_of_bias)
        factors = {role: x.astype("f4") for role, x in (factors | {"pseShift": noise(size)}).items()}
        lengths = {"actualSeqQLen": queries, "actualSeqKvLen": keys, "preTokens": window, "prefix": prefixes}
        check_gradients(program, name, factors, settings | lengths, is_saved, sequences)
    assert [len(plan.programs) for plan in made] == [1, 1]  # the last bias has another size


@pytest.mark.parametrize(("bias_shape", "is_saved"), [((2, HEADS, 1, 75), True), ((1, HEADS, 40, 75), False)], ids=str)
def test_gradients_of_a_batch_with_prefixes(program, plans, bias_shape, is_saved):
    made = plans(name := "FlashAttentionScoreGrad")
    factors = {role: noise(2, 40, HEADS, FEATURES, seed=k) for k, role in enumerate(["query", "dy"])}
    factors |= {role: noise(2, 75, GROUPS, FEATURES, seed=k) for k, role in enumerate(["key", "value"])}
    factors = {role: x.astype("f4") for role, x in (factors | {"pseShift": noise(*bias_shape)}).items()}
    settings = {"attenMask": program.tensor(PREFIXED), "keepProb": 1.0, "inputLayout": "BSND", "sparseMode": 6}
    for prefixes in ((35, 70), (50, 37), (75, 36)):
        sequences = [(k, k, band(40, 75) | (np.arange(75) < n), k % bias_shape[0], 1) for k, n in enumerate(prefixes)]
        check_gradients(program, name, factors, settings | {"prefix": prefixes}, is_saved, sequences)
    assert_one_program(made)


@pytest.mark.parametrize("dim", [1, 2])
@pytest.mark.parametrize("name", ["Slice", "SliceV2"])
def test_a_slice_that_moves(program, plans, name, dim):
    made, x = plans(name), noise(2, 40, 40)
    for start in (0, 1, 19, -21):
        part = (slice(None),) * dim + (slice(start, start + 20),)
        exact = torch.from_numpy(x)[part].numpy()
        arguments = {
            "Slice": (dim, start, start + 20, 1),
            "SliceV2": ((start,), (start + 20,), (dim,), (1,)),
        }
        program.run(name, program.tensor(x), *arguments[name], out := program.output(exact.shape, "f2"))
        assert_same(out.read(), exact)
    assert_one_program(made)


def test_a_long_slice_into_its_own_tensor_copies_that_just_once(program):
    x = program.tensor(np.arange(100_000, dtype="i4"))
    assert program.run("Slice", x, 0, 3, 50_003, 1, x.alias((50_000,), (1,), 10)) < 500_000
    assert_same(x.read()[10:50_010], np.arange(3, 50_003, dtype="i4"))


def test_a_cache_is_written_at_each_position(program, plans):
    made, exact = plans("StridedSliceAssignV2"), torch.from_numpy(noise(2, 9, 16))
    cache = program.tensor(exact.numpy().copy())
    for position in (0, 1, 2, 8):
        exact[:, position : position + 1] = torch.from_numpy(token := noise(2, 1, 16, seed=position))
        program.run("StridedSliceAssignV2", cache, program.tensor(token), (position,), (position + 1,), (1,), (1,))
        assert_same(cache.read(), exact.numpy())
    refused(program.prepare("StridedSliceAssignV2", cache, program.tensor(token), (9,), (10,), (1,), (1,)), 561002)
    assert_one_program(made)


def test_indices_that_the_host_knows(program, plans):
    made, x = plans("IndexFillTensor"), noise(3, 9)
    given = program.tensor(x), 1
    for index in ((0, 1, 2), (8, -9, 4), (5, 5, -4)):
        program.run("IndexFillTensor", *given, index, np.float32(7), out := program.output(x.shape, "f2"))
        assert_same(out.read(), torch.from_numpy(x).index_fill(1, torch.tensor(index), 7).numpy())
    refused(program.prepare("IndexFillTensor", *given, (0, 9, 1), np.float32(7), out), 161002, "index holds 9")
    assert_one_program(made)


@pytest.mark.parametrize("dtype", ["f2", "i8", "?"])
@pytest.mark.parametrize("name", ["IndexFillTensor", "InplaceIndexFillTensor"])
def test_many_indices_along_the_last_dimension(program, plans, name, dtype):
    made, x = plans(name), (noise(3, 101) * 2).astype("i8").astype(dtype)
    for index in (range(7, 47), range(-40, 0), (*range(0, 60, 2), *[-1] * 10)):
        given = program.tensor(x.copy())
        outs = [] if "Inplace" in name else [program.output(x.shape, dtype)]
        program.run(name, given, 1, tuple(index), np.float32(1), *outs)
        assert_same([given, *outs][-1].read(), torch.from_numpy(x).index_fill(1, torch.tensor(index), 1).numpy())
    assert_one_program(made)


@pytest.mark.parametrize("dtype", ["f2", "f4", "i8"])
def test_a_view_that_moves_along_a_cache(program, plans, dtype):
    made, rows = plans("InplaceCopy"), np.arange(9 * 2 * 5).reshape(9, 2, 5).astype(dtype)
    cache, source = program.tensor(np.zeros((2, 9, 5), dtype)), program.tensor(rows)
    for position in range(9):
        target = cache.alias((2, 5), (45, 1), 5 * position)
        program.run("InplaceCopy", target, source.alias((2, 5), (5, 1), 10 * position))
    assert_same(cache.read(), rows.transpose(1, 0, 2))
    assert len(made) == 1


def test_a_moving_view_is_still_held_to_its_overlaps_and_its_allocation(program, plans):
    made, expected = plans("InplaceCopy"), np.arange(64, dtype="f4")
    x = program.tensor(expected)
    for target, source in [(0, 32), (3, 1), (1, 3), (40, 35), (7, 7)]:
        program.run("InplaceCopy", x.alias((16,), (1,), target), x.alias((16,), (1,), source))
        expected[target : target + 16] = expected[source : source + 16].copy()
    assert_same(x.read(), expected)
    beyond = acl.aclCreateTensor([16], acl.ACL_FLOAT, [1], 4096, acl.ACL_FORMAT_ND, [8192], x.address)
    size, executor = ok(acl.aclnnInplaceCopyGetWorkspaceSize(beyond, x.alias((16,), (1,), 0).handle))
    refused(acl.aclnnInplaceCopy(None, size, executor, program.stream), 161002, "selfRef covers")
    ok(acl.aclDestroyAclOpExecutor(executor) or acl.aclDestroyTensor(beyond))
    assert len(made) == 1
