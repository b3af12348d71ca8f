"""A tensor whose format we would misread is refused."""

import numpy as np
import pytest
from harness import ok, refused
from numerics import INVALID

from aclnn_gpu import acl
from aclnn_gpu.core.enums import aclFormat
from aclnn_gpu.ops import OPERATORS

ND, NZ = acl.ACL_FORMAT_ND, acl.ACL_FORMAT_FRACTAL_NZ
PRIVATE = [3, 4, 12, 29, 32, 33, 50, 51, 52, 53, 54]
TILES = (4, 2, 16, 16)  # of a matrix of 32 by 64


def described(program, shape, format=ND, storage=None, address=None, strides=None, dtype=acl.ACL_FLOAT16):
    handle = acl.aclCreateTensor(shape, dtype, strides, 0, format, storage or shape, address)
    program.callback(acl.aclDestroyTensor, handle)
    return handle


@pytest.mark.backend("cpu")
def test_every_tensor_of_every_operator_is_checked(program):
    plain, tiled = (described(program, (32, 64), *form) for form in ((ND,), (NZ, TILES)))
    lists = {x: acl.aclCreateTensorList([plain, x]) for x in (plain, tiled)}
    fillers = {"aclTensor": plain, "aclTensorList": lists[plain], "aclScalar": program.handle(np.float32(1))}
    fillers |= {
        f"acl{kind}": getattr(acl, f"aclCreate{kind}")([])
        for kind in ("IntArray", "FloatArray", "BoolArray", "ScalarList")
    }
    for name, operator in OPERATORS.items():
        arguments = [fillers.get(p.base_type, "" if p.base_type == "char" else 0) for p in operator.parameters]
        for k, parameter in enumerate(operator.parameters):
            if parameter.base_type in ("aclTensor", "aclTensorList"):
                bad, label = (tiled, "") if parameter.base_type == "aclTensor" else (lists[tiled], "[1]")
                result = getattr(acl, f"{name}GetWorkspaceSize")(*arguments[:k], bad, *arguments[k + 1 :])
                refused(result, INVALID, f"{parameter.name}{label} has the private format ACL_FORMAT_FRACTAL_NZ")
    for kind in ("IntArray", "FloatArray", "BoolArray", "ScalarList"):
        ok(getattr(acl, f"aclDestroy{kind}")(fillers[f"acl{kind}"]))
    for handle in lists.values():
        ok(acl.aclDestroyTensorList(handle))


@pytest.mark.parametrize("format", [*PRIVATE, 99])
def test_only_the_core_operators_take_a_private_format_for_a_label(program, format):
    label, tiled = (described(program, (32, 64), format, storage) for storage in (None, TILES))
    phrase = aclFormat(format).name if format in PRIVATE else "unknown format 99"
    refused(program.prepare("InplaceTrunc", label), INVALID, phrase)
    refused(program.prepare("InplaceFrac", tiled), INVALID, phrase)
    ok(acl.aclDestroyAclOpExecutor(ok(program.prepare("InplaceFrac", label))[1]))


@pytest.mark.parametrize("storage", [(2048,), (32, 64), TILES])
def test_a_product_takes_only_the_tagged_weights_that_we_prepared(program, storage):
    random = np.random.default_rng(0)
    x, w = (np.float16(random.integers(-3, 4, shape)) for shape in ((4, 32), (64, 32)))
    left, out = program.tensor(x), program.output((4, 64), np.float16)
    ours, theirs = program.tensor(w), program.tensor(w.reshape(4, 16, 2, 16).transpose(2, 0, 1, 3))

    def tagged(tensor):
        return described(program, (32, 64), NZ, storage, tensor.address, (1, 32))

    early = tagged(ours)
    refused(program.prepare("Mm", left, early, out, 0), INVALID, "mat2", "aclnnTransMatmulWeight")
    program.run("TransMatmulWeight", ours)
    for operator, weight in (("Mm", early), ("MatmulWeightNz", tagged(ours))):
        out.write(0)
        program.run(operator, left, weight, out, 0)
        assert (out.read() == x @ w.T).all()
        refused(program.prepare(operator, left, tagged(theirs), out, 0), INVALID, "mat2 has the private format")
    refused(acl.aclSetRawTensorAddr(early, theirs.address), INVALID, "addr", "aclnnTransMatmulWeight")


def test_a_prepared_weight_is_forgotten_with_its_memory(program):
    address = ok(acl.aclrtMalloc(4096, 0))
    program.run("TransMatmulWeight", described(program, (32, 64), address=address))
    ok(acl.aclrtFree(address))
    program.allocate(4096)  # which may be the same block
    factors = described(program, (4, 32)), described(program, (32, 64), NZ, address=address)
    refused(program.prepare("Mm", *factors, described(program, (4, 64)), 0), INVALID, "private format")


@pytest.mark.parametrize("name", ["NHWC", "NDHWC", "HWCN"])
def test_channels_are_not_looked_for_where_the_format_denies_them(program, name):
    def cube(rank, format=ND):
        return described(program, (2,) * rank, format, dtype=acl.ACL_FLOAT)

    format = getattr(acl, f"ACL_FORMAT_{name}")
    x, ones = cube(len(name), format), (1, 1)
    calls = [
        ("BatchNorm", x, *[None] * 4, True, 0.1, 1e-5, x, None, None),
        ("GroupNormSilu", x, None, None, 2, 1e-5, x, cube(2), cube(2)),
        ("AdaptiveAvgPool2d", cube(3, format), (2, 2), cube(3, format)),
    ]
    if name == "HWCN":
        calls.append(("Convolution", cube(4), x, None, ones, (0, 0), ones, False, (0, 0), 1, cube(4), 0))
    for call in calls:
        refused(program.prepare(*call), INVALID, f"the format ACL_FORMAT_{name}")
