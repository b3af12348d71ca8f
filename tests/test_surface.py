"""What programs rely on. A line of data/surface.txt may be added, but never changed or removed."""

import ctypes
import hashlib
import inspect
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import aclnn_gpu as ag
from aclnn_gpu import acl, cli, pytest_plugin
from aclnn_gpu.acl._boundary import EXPORTS
from aclnn_gpu.core import settings
from aclnn_gpu.diagnostics.findings import Kind
from aclnn_gpu.sdk import declarations, pyacl, tree

PINNED = Path(__file__).parent / "data/surface.txt"


def described(name, thing):
    if not callable(thing):
        return name
    if isinstance(thing, type) and issubclass(thing, ctypes.Structure):
        return f"{name}({', '.join(field[0] for field in thing._fields_)})"
    signature = inspect.signature(thing)
    parameters = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    return f"{name}{inspect.Signature(parameters)}"


def surface():
    for name in ag.__all__:
        yield described(f"ag.{name}", thing := getattr(ag, name))
        for member, value in vars(thing).items() if inspect.isclass(thing) else ():
            is_special = member.endswith("__") and inspect.isfunction(value)
            if (is_special or not member.startswith("_")) and member not in ("__init__", "__del__", "within"):
                yield described(f"ag.{name}.{member}", value)
    for name in acl.__all__:
        thing = getattr(acl, name)
        yield f"{name} = {thing}" if isinstance(thing, int) else described(f"acl.{name}", thing)
    yield from (f"{declarations.header_of(name)}: {export.signature}" for name, export in EXPORTS.items())
    yield from (f"pyACL {path}" for path in (*pyacl.FUNCTIONS, *(f"acl.{name}" for name in pyacl.submodules())))
    yield from (f"lib{name}.so" for name in tree.LIBRARIES)
    for command, parser in cli._parser()._subparsers._group_actions[0].choices.items():
        yield from (f"aclnn-gpu {command} {(a.option_strings or [a.metavar])[-1]}" for a in parser._actions)
    yield from (f"${name}" for name in set(re.findall(r'"((?:ACLNN|ASCEND)_\w+)"', inspect.getsource(settings))))
    yield from (f"finding {kind.name} {kind.value[0]}" for kind in Kind)
    yield from (f"fixture {name}" for name in vars(pytest_plugin) if name.startswith("acl_"))


def test_the_surface_is_the_pinned_one():
    now, pinned = set(surface()), set(PINNED.read_text().splitlines())
    assert not pinned - now, "this would break programs"
    assert not now - pinned, f"if these are meant to be public for good, add them to {PINNED.name}"


def test_released_pickles_load():
    tensor, generator = pickle.loads((PINNED.parent / "tensor_and_generator.pickle").read_bytes())
    assert (tensor.tolist(), tensor.dtype, generator.get_state()) == ([1.5, -2], np.float32, (7, 3))
    assert pickle.dumps(tensor, 0).startswith(b"caclnn_gpu.array.creation\nasarray\n")


WEIGHTS = (np.arange(6000) * 7919 % 1009).reshape(2, 3000).astype(np.float32)


@pytest.mark.parametrize(
    ("draw", "digest"),
    [
        (lambda: ag.dropout_gen_mask((5000,), 0.3, seed=2**63 + 1, offset=2**40), "842f710cdcb49df8"),
        (lambda: ag.multinomial(WEIGHTS, 100, True, seed=2**63 + 1, offset=2**40), "d33345ddb981a4c6"),
        (lambda: ag.multinomial(WEIGHTS, 3000, False, seed=2**63 + 1, offset=2**40), "ca4136b3e03d1b2d"),
    ],
)
def test_the_random_streams_are_the_released_ones(draw, digest):
    """The digests are of what reference.py gives, so that it cannot drift along with the kernels."""
    assert hashlib.sha256(draw().numpy().tobytes()).hexdigest()[:16] == digest
