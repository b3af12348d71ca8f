"""Layouts, inputs and error bounds for the tests in this folder."""

import math

import ml_dtypes
import numpy as np
from harness import assert_same, dtypes, refused, row_major
from reference import category, convert

import aclnn_gpu as ag

NULL, INVALID, TASK_FAILED, OUR_OWN_FAULT = 161001, 161002, 507018, 561000
EPS = 2.0**-23
FLOATS, INTEGERS = dtypes("f2 bf16 f4"), dtypes("u1 i1 i2 i4 i8")
LAYOUTS = [  # of the inputs, and of the outputs
    ("offset", "offset"),
    ("transposed", "dense"),
    ("rows", "rows"),
    ("stepped", "stepped"),
    ("broadcast", "transposed"),
]


def geometry(shape, layout):
    """Strides and an offset."""
    dense = row_major(shape)
    if layout == "dense" or not shape:
        return dense, 0
    return {
        "offset": (dense, 1),
        "transposed": (row_major(shape[::-1])[::-1], 0),
        "rows": (row_major((*shape[:-1], shape[-1] + 3)), 0),
        "stepped": ([2 * stride for stride in dense], 3),
        "broadcast": ([0, *row_major(shape[1:])], 0),
    }[layout]


def place(program, values, layout="dense"):
    """Broadcasting loses values, so expect what the tensor's `read` gives."""
    return program.tensor(values, *geometry(np.shape(values), layout))


def blank(program, shape, dtype, layout="dense"):
    return program.output(shape, dtype, *geometry(shape, layout))


def overlapping(program, values, shift, shape=None):
    """A tensor of `values`, and a view of `shape` that begins `shift` elements later in the same memory."""
    shape, start = values.shape if shape is None else shape, max(-shift, 0)
    whole = program.output(values.size + math.prod(shape) + abs(shift), values.dtype)
    tensor = whole.alias(values.shape, row_major(values.shape), start)
    tensor.write(values)
    return tensor, whole.alias(shape, row_major(shape), start + shift)


def noise(shape, dtype="f4", seed=0, centre=0):
    real, imaginary = np.random.default_rng(seed).normal(centre, 2, (2, *shape))
    return convert(real + 1j * imaginary if category(dtype) == 3 else real, dtype)


def whole_numbers(shape, dtype="f4", seed=0, low=-9, high=9):
    real, imaginary = np.random.default_rng(seed).integers(low, high + 1, (2, *shape))
    if category(dtype) == 0:
        return np.asarray(real % 3 == 0)
    return convert(real + 1j * imaginary if category(dtype) == 3 else real, dtype)


def wide(values):
    """In a type that holds them exactly, and in which sums of integers wrap as narrower ones do."""
    with np.errstate(invalid="ignore"):
        return values.astype(["i8", "i8", "f8", "c16"][category(values.dtype)])


def epsilon(dtype):
    """Of the type that `dtype` is computed in."""
    return 2.0**-52 if np.dtype(dtype) in ("f8", "c16") else EPS


@np.errstate(all="ignore")
def assert_close(actual, exact, error):
    """`actual` could be the rounding of a number within `error` of `exact`."""
    exact, error = np.asarray(exact), np.broadcast_to(error, np.shape(exact))
    assert actual.shape == exact.shape
    if category(actual.dtype) == 3:
        assert_close(actual.real, exact.real, error)
        assert_close(actual.imag, exact.imag, error)
        return
    rounded, limits = convert(exact, actual.dtype), ml_dtypes.finfo(actual.dtype)
    is_finite = np.isfinite(wide(rounded))
    assert_same(actual[~is_finite], rounded[~is_finite])
    binade = np.maximum(np.floor(np.log2(abs(exact) + error)), limits.minexp)
    allowed = error + 2.0 ** (binade - limits.nmant - 1)
    wrong = is_finite & ~(abs(wide(actual) - exact) <= allowed)
    assert not wrong.any(), (
        f"{wrong.sum()} are off, first at {np.argwhere(wrong)[0]}: "
        f"{actual[wrong][:5]} != {exact[wrong][:5]} within {allowed[wrong][:5]}"
    )


def maker(program):
    return lambda *shape, dtype="f4": program.output(shape, dtypes(dtype)[0])


def assert_refusals(program, operator, valid, table):
    """Each row has changes to the `valid` arguments, a status, and phrases of the message."""
    program.run(operator, *valid.values())
    for changes, status, *phrases in table:
        assert changes.keys() <= valid.keys()
        refused(program.prepare(operator, *(valid | changes).values()), status, f"aclnn{operator}", *phrases)


def nulls(*names):
    return [({name: None}, NULL, name, "NULL") for name in names]


def output_of(program, operator, shape, dtype, *arguments):
    out = program.output(shape, dtype)
    program.run(operator, *(program.tensor(a) if isinstance(a, np.ndarray) else a for a in arguments), out)
    return out.read()


def updated(program, operator, values, *arguments):
    tensor = program.tensor(values)
    program.run(f"Inplace{operator}", tensor, *arguments)
    return tensor.read()


def call_on_arrays(operator, *arguments):
    results = ag.call(operator, *(ag.asarray(x) if isinstance(x, np.ndarray) else x for x in arguments))
    return [np.asarray(x) for x in results if x is not None] if isinstance(results, tuple) else np.asarray(results)
