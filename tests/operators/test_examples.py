"""What every operator owes its callers, tried on each row in cases/.

The CUDA back end takes far longer to compile, so it gets a seeded slice unless SOAK is set.
"""

from functools import partial

import numpy as np
import pytest
from cases import EXAMPLES
from example import Call, each, members
from harness import PATIENCE, SOAK, Tensor, ok, refused
from numerics import OUR_OWN_FAULT, TASK_FAILED, blank
from reference import category, convert
from slices import chosen, is_in_slice, is_sliced

import aclnn_gpu as ag
from aclnn_gpu import acl

pytestmark = pytest.mark.soak

LAYOUTS = [("transposed", "stepped"), ("stepped", "transposed"), ("rows", "offset")]
WILD_NUMBERS = [-(2**63), -9, -1, 0, 9, 2**31, 2**63 - 1]


def rows(examples=EXAMPLES):
    return pytest.mark.parametrize("example", examples, ids=lambda example: example.id)


def one_in(count):
    return [example for example in EXAMPLES if is_in_slice(example, count)]


@rows(one_in(6))
def test_values(program, example):
    for dtype in chosen(example, example.dtypes) if is_sliced() else example.dtypes:
        Call(program, example, dtype).check()


@rows(one_in(32))
def test_layouts(program, example):
    for layouts in chosen(example, LAYOUTS):
        Call(program, example, example.dtypes[-1], layouts).check()


@pytest.mark.backend("cpu")
@rows([example for example in EXAMPLES if not example.format])
def test_on_arrays(program, example):
    call = Call(program, example, example.dtypes[0])
    outputs = [call.operator.parameters[k].name for k in call.operator.outputs]
    given = {
        name: value and each(lambda tensor: ag.asarray(tensor.read()), value)
        for name, value in call.arguments.items()
        if name not in call.inputs and (example.needs_outputs or not isinstance(value, Tensor))
    }
    results = ag.call(example.operator, *call.inputs.values(), **given)
    results = dict(zip(outputs, results if len(outputs) > 1 else [results], strict=True))
    call.compare({name: each(np.asarray, results[name]) for name in call.expected})


def mutations(program, parameter, value):
    if isinstance(value, Tensor):
        shape, dtype = value.geometry[0], value.storage.dtype
        for other in ((), (0, *shape[1:]), (*shape[:-1], 0), (*shape, 2), shape[1:], (1,) * 9, (1, *shape[1:])):
            yield blank(program, other, dtype)
        yield from (blank(program, shape, other) for other in ("?", "u2", "i4", "f8", "c8"))
        if SOAK:  # which launches them
            for stride, offset in ((0, 0), (1, 0), (2**31, 0), (2**62, 0), (-1, 0), (1, 2**40), (1, -1)):
                yield value.alias(shape, [stride] * len(shape), offset)
    elif isinstance(value, list):
        yield from ([], value[:1], value * 2, [blank(program, (), "i1"), *value[1:]])
    elif isinstance(value, tuple):
        yield from ((), value[:1], value * 3)
        if parameter.base_type == "aclIntArray":
            yield from ((number,) * len(value) for number in WILD_NUMBERS)
    elif isinstance(value, np.generic):
        yield from (np.True_, np.int64(-(2**63)), np.uint64(0), np.float64(np.nan), np.float32(-1e30), np.complex64(1j))
    elif parameter.base_type in ("float", "double"):
        yield from (np.nan, np.inf, -1, 0, 1e300)
    elif parameter.base_type == "char":
        yield from (None, "", "nonsense")
    elif isinstance(value, int):
        yield from WILD_NUMBERS


def launch(program, operator, size, executor, arguments):
    """It may fail, but it must end, and write nothing outside its tensors."""
    workspace = program.output(size, np.uint8)
    status = getattr(acl, operator.name)(workspace.address, size, executor, program.stream)
    assert status != OUR_OWN_FAULT, acl.aclGetRecentErrMsg()
    assert acl.aclrtSynchronizeStreamWithTimeout(program.stream, 1000 * PATIENCE) in (0, TASK_FAILED)
    for given in (workspace, *arguments.values()):
        each(lambda x: isinstance(x, Tensor) and x.read(), given)  # which sees stray writes


