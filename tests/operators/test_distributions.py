"""That the definitions in docs/random.md, to which cases/distributions.py holds the operators, are good ones."""

import collections
import math

import numpy as np
import pytest
from harness import dtypes
from numerics import INVALID, assert_refusals, blank

COUNT = 2**15
KOLMOGOROV_LIMIT = 1.95 / math.sqrt(COUNT)  # passed by one sample in a thousand

LAWS = {
    "InplaceUniform": ((-1.0, 3.0), lambda x: (x + 1) / 4),
    "InplaceNormal": ((1.0, 2.0), np.vectorize(lambda x: (1 + math.erf((x - 1) / math.sqrt(8))) / 2)),
    "SimThreadExponential": ((COUNT, 3.0), lambda x: -np.expm1(-3 * x)),
    "InplaceRandom": ((-(2**20), 2**21), lambda x: (x + 2**20) / (3 * 2**20)),
}


def draw(program, operator, *options, count=COUNT, dtype="f4", seed=1, offset=0):
    out = blank(program, (count,), dtypes(dtype)[0])
    program.run(operator, out, *options, seed, offset)
    return out.read().astype("f8")


@pytest.mark.parametrize("operator", LAWS)
def test_follows_its_law_and_repeats(program, operator):
    options, distribution = LAWS[operator]
    x = draw(program, operator, *options)
    assert abs(distribution(np.sort(x)) - np.arange(COUNT) / COUNT).max() < KOLMOGOROV_LIMIT
    assert np.array_equal(draw(program, operator, *options), x)
    for other in (
        np.roll(x, 1),
        *(draw(program, operator, *options, **state) for state in ({"seed": 2}, {"offset": 1})),
    ):
        assert abs(np.corrcoef(x, other)[0, 1]) < 4 / math.sqrt(COUNT)


def test_rounding_never_reaches_the_upper_bound(program):
    x = draw(program, "InplaceUniform", 0.0, 1.0, count=4096, dtype="bf16")
    assert (x.min(), x.max()) == (0, 1 - 2**-8)


def test_each_probability_is_kept(program):
    chances, out = np.array([0, 0.1, 0.5, 1], "f4"), blank(program, (4096, 4), np.dtype("?"))
    program.run("InplaceBernoulliTensor", out, program.tensor(chances), 1, 0)
    assert (abs(out.read().mean(0) - chances) <= 4 * np.sqrt(chances * (1 - chances) / 4096)).all()


@pytest.mark.backend("cpu")
def test_permutations_are_equally_likely(program):
    out, seen = blank(program, (3,), np.dtype("i4")), collections.Counter()
    for offset in range(600):
        program.run("Randperm", 3, 1, offset, out)
        seen[tuple(out.read())] += 1
    assert len(seen) == 6
    assert sum((count - 100) ** 2 / 100 for count in seen.values()) < 20.5  # likewise one in a thousand


def test_an_interval_must_be_finite_and_in_order(program):
    valid = {"self": blank(program, (3,), np.dtype("f4")), "from": 1.0, "to": 1.0, "seed": 0, "offset": 0}
    table = [({"from": 2.0}, INVALID, "from is 2.0"), ({"from": -3e38, "to": 3e38}, INVALID, "finite")]
    assert_refusals(program, "InplaceUniform", valid, table)
