"""Pins the bits of the operators' outputs, with one digest for all the cases of an operator and a dtype.

`python tests/test_digests.py` rewrites data/digests.txt. With a line's name, as in `... Add f2`, it prints a digest
for each case of that line instead, to compare between two checkouts.
"""

import hashlib
import itertools
import math
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from harness import DTYPE_CODES, Program, dtypes, ok, row_major
from operator_table import BOOL, FILLABLE, REAL, STANDARD, WIDE_UNSIGNED
from reference import BF16, category, convert

from aclnn_gpu import acl

DATA = Path(__file__).parent / "data" / "digests.txt"
ALL, FLOATS, INTEGERS = STANDARD + WIDE_UNSIGNED, dtypes("f2 bf16 f4 f8"), dtypes("u1 i1 i2 i4 i8")
SCALARS = [
    [np.True_, np.False_],
    [*np.int64([0, -1, 1, 7, -3, 300, 2**31, -(2**63)]), np.uint8(200)],
    [*np.float64([0, -0.0, -1, 0.3, -2.5, np.nan, np.inf, 1e5, 1e300, 1e-40]), np.float16(0.1)],
    [*np.complex128([0, -1, 2 - 3j, 0.1 + 7j, complex(np.nan, 1), 3e38 + 3e38j]), np.complex64(1j)],
]
# The shape, then the strides and offset of the first input, of the other inputs and of the output.
LAYOUTS = {
    "dense": ((1031,), (None, 0), (None, 0), (None, 0)),
    "offset": ((333,), (None, 1), (None, 2), (None, 3)),
    "rows": ((5, 67), ([80, 1], 0), ([67, 1], 0), ([71, 1], 0)),
    "row broadcast": ((3, 2, 65), (None, 0), ([0, 65, 1], 0), (None, 0)),
    "transposed": ((35, 19), ([1, 35], 0), (None, 0), (None, 0)),
    "stepped": ((3, 5, 23), ([1, 80, 3], 1), ([0, 1, 5], 0), ([240, 47, 2], 1)),
    "column broadcast": ((5, 67), (None, 0), ([1, 0], 0), (None, 0)),
}


def hashed(size, seed):
    words = (np.arange(size, dtype="u8") + np.uint64(1 + (seed << 32))) * np.uint64(0x9E3779B97F4A7C15)
    for _ in range(3):
        words = (words ^ words >> np.uint64(29)) * np.uint64(0xD1342543DE82EF95)
    return words ^ words >> np.uint64(32)


def whole(shape, low, high, seed=0):
    return (hashed(math.prod(shape), seed) % np.uint64(high - low + 1)).astype("i8").reshape(shape) + low


