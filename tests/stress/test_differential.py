"""Seeded random operator calls against the reference. `make soak` makes 100,000, or 5,000 on the CUDA back end."""

import math
import random

import numpy as np
import pytest
import reference
from cases.elementwise import EXAMPLES
from harness import SOAK, Program, assert_same, dtypes
from test_elementwise import DENSE, check
from test_softmax import assert_softmax, logits

from aclnn_gpu import acl
from aclnn_gpu.runtime.device import system

pytestmark = pytest.mark.soak

BATCHES = 50 if SOAK else 2
FLOATS = dtypes("f2 bf16 f4 f8")


def placement(rng, shape, may_repeat=False):
    if rng.random() < 0.4:
        return DENSE
    dims = rng.sample(range(len(shape)), len(shape)) if rng.random() < 0.5 else reversed(range(len(shape)))
    strides, step = [0] * len(shape), rng.choice([1, 1, 1, 2])
    for dim in dims:
        if not may_repeat or rng.random() < 0.7:
            strides[dim], step = step, step * max(shape[dim], 1) + rng.choice([0, 0, 1, 8])
    return strides, rng.choice([0, 0, 1, 16])


def random_shape(rng, least_rank=0):
    while True:
        shape = tuple(rng.choice([1, 2, 3, 5, 16, 33, 64, 700]) for _ in range(rng.randint(least_rank, 5)))
        if math.prod(shape) <= 3000:
            return shape


def elementwise(rng, program):
    row, shape = rng.choice(EXAMPLES), random_shape(rng)
    placements = placement(rng, shape), placement(rng, shape, may_repeat=True), placement(rng, shape)
    check(program, row, rng.choice(row.dtypes), shape, *placements, seed=rng.getrandbits(32))


def dropout(rng, program):
    shape, dtype, prob = random_shape(rng), rng.choice(FLOATS[:3]), rng.uniform(0.01, 0.99)
    seed, offset, x = rng.getrandbits(63), rng.getrandbits(63), logits(shape, dtype)
    expected = reference.dropout_mask(x.size, prob, seed, offset)
    mask, out = program.output(expected.shape, np.uint8), program.output(shape, dtype, *placement(rng, shape))
    program.queue("DropoutGenMaskV2Tensor", shape, prob, *program.random_state(seed), offset, 0, mask)
    program.run("DropoutDoMask", program.tensor(x, *placement(rng, shape)), mask, prob, out)
    assert_same(mask.read(), expected)
    assert_same(out.read(), reference.dropout_do_mask(x, expected, prob))


def multinomial(rng, program):
    shape, replacement = (rng.randint(1, 3), rng.choice([1, 7, 100, 256, 1000, 2500])), rng.random() < 0.5
    samples, seed = rng.randint(1, 80 if replacement else min(shape[1], 80)), rng.getrandbits(63)
    weights = np.exp(np.random.default_rng(seed).normal(0, 2, shape)).astype(rng.choice(FLOATS))
    weights[:, 1::5] = 0
    out = program.output((shape[0], samples), np.int64, *placement(rng, (shape[0], samples)))
    program.run("Multinomial", program.tensor(weights, *placement(rng, shape)), samples, replacement, seed, 5, out)
    assert_same(out.read(), reference.multinomial(weights, samples, replacement, seed, 5))


def softmax(rng, program):
    shape, dtype = random_shape(rng, 1), rng.choice(FLOATS)
    x, dim, out = logits(shape, dtype), rng.randrange(len(shape)), program.output(shape, dtype, *placement(rng, shape))
    program.run("Softmax", program.tensor(x, *placement(rng, shape)), dim, out)
    assert_softmax(out.read(), x, dim)


def small_numbers(rng, shape, dtype):
    """Whose sums are exact in any order."""
    return np.random.default_rng(rng.getrandbits(32)).integers(-4, 5, shape).astype(dtype)


def along_dimensions(rng, program):
    shape = rng.choice([random_shape(rng, 1), (rng.randint(1, 5), rng.randint(1, 40_000))[:: rng.choice([1, -1])]])
    x, dim = small_numbers(rng, shape, rng.choice(dtypes("i1 i8 f2 f4"))), rng.randrange(len(shape))
    dims, order = tuple(rng.sample(range(len(shape)), rng.randint(1, len(shape)))), np.argsort(x, dim, kind="stable")
    name, options, expected = rng.choice(
        [
            ("ReduceSum", (dims, False, acl.ACL_FLOAT), [x.sum(dims, "f4")]),
            ("Cumsum", (dim, acl.ACL_INT32), [x.cumsum(dim, "i4")]),
            ("ArgMin", (dim, True), [x.argmin(dim, keepdims=True)]),
            ("Sort", (True, dim, False), [np.take_along_axis(x, order, dim), order]),
        ]
    )
    outs = [program.output(right.shape, right.dtype, *placement(rng, right.shape)) for right in expected]
    program.run(name, program.tensor(x, *placement(rng, shape)), *options, *outs)
    for out, right in zip(outs, expected, strict=True):
        assert_same(out.read(), right)


def product(rng, program):
    batch, (m, k, n) = rng.randint(1, 3), (rng.choice([1, 2, 7, 16, 65, 130, 530]) for _ in range(3))
    dtype, shapes = rng.choice(FLOATS[:3]), ((batch, m, k), (rng.choice([1, batch]), k, n))
    a, b = (small_numbers(rng, shape, dtype) for shape in shapes)
    out = program.output((batch, m, n), "f4", *placement(rng, (batch, m, n)))
    program.run("BatchMatMul", *(program.tensor(x, *placement(rng, x.shape)) for x in (a, b)), out, 0)
    assert_same(out.read(), a.astype("f4") @ b.astype("f4") + 0)


@pytest.mark.parametrize("batch", range(BATCHES))
def test_random_calls(batch):
    total = (100_000 if system().backend.name == "cpu" else 5000) if SOAK else 60
    for seed in range(batch, total, BATCHES):
        rng = random.Random(seed)
        (call,) = rng.choices(
            [elementwise, dropout, multinomial, softmax, along_dimensions, product], [60, 5, 5, 5, 18, 7]
        )
        with Program() as program:
            try:
                call(rng, program)
            except AssertionError as error:
                error.add_note(f"{call.__name__}, from seed {seed}")
                raise
