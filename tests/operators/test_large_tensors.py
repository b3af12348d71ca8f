"""Tensors of more than 2^31 elements. Run them with `-m large`."""

import numpy as np
import pytest
import reference
from harness import H2D, assert_same, ok

from aclnn_gpu import acl

pytestmark = pytest.mark.large

COUNT = 2**31 + 4099
PROBES = (0, 2**30, 2**31 - 500, COUNT - 1000)


def filled(program, shape, dtype, byte):
    size = int(np.prod(shape)) * acl.aclDataTypeSize(dtype)
    address = program.allocate(size)
    ok(acl.aclrtMemset(address, size, byte, size))
    return acl.aclCreateTensor(shape, dtype, None, 0, acl.ACL_FORMAT_ND, shape, address), address


@pytest.mark.parametrize(("operator", "expected"), [("Frac", 0), ("DivMods", 33), ("MaskedFillScalar", 3)])
def test_elementwise(program, operator, expected):
    tensor, address = filled(program, [COUNT], acl.ACL_INT8, 100)
    extra = {
        "Frac": (),
        "DivMods": (np.int8(3), 2),
        "MaskedFillScalar": (program.tensor(np.array([True])), np.int8(3)),
    }
    program.run(f"Inplace{operator}", tensor, *extra[operator])
    for start in PROBES:
        assert (program.download(address + start, 1000) == expected).all()


def test_dropout_mask(program):
    size = -(-COUNT // 128) * 16
    out, address = filled(program, [size], acl.ACL_UINT8, 0)
    program.run("DropoutGenMaskV2Tensor", (COUNT,), 0.5, *program.random_state(1), 0, acl.ACL_FLOAT, out)
    words = reference.blocks(2 * (size - 1000), 2000, 1, 0).ravel()
    assert_same(program.download(address + size - 1000, 1000), np.packbits(words % 2**23 >= 2**22, bitorder="little"))


def test_multinomial(program):
    rows, categories = 129, 2**24
    weights, address = filled(program, [rows, categories], acl.ACL_FLOAT16, 0)
    chosen = [row * 130_003 for row in range(rows)]
    for row, category in enumerate(chosen):
        ok(acl.aclrtMemcpy(address + 2 * (row * categories + category), 2, np.float16([1]), 2, H2D))
    out = program.output((rows, 1), np.int64)
    program.run("MultinomialTensor", weights, 1, True, *program.random_state(1), 0, out)
    assert out.read().ravel().tolist() == chosen
