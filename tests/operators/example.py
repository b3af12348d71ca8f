"""One call of an operator, and what PyTorch or NumPy makes of it. Many tests are derived from each."""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import ml_dtypes
import numpy as np
from harness import DTYPE_CODES, Tensor, assert_same, dtypes, labelled, numpy_dtypes, to_torch
from inputs import sample
from numerics import EPS, FLOATS, assert_close, blank, epsilon, noise, place, whole_numbers, wide
from reference import category, convert

from aclnn_gpu import acl
from aclnn_gpu.ops import OPERATORS, full_name

MISFITS = (RuntimeError, ValueError, IndexError, AssertionError, ZeroDivisionError)  # from sizes that make no sense
ROUNDINGS, TRIES_TO_TIP = 8, 64
# Options of an example whose result has its dtype, for integers that PyTorch widens or refuses.
VIA_I64, VIA_F64 = ({"integers_as": name, "out_dtypes": "="} for name in ("i8", "f8"))


class Example(NamedTuple):
    """Arguments are as `ag.call` takes them: those of C, less the outputs.

    Tensors are arrays, lists of tensors are lists, and other lists and arrays are tuples.
    """

    operator: str
    arguments: Callable  # of a Draw
    expected: Callable  # of those, with PyTorch's tensors, floats in f64; gives each output, or None to pass NULL
    dtypes: list = FLOATS  # in which it is tried most thoroughly. dtype_coverage.py adds the operator's others
    ulps: float = 4  # in f32, or f64 for f64, and of the largest result. With 0, the bits must be the same
    is_pointwise: bool = False  # if so, ulps are of each result itself
    rounds_midway: bool = False  # if so, they are in the output's own dtype
    out_dtypes: str = ""  # of each. "=" is the example's. By default, or for "-", only floats have that
    needs_outputs: bool = False  # whether only they tell their shapes
    is_rigid: bool = False  # whether `expected` holds only for these sizes, and does not refuse others
    is_packed: bool = False  # whether to transpose an input would be to pack it along another dimension
    label: str = ""
    integers_as: str = ""  # the dtype in which PyTorch gets the example's integers and bools, if it cannot take theirs
    in_numpy: bool = False  # whether `expected` takes the arguments as they are, and gives arrays
    format: str = ""  # of all its tensors, where the contract's first will not do. Arrays cannot have it
    must_be_dense: bool = False  # whether the operator refuses tensors that are not contiguous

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

    def number(self, value):
        """A scalar that does not promote the example's dtype, if that is bool."""
        return bool(value) if category(self.dtype) == 0 else value

    def whole(self, *shape):
        """Many are equal, and many are 0."""
        values = self(*shape)
        return values.round() if category(self.dtype) >= 2 else values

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
        layouts = ("dense", "dense") if example.must_be_dense else layouts
        self.program, self.example, self.dtype = program, example, dtype
        self.operator = OPERATORS[full_name(operator or example.operator)]
        parameters, outputs = self.operator.parameters, self.operator.outputs
        layouts = ("dense", "dense") if example.must_be_dense else layouts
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
                self.expected[name] = each(as_array, result)
                if k not in inputs:
                    make = functools.partial(self._blank, name, named, layouts[1])
                    self.arguments[name] = each(make, self.expected[name])
        if example.format:
            code = getattr(acl, f"ACL_FORMAT_{example.format}")
            self.arguments |= {name: x.with_format(code) for name, x in self.arguments.items() if isinstance(x, Tensor)}
        self.arguments = {name: labelled(x, self.operator, k) for k, (name, x) in enumerate(self.arguments.items())}

    def _blank(self, name, named, layout, result):
        return blank(self.program, result.shape, self._out_dtype(result, named, name), layout)

    def reference(self, convert=None):
        """The expected results. PyTorch gets the inputs as `convert` gives them."""
        inputs = self.inputs.values()
        if not self.example.in_numpy:
            inputs = [each(lambda x: (convert or for_pytorch)(self._widened(x)), value) for value in inputs]
        results = self.example.expected(*inputs)
        return results if isinstance(results, tuple) else (results,)

    def _widened(self, value):
        is_own = isinstance(value, np.ndarray) and value.dtype == self.dtype and category(self.dtype) < 2
        return value.astype(self.example.integers_as) if is_own and self.example.integers_as else value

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

    def _out_dtype(self, result, named, name):
        """The usual one, or if the contract rules that out, the widest of its category that it allows."""
        usual, allowed = (
            np.dtype(self._usual_out_dtype(result, named)),
            numpy_dtypes(self.operator.contract.listed(name, "dtypes")),
        )
        alike = [dtype for dtype in allowed if category(dtype) == max(category(usual), 1)]
        return usual if usual in allowed or not alike else max(alike, key=lambda dtype: dtype.itemsize)

    def _usual_out_dtype(self, result, named):
        if named != "-":
            return self.dtype if named == "=" else dtypes(named)[0]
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

    def compare_allowing_for_cancellation(self, results):
        """For other values than the example's own, which may be off by a further twice the error of PyTorch in f32."""
        try:
            self.compare(results)
        except AssertionError:
            if self.dtype in ("f8", "c16") or self.example.in_numpy:
                raise
            self.slack = {name: 2 * error for name, error in rounding_errors(self).items()}
            self.compare(results)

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


def as_array(result):
    return np.asarray(result) if isinstance(result, np.ndarray | np.generic) else result.detach().resolve_conj().numpy()


def for_pytorch(value):
    if isinstance(value, np.ndarray):
        return to_torch(wide(value) if category(value.dtype) >= 2 else value)
    return value.item() if isinstance(value, np.generic) else value


def rounded(rng, value):
    """In f32, as another rounding might have left it."""
    import torch

    if not isinstance(value := for_pytorch(value), torch.Tensor) or not value.is_floating_point():
        return value
    return (value * (1 + EPS * torch.from_numpy(np.asarray(rng.integers(-1, 2, value.shape))))).float()


def rounding_errors(call):
    """An example's ulps suit its own values and sizes. Others may cancel, which shows in PyTorch's errors too."""
    rng, errors = np.random.default_rng(0), dict.fromkeys(call.expected, 0)
    # A level has no error at all until some rounding tips it over, and that may take many tries to find.
    levels = [name for name, exact in call.expected.items() if any(x.dtype == np.int8 for x in members(exact))]
    for attempt in range(TRIES_TO_TIP if levels else ROUNDINGS):
        results = [result for result in call.reference(functools.partial(rounded, rng)) if result is not None]
        for (name, exact), result in zip(call.expected.items(), results, strict=True):
            if attempt >= ROUNDINGS and name not in levels:
                continue
            for right, rough in zip(members(exact), members(result), strict=True):
                errors[name] = max(errors[name], np.nan_to_num(abs(right - as_array(rough)), posinf=0).max(initial=0))
    return errors
