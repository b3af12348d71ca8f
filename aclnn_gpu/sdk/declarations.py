"""Every declared function, and where it belongs."""

import hashlib

from .. import acl  # noqa: F401  (importing it declares the functions)
from ..acl._boundary import EXPORTS
from ..acl._phases import OPERATOR_OF

__all__ = ["EXPORTS", "WRITTEN_IN_C", "fingerprint", "header_of"]

WRITTEN_IN_C = ("aclAppLog", "HcclSetConfig", "HcclGetConfig")  # in c/extras.c

_HEADERS = {
    "_descriptors": "aclnn/acl_meta.h",
    "_executors": "aclnn/acl_meta.h",
    "_helpers": "acl/acl_base_rt.h",
    "_compiler_options": "acl/acl_op_compiler.h",
    "_communicators": "hccl/hccl_comm.h",
    "_collectives": "hccl/hccl.h",
}
_PROTOCOL = 1  # of what the C source and bridge.py expect of each other


def header_of(name: str) -> str:
    if name in OPERATOR_OF:
        return f"aclnnop/{'aclnn' if name.startswith('aclnn') else 'acl'}_{OPERATOR_OF[name].family}.h"
    if name.startswith("aclnnCalculateMatmulWeightSize"):
        return "aclnnop/aclnn_trans_matmul_weight.h"
    if name.startswith("aclnn"):
        return "aclnn/aclnn_base.h"
    return _HEADERS.get(EXPORTS[name].function.__module__.rpartition(".")[2], "acl/acl_rt.h")


def fingerprint(names: list[str]) -> str:
    """Stays the same while a library that exports `names` can call this release, even if it has more functions."""
    declared = [str(EXPORTS[name].signature) if name in EXPORTS else "" for name in names]
    return hashlib.sha256(repr((_PROTOCOL, declared)).encode()).hexdigest()
