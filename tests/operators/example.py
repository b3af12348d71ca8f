"""One call of an operator, and what PyTorch makes of it. test_examples.py derives many tests from each."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import ml_dtypes
import numpy as np
from harness import DTYPE_CODES, assert_same, dtypes, to_torch
from numerics import FLOATS, assert_close, blank, epsilon, noise, place, whole_numbers, wide
from operator_table import sample
from reference import category, convert

from aclnn_gpu.ops import OPERATORS, full_name

MISFITS = (RuntimeError, ValueError, IndexError, AssertionError, ZeroDivisionError)  # from sizes that make no sense


class Example(NamedTuple):
    """Arguments are as `ag.call` takes them: those of C, less the outputs.

    Tensors are arrays, lists of tensors are lists, and other lists and arrays are tuples.
    """

    operator: str
    arguments: Callable  # of a Draw
    expected: Callable  # of those, with PyTorch's tensors, floats in f64; gives each output, or None to pass NULL
    dtypes: list = FLOATS
    ulps: float = 4  # in f32, or f64 for f64, and of the largest result. With 0, the bits must be the same
    is_pointwise: bool = False  # if so, ulps are of each result itself
    rounds_midway: bool = False  # if so, they are in the output's own dtype
    out_dtypes: str = ""  # for each output; by default, or for "-", floats have the example's and the rest PyTorch's
    needs_outputs: bool = False  # whether only they tell their shapes
    is_rigid: bool = False  # whether `expected` holds only for these sizes, and does not refuse others
    is_packed: bool = False  # whether to transpose an input would be to pack it along another dimension
    label: str = ""

    @property
    def id(self):
        return f"{self.operator}, {self.label}" if self.label else self.operator

    def sizes(self):
        """Those of its inputs, in the order in which they come."""
        given = [x for value in self.arguments(Draw(self.dtypes[0])) for x in members(value)]
        sizes = dict.fromkeys(size for x in given if isinstance(x, np.ndarray) for size in x.shape)
        return [size for size in sizes if size > 1 and not self.is_rigid]

    def varied(self, seed=0, old=None, new=None, in_numbers=False, in_constants=False):
        """With other values, and the size `new` for `old`: in what is drawn, and perhaps in numbers and constants.

        Not every change gives a call that makes sense, but then PyTorch or the operator refuses it. A constant is
        repeated, which may spoil its order, so that is only for timing.
        """

        def changed(value):
            if isinstance(value, tuple | list):
                return type(value)(map(changed, value))
            if in_constants and isinstance(value, np.ndarray) and old in value.shape:
                return value[np.ix_(*(np.arange(new if n == old else n) % max(n, 1) for n in value.shape))]
            return new if in_numbers and type(value) is int and value == old else value

        return self._replace(arguments=lambda d: list(map(changed, self.arguments(Draw(d.dtype, seed, {old: new})))))


class Draw:
    """Seeded inputs, in the example's dtype unless another is given."""

    def __init__(self, dtype, seed=0, sizes=None):
        self.dtype, self._seeds, self._sizes = dtype, itertools.count(100 * seed), sizes or {}

    def _shape(self, shape):
        return tuple(self._sizes.get(size, size) for size in shape)

    def _dtype(self, name):
        return dtypes(name)[0] if name else self.dtype

    def __call__(self, *shape, dtype=None):
        make = noise if category(self._dtype(dtype)) >= 2 else whole_numbers
        return np.asarray(make(self._shape(shape), self._dtype(dtype), next(self._seeds)))

    def between(self, low, high, *shape, dtype=None):
        """For integers, `high` is left out."""
        values = np.random.default_rng(next(self._seeds)).uniform(low, high, self._shape(shape))
        return np.asarray(convert(np.floor(values) if category(self._dtype(dtype)) < 2 else values, self._dtype(dtype)))

    def indices(self, limit, *shape):
        return self.between(0, self._sizes.get(limit, limit), *shape, dtype="i8")

    def extremes(self, *shape, dtype=None):
        """With zeros, infinities, NaN, subnormals and arbitrary bits."""
        return sample(self._shape(shape), self._dtype(dtype), next(self._seeds))


def members(value):
    return value if isinstance(value, list) else [value]


def each(function, value):
    return [function(member) for member in value] if isinstance(value, list) else function(value)


