"""Small views whose elements lie more than 2^31 apart."""

import numpy as np
import pytest
import reference
from harness import H2D, ok

from aclnn_gpu import acl


@pytest.mark.parametrize("operator", ["InplaceMaskedFillScalar", "InplaceDivMods", "InplaceFrac", "Dropout"])
@pytest.mark.aclnn_unchecked
def test_offsets_past_two_to_the_31(program, operator):
    count, stride = (16, 2**31 // 15 + 1) if operator == "Dropout" else (16385, 131072)
    last = (count - 1) * stride
    address = program.allocate(last + 2)
    ok(acl.aclrtMemset(address + last - 1, 3, 21, 3))
    dtype = acl.ACL_UINT8 if operator == "Dropout" else acl.ACL_INT8
    tensor = acl.aclCreateTensor([count], dtype, [stride], 0, acl.ACL_FORMAT_ND, [last + 1], address)
    if operator == "Dropout":
        program.run("DropoutGenMaskV2Tensor", (128,), 0.5, *program.random_state(1), 0, acl.ACL_FLOAT, tensor)
        expected = reference.dropout_mask(128, 0.5, 1, 0)[-1]
    else:
        arguments, expected = {
            "InplaceMaskedFillScalar": ((program.tensor(np.arange(count) == count - 1), np.int8(7)), 7),
            "InplaceDivMods": ((np.int8(3), 2), 7),
            "InplaceFrac": ((), 0),
        }[operator]
        program.run(operator, tensor, *arguments)
    assert program.download(address + last - 1, 3).tolist() == [21, expected, 21]


@pytest.mark.parametrize("replacement", [True, False])
def test_weights_past_two_to_the_31(program, replacement):
    address, weights = program.allocate(2**32 + 2), np.float16([0, 0, 1])
    for k in range(3):
        ok(acl.aclrtMemcpy(address + k * 2**31, 2, weights[k:], 2, H2D))
    tensor = acl.aclCreateTensor([3], acl.ACL_FLOAT16, [2**30], 0, acl.ACL_FORMAT_ND, [2**31 + 1], address)
    out = program.output(2, np.int64)
    program.run("MultinomialTensor", tensor, 2, replacement, *program.random_state(1), 0, out)
    assert out.read()[0] == 2
