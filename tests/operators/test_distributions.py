"""That the definitions in docs/random.md, to which cases/distributions.py holds the operators, are good ones."""

import collections
import math

import numpy as np
import pytest
from harness import dtypes, refused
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


@pytest.mark.parametrize(
    ("operator", "dtype", "low", "high", "least", "greatest"),
    [
        ("Random", "f2", 4000, 4096, 4000, 4094),
        ("Random", "f2", -4095, -4000, -4094, -4002),
        ("Random", "f2", 2049, 2053, 2050, 2052),
        ("Random", "bf16", 0, 1000, 0, 996),
        ("Random", "f4", 2**24 + 1, 2**24 + 8, 2**24 + 2, 2**24 + 6),
        ("Random", "f8", 2**63 - 4000, 2**63 - 1, 2**63 - 3072, 2**63 - 1024),
        ("Random", "u1", 0, 256, 0, 255),
        ("Random", "?", 0, 1, 0, 1),
        ("Random", "?", 1, 2, 1, 1),
        ("Uniform", "i1", -3.5, 4.0, -3, 3),
        ("Uniform", "i1", 127.0, 127.0, 127, 127),
        ("Uniform", "f2", -1.0, -0.5, -1, -0.5 - 2**-11),
    ],
)
def test_variates_reach_the_ends_of_their_interval_and_no_further(program, operator, dtype, low, high, least, greatest):
    x = draw(program, f"Inplace{operator}", low, high, count=8192, dtype=dtype)
    assert (x.min(), x.max()) == (least, greatest)


@pytest.mark.parametrize(
    ("operator", "dtype", "low", "high", "phrase"),
    [
        ("Random", "i1", 0, 129, "from -128 to 127"),
        ("Random", "u1", -1, 5, "from 0 to 255"),
        ("Random", "f2", 0, 100_000, "65504"),
        ("Random", "f2", 2049, 2050, "must hold an integer"),
        ("Uniform", "i2", 0.0, 1e5, "32767"),
        ("Uniform", "i4", 0.25, 0.75, "must hold an integer"),
        ("Uniform", "f2", -1e5, 0.0, "finite in ACL_FLOAT16"),
    ],
)
def test_an_interval_must_fit_the_dtype(program, operator, dtype, low, high, phrase):
    out = blank(program, (3,), np.dtype(dtype))
    refused(program.prepare(f"Inplace{operator}", out, low, high, 0, 0), INVALID, f"from is {low}", phrase)
    refused(program.prepare(f"Inplace{operator}Tensor", out, low, high, *program.random_state(0), 0), INVALID, phrase)


@pytest.mark.parametrize(("dtype", "most"), [("i1", 128), ("bf16", 257)])
def test_a_permutation_must_fit_the_dtype(program, dtype, most):
    out, longer = (blank(program, (count,), dtypes(dtype)[0]) for count in (most, most + 1))
    program.run("Randperm", most, 1, 0, out)
    assert sorted(out.read().astype("f8")) == list(range(most))
    refused(program.prepare("Randperm", most + 1, 1, 0, longer), INVALID, f"at most {most}")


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