class Call:
    """An example's arguments in device memory, by their names."""

    def __init__(self, program, example, dtype, layouts=("dense", "dense"), operator=None):
        self.program, self.example, self.dtype = program, example, dtype
        self.operator = OPERATORS[full_name(operator or example.operator)]
        parameters, outputs = self.operator.parameters, self.operator.outputs
        inputs = [k for k in range(len(parameters)) if k not in outputs or k in self.operator.updated]
        self.inputs = {parameters[k].name: x for k, x in zip(inputs, example.arguments(Draw(dtype)), strict=True)}
        self.arguments = dict.fromkeys(parameter.name for parameter in parameters)
        for k, (name, value) in zip(inputs, self.inputs.items(), strict=True):
            self.arguments[name] = self._given(parameters[k].base_type, value, layouts[k in outputs])

        results = self.reference()
        self.expected, self.slack = {}, {}  # by name. The slack is allowed on top of the example's ulps
        for k, result, named in zip(outputs, results, example.out_dtypes.split() or "-" * len(outputs), strict=True):
            if result is not None:
                name = parameters[k].name
                self.expected[name] = each(lambda tensor: tensor.detach().resolve_conj().numpy(), result)
                if k not in inputs:
                    make = lambda x, named=named: blank(program, x.shape, self._out_dtype(x, named), layouts[1])  # noqa: E731
                    self.arguments[name] = each(make, self.expected[name])

    def reference(self, convert=None):
        """PyTorch's results, for the inputs as `convert` gives them."""
        results = self.example.expected(*(each(convert or for_pytorch, value) for value in self.inputs.values()))
        return results if isinstance(results, tuple) else (results,)

    def _given(self, kind, value, layout):
        if value is None or not kind.startswith("acl"):
            return value
        if kind.startswith("aclTensor"):
            layout = "rows" if self.example.is_packed and layout == "transposed" else layout
            return each(lambda values: place(self.program, values, layout), value)
        if kind == "aclDataType":
            return DTYPE_CODES[np.dtype(value)]
        if kind == "aclScalarList":
            return tuple(np.asarray(member)[()] for member in value)
        return np.asarray(value)[()] if kind == "aclScalar" else value

    def _out_dtype(self, result, named):
        if named != "-":
            return dtypes(named)[0]
        if category(result.dtype) < 2:
            return result.dtype
        return (
            self.dtype if category(self.dtype) == category(result.dtype) else "f4" if result.dtype.kind == "f" else "c8"
        )

    def prepare(self, /, **changes):
        return self.program.prepare(self.operator.name.removeprefix("aclnn"), *(self.arguments | changes).values())

    def run(self):
        self.program.run(self.operator.name.removeprefix("aclnn"), *self.arguments.values())

    def check(self):
        self.run()
        self.compare(self.results())

    def results(self):
        return {name: each(lambda tensor: tensor.read(), self.arguments[name]) for name in self.expected}

    def compare(self, results):
        for name, expected in self.expected.items():
            for pair in zip(members(results[name]), members(expected), strict=True):
                try:
                    self._compare(*pair, self.slack.get(name, 0))
                except AssertionError as error:
                    raise AssertionError(f"{name}, for {self.dtype}: {error}") from None

    @np.errstate(all="ignore")
    def _compare(self, actual, exact, slack):
        if actual.dtype == np.int8 and slack:  # a level, of a number that is nearly halfway between two
            is_wrong = actual != exact
            assert is_wrong.sum() == 1 and abs(actual - exact).max() == 1, f"{actual[is_wrong]} != {exact[is_wrong]}"
            return None
        if category(actual.dtype) < 2 or not self.example.ulps:
            return assert_same(actual, convert(exact, actual.dtype))
        limits, sizes = ml_dtypes.finfo(actual.dtype), np.nan_to_num(abs(exact), posinf=0)
        unit = float(limits.eps) if self.example.rounds_midway else epsilon(actual.dtype)
        scale = np.maximum(sizes, float(limits.tiny)) if self.example.is_pointwise else sizes.max(initial=0)
        assert_close(actual, exact, self.example.ulps * unit * scale + slack)


def for_pytorch(value):
    if isinstance(value, np.ndarray):
        return to_torch(wide(value) if category(value.dtype) >= 2 else value)
    return value.item() if isinstance(value, np.generic) else value