@cache
def values(shape, dtype, seed=0):
    """Seeds 0 and 1 begin with every pair of edge values. Then come arbitrary bits, fractions and small numbers."""
    size = math.prod(shape)
    if dtype == BOOL:
        return whole(shape, 0, 1, seed) == 1
    if category(dtype) == 3:
        result = np.empty(size, dtype)
        result.real = values((size,), result.real.dtype, seed)
        result.imag = np.roll(values((size,), result.real.dtype, seed + 2), 112)
        return result.reshape(shape)
    result = hashed(size, seed).astype(f"u{dtype.itemsize}").view(dtype)
    result[::2] = convert(whole((size,), -(2**40), 2**40, seed + 10)[::2] / 2**33, dtype)
    result[::3] = convert(whole((size,), -7, 7, seed + 20)[::3], dtype)
    if category(dtype) == 1:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        edges = np.array([low, low + 1, high, high - 1, high // 2 + 1, 0, 1, 7, -1 if low else 2], dtype)
    else:
        special = [0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 0.3, -2.5, 65504, 2.0**31, -(2.0**63), 6e-8, -1e-40, 3e38]
        edges = convert(special, dtype)
    count = min(len(edges) ** 2, size * 2 // 3)
    result[:count] = edges[np.arange(count) // len(edges) ** (seed % 2) % len(edges)]
    return result.reshape(shape)


def place(program, make, shape, strides, offset):
    """A tensor of `make(shape)`, whose dimensions of stride 0 are left to the operator to broadcast."""
    if strides:
        shape = tuple(size if stride else 1 for size, stride in zip(shape, strides, strict=True))
    return program.tensor(make(shape), strides, offset)


def outcome(program, name, out, *arguments):
    """What `out` holds after the call, or the status of a refusal."""
    size, executor, status = program.prepare(name, *arguments)
    if status:
        acl.aclGetRecentErrMsg()
        return np.array(status, "i8")
    ok(getattr(acl, f"aclnn{name}")(program.allocate(size) if size else None, size, executor, program.stream))
    program.wait()
    return out.read()


def scalars(dtype):
    """Those that leave a tensor's type as it is."""
    if dtype in WIDE_UNSIGNED:
        return [dtype.type(value) for value in (7, 0, 1, np.iinfo(dtype).max)]
    return SCALARS[category(dtype)][::-1] + [group[0] for group in SCALARS[: category(dtype)]]


def each_scalar(dtype):
    return [(scalar,) for scalar in scalars(dtype)]


def any_scalar(dtype):
    return each_scalar(dtype) if dtype in WIDE_UNSIGNED else [(s,) for group in SCALARS[::-1] for s in group[::-1]]


def scalar_and_alpha(dtype):
    choices = scalars(dtype)
    return [*zip(choices, choices[3:] + choices[:3], strict=True), *((scalar, np.True_) for scalar in choices)]


def with_modes(extras):
    return lambda dtype: [(*extra, mode) for extra in extras(dtype) for mode in range(1 if dtype.kind == "c" else 3)]


def nothing(dtype):
    return [()]


class Elementwise(NamedTuple):
    """To bound the number of kernels, dtypes take turns at the layouts and mixtures that need their own."""

    name: str
    dtypes: list
    inputs: str = "x"  # a letter for each: x has the line's dtype, y may have another, z too but is 0-dim, ? is bool
    extras: Callable = nothing  # the choices of the arguments that follow them
    out_dtype: Callable = lambda dtype: dtype
    mixes: bool = True

    def call(self, program, name, layout, dtype, other, out_dtype, extra):
        shape, first, rest, last = LAYOUTS[layout]
        tensors = []
        for k, letter in enumerate(self.inputs):
            make = partial(values, dtype={"x": dtype, "?": BOOL}.get(letter, other), seed=k)
            if letter == "z":
                tensors.append(program.tensor(make((1031,))[500 + len(layout)]))
            else:
                tensors.append(place(program, make, shape, *(rest if k else first)))
        outs = [] if name.startswith("Inplace") else [program.output(shape, out_dtype, *last)]
        return outcome(program, name, (outs or tensors)[0], *tensors, *extra, *outs)

    def __call__(self, program, dtype):
        turn, extras = self.dtypes.index(dtype) + sum(self.name.encode()), self.extras(dtype)
        layouts = ["offset", "rows"] + ["row broadcast"] * (len(self.inputs) > 1)
        layouts += ["transposed", "stepped"] * (turn % 2 == 0)
        layouts += ["column broadcast"] * (turn % 4 == 1 and len(self.inputs) > 1)
        same = (dtype, dtype, self.out_dtype(dtype))
        cases = [(self.name, "dense", *same, extra) for extra in extras]
        cases += [(self.name, layout, *same, extras[turn % len(extras)]) for layout in layouts]
        if hasattr(acl, twin := f"aclnnInplace{self.name}"):
            cases += [(twin[5:], layout, *same, extras[turn % len(extras)]) for layout in ("dense", "rows")]
        if self.mixes and dtype not in WIDE_UNSIGNED:
            others = [other for other in self.dtypes if other != dtype and other not in WIDE_UNSIGNED]
            other = others[turn * 7 % len(others)]
            outs = [out for out in STANDARD if category(out) >= max(category(dtype), category(other))]
            out_dtype = BOOL if same[2] != dtype and turn % 2 else outs[turn % len(outs)]
            mixed = self.extras(other) if self.inputs == "x" else extras
            cases += [(self.name, "dense", dtype, other, out_dtype, extra) for extra in mixed[::2]]
        for case in cases:
            yield case, self.call(program, *case)


def comparisons(relation, supported):
    yield Elementwise(f"{relation}Scalar", supported, "x", each_scalar, lambda dtype: BOOL)
    yield Elementwise(f"{relation}Tensor", supported, "xy", nothing, lambda dtype: BOOL)


ELEMENTWISE = [
    *(Elementwise(name, STANDARD, "xy", each_scalar) for name in ("Add", "Sub")),
    *(Elementwise(name, STANDARD, "x", scalar_and_alpha) for name in ("Adds", "Subs")),
    *(Elementwise(name, STANDARD, "xy") for name in ("Mul", "Div")),
    *(Elementwise(name, STANDARD, "x", each_scalar) for name in ("Muls", "Divs")),
    Elementwise("DivMod", STANDARD, "xy", with_modes(nothing)),
    Elementwise("DivMods", STANDARD, "x", with_modes(each_scalar)),
    Elementwise("BitwiseAndTensor", [BOOL, *INTEGERS, WIDE_UNSIGNED[0]], "xy"),
    Elementwise("BitwiseOrTensor", [BOOL, *INTEGERS, *WIDE_UNSIGNED], "xy"),
    Elementwise("BitwiseNot", [BOOL, *INTEGERS], mixes=False),
    *(form for relation in ("Lt", "Gt", "Ge") for form in comparisons(relation, REAL + WIDE_UNSIGNED)),
    *comparisons("Le", REAL + WIDE_UNSIGNED[:1]),
    *(form for relation in ("Eq", "Ne") for form in comparisons(relation, STANDARD)),
    Elementwise("IsFinite", REAL, out_dtype=lambda dtype: BOOL, mixes=False),
    Elementwise("SWhere", ALL, "?xy"),
    Elementwise("Frac", INTEGERS + FLOATS[:3], mixes=False),
    Elementwise("Trunc", FLOATS[:3], mixes=False),
    Elementwise("Floor", INTEGERS + WIDE_UNSIGNED + FLOATS, mixes=False),
    Elementwise("Ceil", FLOATS, mixes=False),
    Elementwise("Abs", STANDARD[:-1], out_dtype=lambda t: np.dtype("f4") if t == "c8" else t, mixes=False),
    Elementwise("Neg", dtypes("i1 i4 i8 f2 bf16 f4 f8 c8 c16")),
    Elementwise("Sign", dtypes("? i4 i8 f2 bf16 f4 f8 c8 c16"), mixes=False),
    Elementwise("InplaceMaskedFillScalar", FILLABLE, "x?", any_scalar, mixes=False),
    Elementwise("InplaceMaskedFillTensor", FILLABLE, "x?z"),
    Elementwise("InplaceCopy", ALL, "xy"),
    Elementwise("InplaceFillScalar", ALL, "x", any_scalar, mixes=False),
    Elementwise("InplaceFillTensor", STANDARD, "xz"),
    Elementwise("InplaceZero", STANDARD + WIDE_UNSIGNED[:1], mixes=False),
    Elementwise("InplaceOne", REAL, mixes=False),
    Elementwise(
        "InplaceBernoulli", REAL, "x", lambda _: [(p, -5, 8) for p in np.float64([0.3, 0, 1, 0.999])], mixes=False
    ),
]


def next_to(dtype, choices, distance=1):
    return choices[(choices.index(dtype) + distance) % len(choices)]


def casts(program, dtype):
    cases = [(target, layout) for target in ALL for layout in ("dense", "offset", "rows")]
    for target, layout in [*cases, (next_to(dtype, ALL, 4), "transposed"), (dtype, "stepped")]:
        shape, first, _, last = LAYOUTS[layout]
        x, out = program.tensor(values(shape, dtype), *first), program.output(shape, target, *last)
        yield (target, layout), outcome(program, "Cast", out, x, DTYPE_CODES[target], out)


def joins(name, program, dtype):
    mixed = [(next_to(dtype, STANDARD[:-1]), np.dtype("c8"))] if dtype in REAL else []
    for (other, out_dtype), dim in itertools.product([(dtype, dtype), *mixed], (0, 1, -1)):
        parts = [values((7, 33), given, seed) for seed, given in enumerate((dtype, other, dtype))]
        shape = (np.concatenate if name == "Cat" else np.stack)([np.empty((7, 33))] * 3, dim).shape
        strides = ([40, 1], None, [1, 7] if other == dtype else None)
        tensors = [program.tensor(part, steps, 1) for part, steps in zip(parts, strides, strict=True)]
        if other == dtype or dim == 0:
            out = program.output(shape, out_dtype)
            yield (other, dim), outcome(program, name, out, tensors, dim, out)


def selections(program, dtype):
    for layout, out_dtype in [*((layout, dtype) for layout in LAYOUTS), ("dense", next_to(dtype, REAL))]:
        shape, first, rest, _ = LAYOUTS[layout]
        x = program.tensor(values(shape, dtype), *first)
        mask = place(program, partial(values, dtype=BOOL, seed=1), shape, *rest)
        out = program.output(math.prod(shape), out_dtype, [1 + (layout == "stepped")])
        yield (layout, out_dtype), outcome(program, "MaskedSelect", out, x, mask, out)
        yield "count", np.array(ok(acl.aclGetViewShape(out.handle)), "i8")


def sums(program, dtype):
    """Floating terms are small whole numbers, so that the order of the additions does not show."""
    shape = (3, 37, 19)
    small = whole(shape, -9, 9) + 1j * whole(shape, -9, 9, 1)
    layouts = [(None, 0), ([800, 21, 1], 1), ([1, 3, 111], 0), ([19, 0, 1], 0)]
    cases = [(dtype, dims, layouts[k % 4]) for k, dims in enumerate([(), (0,), (1,), (-1,), (2, 0), (1, 2), (2,)])]
    for target, dims, layout in [*cases, (next_to(dtype, STANDARD, 5), (1,), layouts[0])]:
        x = values(shape, dtype) if max(category(dtype), category(target)) < 2 else convert(small, dtype)
        if category(target) >= 2 and dtype.kind == "u":
            x = x % 10
        keeps_dims = len(dims) == 2
        out = program.output(small.sum(dims or None, keepdims=keeps_dims).shape, target)
        arguments = (program.tensor(x, *layout), dims, keeps_dims, DTYPE_CODES[target], out)
        yield (target, dims, layout), outcome(program, "ReduceSum", out, *arguments)


def extremes(name, program, dtype):
    for layout, out_dtype in [("dense", dtype), ("rows", dtype), ("transposed", dtype), ("offset", np.dtype("f8"))]:
        shape, first, _, _ = LAYOUTS[layout]
        x = values(shape, dtype)
        with np.errstate(invalid="ignore"):
            finite = np.where(np.isfinite(x), x, dtype.type(1))
        ordinary = convert(whole(shape, 1000, 99999) / 1000, dtype)
        for k, given in enumerate((x, finite, ordinary)):
            out = program.output((), out_dtype)
            yield (layout, k), outcome(program, name, out, program.tensor(given, *first), out)


def softmaxes(program, dtype):
    cases = [((6, length), -1, None, 0, dtype) for length in (1, 2, 7, 16, 33, 100, 257, 1000, 1025, 9000)]
    cases += [((6, 33, 21), 1, None, 0, dtype), ((2, 5, 1100), 1, None, 0, dtype), ((300, 3), 0, None, 0, dtype)]
    cases += [((6, 100), 1, [110, 1], 1, dtype), ((6, 100), 1, [1, 6], 0, dtype), ((6, 100), 1, None, 0, None)]
    for shape, dim, strides, offset, out_dtype in [*cases, ((6, 100), 1, None, 0, next_to(dtype, FLOATS[:3]))]:
        x = whole(shape, -(2**20), 2**20) / 2**17
        x[1] *= 16
        if len(x) == 6:
            x[2, ::3], x[3, -1], x[4, 0] = -np.inf, np.nan, 60000
        x = program.tensor(convert(x, dtype), strides, offset)
        out = x if out_dtype is None else program.output(shape, out_dtype)
        yield (shape, dim, strides, out_dtype), outcome(program, "Softmax", out, x, dim, out)


def random_state(program, name, seed, offset):
    return (*program.random_state(seed, 12), offset) if name.endswith("Tensor") else (seed, offset)


def masks(name, program, dtype):
    states = [((1,), 0, 0, 1), ((7, 300), -3, 2**40, 1), ((40_001,), 2**62 + 1, 4, 1), ((1000,), 9, 8, 2)]
    for prob, (shape, seed, offset, stride) in itertools.product((0, 1e-4, 0.1, 0.5, 0.9999, 1), states):
        out = program.output(-(-math.prod(shape) // 128) * 16, "u1", [stride], stride - 1)
        arguments = (shape, prob, *random_state(program, name, seed, offset), *[DTYPE_CODES[dtype]] * ("V2" in name))
        yield (prob, shape), outcome(program, name, out, *arguments, out)


def dropouts(program, dtype):
    mask = program.tensor(hashed(144, 5).astype("u1"))
    cases = [(prob, "dense", dtype) for prob in (0, 0.5, 0.9999, 1 - 1e-9, 1)] + [(0.3, key, dtype) for key in LAYOUTS]
    for prob, layout, out_dtype in [*cases, (0.3, "dense", next_to(dtype, FLOATS)), (0.3, "rows", None)]:
        shape, first, _, last = LAYOUTS[layout]
        x = program.tensor(values(shape, dtype), *first)
        out = x if out_dtype is None else program.output(shape, out_dtype, *last)
        yield (prob, layout, out_dtype), outcome(program, "DropoutDoMask", out, x, mask, prob, out)


def draws(name, program, dtype):
    cases = [((7,), 7, None), ((3, 100), 1, [110, 1]), ((3, 100), 60, [1, 3]), ((2, 5000), 5, None)]
    for (shape, samples, strides), replacement in itertools.product([*cases, ((1100,), 900, None)], (False, True)):
        weights = program.tensor(convert(whole(shape, -200, 999).clip(0) / 64, dtype), strides, 1)
        out_shape = (*shape[:-1], samples)
        out = program.output(out_shape, "i8", strides and [2 * stride for stride in row_major(out_shape)])
        arguments = (weights, samples, replacement, *random_state(program, name, -samples, 4), out)
        yield (shape, samples, replacement), outcome(program, name, out, *arguments)


FORMS = [
    *((form.name, form.dtypes, form) for form in ELEMENTWISE),
    ("Cast", ALL, casts),
    ("Cat", STANDARD[:-1], partial(joins, "Cat")),
    ("Stack", ALL, partial(joins, "Stack")),
    ("MaskedSelect", REAL, selections),
    ("ReduceSum", STANDARD, sums),
    *((name, REAL, partial(extremes, name)) for name in ("Min", "Max")),
    ("DropoutGenMask", dtypes("f4"), partial(masks, "DropoutGenMask")),
    *((name, FLOATS[:3], partial(masks, name)) for name in ("DropoutGenMaskV2", "DropoutGenMaskV2Tensor")),
    ("DropoutDoMask", FLOATS[:3], dropouts),
    *((name, FLOATS, partial(draws, name)) for name in ("Multinomial", "MultinomialTensor")),
    ("Softmax", FLOATS[:3], softmaxes),
]
LINES = {
    f"{name} {'bf16' if dtype == BF16 else 'bool' if dtype == BOOL else dtype.str[1:]}": partial(cases, dtype=dtype)
    for name, supported, cases in FORMS
    for dtype in supported
}
ON_EVERY_BACKEND = [line for line in LINES if not line.startswith("Softmax")][3::13]


def digest(arrays):
    state = hashlib.sha256()
    for array in arrays:
        flat = array.ravel()
        if category(flat.dtype) == 3:
            flat = flat.view(flat.real.dtype)
        bits = flat.view(f"u{flat.itemsize}").copy()
        with np.errstate(invalid="ignore"):
            bits[flat != flat] = np.iinfo(bits.dtype).max
        state.update(bits.tobytes())
    return state.hexdigest()[:12]


def digest_of_line(program, line):
    return digest(result for _, result in LINES[line](program))


@cache
def recorded():
    return dict(line.rsplit(" ", 1) for line in DATA.read_text().splitlines())


def test_every_line_is_recorded():
    assert list(recorded()) == list(LINES)


@pytest.mark.parametrize(
    "line", [pytest.param(line, marks=[] if line in ON_EVERY_BACKEND else pytest.mark.backend("cpu")) for line in LINES]
)
def test_the_bits_are_as_recorded(program, line):
    assert digest_of_line(program, line) == recorded()[line]


def main(wanted):
    if wanted:
        with Program() as program:
            for case, result in LINES[wanted](program):
                print(digest([result]), case)
        return
    text = ""
    for line in LINES:
        with Program() as program:
            text += f"{line} {digest_of_line(program, line)}\n"
    DATA.write_text(text)


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]))