def written(value, original):
    """What to look for stray writes around. A view with wild strides may rightly touch any of its storage."""
    is_alias = isinstance(value, Tensor) and value.storage is original.storage
    return None if is_alias else value


def emptied(size, value):
    """With 0 for `size`, and then no storage, as frameworks pass an empty tensor."""
    if not (isinstance(value, Tensor) and size in value.geometry[0]):
        return value
    shape, strides, _ = value.geometry
    return Tensor(value.program, value.storage, 0, [0 if n == size else n for n in shape], strides, 0)


@pytest.mark.aclnn_unchecked
@rows([example for example in one_in(32) if example.sizes()])
def test_empty_tensors_are_not_read(program, example):
    call = Call(program, example, min(example.dtypes, key=lambda dtype: dtype.itemsize))
    for size in example.sizes():
        changes = {name: each(partial(emptied, size), value) for name, value in call.arguments.items()}
        workspace, executor, status = call.prepare(**changes)
        assert status != OUR_OWN_FAULT, acl.aclGetRecentErrMsg()
        if not status:
            launch(program, call.operator, workspace, executor, call.arguments)


def wild_contents(values, rng):
    """As indices, lengths or coordinates, in all of a tensor and in parts of it."""
    if category(values.dtype) == 1:
        limits = np.iinfo(values.dtype)
        numbers = [limits.min, limits.max, limits.max // 2**31 + 1, max(limits.min, -1), 100]
    else:
        numbers = [np.nan, np.inf, -np.inf, 3e38, -3e9]
    for wild in (convert(np.array(number), values.dtype) for number in numbers):
        yield from (np.full_like(values, wild), np.where(rng.random(values.shape) < 0.3, wild, values))


@pytest.mark.aclnn_unchecked
@rows(one_in(32))
def test_wild_contents_are_refused_or_harmless(program, example):
    call, rng = Call(program, example, example.dtypes[0]), np.random.default_rng(0)
    for name, given in call.inputs.items():
        for values, tensor in zip(members(given), members(call.arguments[name]), strict=True):
            if isinstance(tensor, Tensor) and (SOAK or category(values.dtype) == 1):
                for contents in chosen(example, list(wild_contents(values, rng))):
                    tensor.write(contents)
                    fresh = {
                        key: x.with_format(x.format if x.has_format else None)
                        for key, x in call.arguments.items()
                        if isinstance(x, Tensor)
                    }
                    launch(program, call.operator, *ok(call.prepare(**fresh)), call.arguments)  # a call may cut a shape
                tensor.write(values)


@pytest.mark.aclnn_unchecked
@rows(one_in(2))
def test_bad_arguments_are_refused_or_harmless(program, example, monkeypatch):
    """Only a soak compiles and runs what is accepted."""
    if not SOAK:
        monkeypatch.setattr("aclnn_gpu.runtime.programs.Program.prepare", lambda *_: None)
    call = Call(program, example, example.dtypes[0])
    for position, parameter in enumerate(call.operator.parameters):
        name = parameter.name
        if parameter.is_pointer and parameter.base_type != "char" and position not in call.operator.optional:
            refused(call.prepare(**{name: None}), call.operator.contract.null_status, name)
        for value in mutations(program, parameter, call.arguments[name]):
            size, executor, status = call.prepare(**{name: value})
            assert status != OUR_OWN_FAULT, (name, getattr(value, "geometry", value), acl.aclGetRecentErrMsg())
            if not status and SOAK and size < 2**28:
                launch(
                    program,
                    call.operator,
                    size,
                    executor,
                    call.arguments | {name: written(value, call.arguments[name])},
                )
            elif not status:
                acl.aclDestroyAclOpExecutor(executor)
