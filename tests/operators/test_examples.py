"""What every operator owes its callers, tried on each row in cases/.

The CUDA back end takes far longer to compile, so it gets a seeded slice unless SOAK is set.
"""

import zlib

import numpy as np
import pytest
from cases import EXAMPLES
from example import Call, each
from harness import SOAK, Tensor, refused
from numerics import NULL, OUR_OWN_FAULT, blank

import aclnn_gpu as ag
from aclnn_gpu import acl
from aclnn_gpu.ops import OPERATORS
from aclnn_gpu.runtime.device import system

pytestmark = pytest.mark.soak

LAYOUTS = [("transposed", "stepped"), ("stepped", "transposed"), ("rows", "offset")]
WILD_NUMBERS = [-(2**63), -9, -1, 0, 9, 2**31, 2**63 - 1]


def rows(examples=EXAMPLES):
    return pytest.mark.parametrize("example", examples, ids=lambda example: example.id)


def chosen(example, choices):
    """All of them in a soak, and else one, by the example's name."""
    return choices if SOAK else [choices[zlib.crc32(example.id.encode()) % len(choices)]]


def is_sliced():
    return system().backend.name == "cuda" and not SOAK


def one_in(count):
    return [e for e in EXAMPLES if not is_sliced() or zlib.crc32(e.id.encode()) // 7 % count == 0]


@rows(one_in(5))
def test_values(program, example):
    for dtype in chosen(example, example.dtypes) if is_sliced() else example.dtypes:
        Call(program, example, dtype).check()


@rows(one_in(32))
def test_layouts(program, example):
    for layouts in chosen(example, LAYOUTS):
        Call(program, example, example.dtypes[-1], layouts).check()


def has_twin(example):
    twin = OPERATORS.get(f"aclnnInplace{example.operator}")
    return twin and twin.is_inplace_twin and not example.label


@pytest.mark.backend("cpu")
@rows(list(filter(has_twin, EXAMPLES)))
def test_in_place(program, example):
    """This holds for the example with no label, so its result must fit its first argument."""
    Call(program, example, example.dtypes[0], operator=f"Inplace{example.operator}").check()


@pytest.mark.backend("cpu")
@rows()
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
            refused(call.prepare(**{name: None}), NULL, name)
        for value in mutations(program, parameter, call.arguments[name]):
            size, executor, status = call.prepare(**{name: value})
            assert status != OUR_OWN_FAULT, (name, getattr(value, "geometry", value), acl.aclGetRecentErrMsg())
            if not status and SOAK and size < 2**28:
                getattr(acl, call.operator.name)(size and program.allocate(size), size, executor, program.stream)
                acl.aclrtSynchronizeStream(program.stream)
                for given in (call.arguments | {name: value}).values():
                    each(lambda x: isinstance(x, Tensor) and x.read(), given)  # which sees stray writes
            elif not status:
                acl.aclDestroyAclOpExecutor(executor)
