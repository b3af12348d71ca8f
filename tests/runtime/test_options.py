"""What frameworks set and ask at their start. Options belong to the process, so most of these have their own."""

import numpy as np
import pytest
from harness import ok, run_python

from aclnn_gpu import acl


@pytest.mark.slow
def test_options_are_kept_and_bad_values_change_nothing():
    run_python("""
        ok(acl.aclrtSetDevice(0))
        option, invalid = acl.ACL_OPT_DETERMINISTIC, acl.ACL_ERROR_RT_PARAM_INVALID
        ok(acl.aclrtSetSysParamOpt(option, 1))
        refused(acl.aclrtSetSysParamOpt(option, 9), invalid, "value is 9")
        assert (ok(acl.aclrtGetSysParamOpt(option)), ok(acl.aclrtCtxGetSysParamOpt(option))) == (1, 0)
        ok(acl.aclrtCtxSetSysParamOpt(option, 2))
        assert ok(acl.aclrtCtxGetSysParamOpt(option)) == 2

        ok(acl.aclrtSetDeviceSatMode(acl.ACL_RT_OVERFLOW_MODE_SATURATION))
        refused(acl.aclrtSetDeviceSatMode(7), invalid, "mode is 7")
        assert ok(acl.aclrtGetDeviceSatMode()) == acl.ACL_RT_OVERFLOW_MODE_SATURATION
        ok(acl.aclrtSetOpExecuteTimeOut(3))
        assert ok(acl.aclrtGetOpExecuteTimeout()) == 3000

        ok(acl.aclSetCompileopt(acl.ACL_OP_JIT_COMPILE, "disable"))
        size = acl.aclGetCompileoptSize(acl.ACL_OP_JIT_COMPILE)
        assert (size, ok(acl.aclGetCompileopt(acl.ACL_OP_JIT_COMPILE, size))) == (8, "disable")
        assert acl.aclGetCompileopt(acl.ACL_OP_JIT_COMPILE, 7)[-1] != 0
    """)


@pytest.mark.slow
def test_a_default_device_starts_when_it_is_first_needed(tmp_path):
    (tmp_path / "acl.json").write_text('{"defaultDevice": {"default_device": "0"}}')
    run_python(f"""
        ok(acl.aclInit("{tmp_path}/acl.json"))
        assert (ok(acl.aclrtGetDevice()), ok(acl.aclrtGetPrimaryCtxState(0, None))) == (0, 0)
        assert on_thread(acl.aclrtCreateStream)[-1] == 0 and ok(acl.aclrtGetPrimaryCtxState(0, None)) == 1
    """)


def test_pointer_attributes(program):
    pageable = np.zeros(4)
    for address, kind in [
        (program.allocate(64) + 8, acl.ACL_MEM_LOCATION_TYPE_DEVICE),
        (program.pinned(pageable).ctypes.data, acl.ACL_MEM_LOCATION_TYPE_HOST),
        (pageable.ctypes.data, acl.ACL_MEM_LOCATION_TYPE_UNREGISTERED),
    ]:
        assert ok(acl.aclrtPointerGetAttributes(address)).location.type == kind
