"""Every declared function, and where it belongs."""

import hashlib
from pathlib import Path

from .. import acl  # noqa: F401  (importing it declares the functions)
from ..acl._boundary import EXPORTS
from ..acl._phases import OPERATOR_OF
from .replay.layout import c_declarations, letters_of

__all__ = ["EXPORTS", "WRITTEN_IN_C", "fingerprint", "header_of"]

WRITTEN_IN_C: tuple[str, ...] = ("aclAppLog", "HcclSetConfig", "HcclGetConfig", "rtGetSocVersion")  # in c/extras.c
WRITTEN_IN_C += ("AtbPagedCacheLoadGetWorkspaceSize", "AtbPagedCacheLoad")  # in c/atb.c
WRITTEN_IN_C += (
    *("halGetAPIVersion", "aclprofGetSupportedFeaturesV2", "msptiSubscribe", "msptiUnsubscribe"),
    *(f"msptiActivity{verb}" for verb in ("RegisterCallbacks", "Enable", "Disable", "IsEnabled", "FlushAll")),
    *(f"msptiActivity{verb}" for verb in ("GetNextRecord", "PushExternalCorrelationId", "PopExternalCorrelationId")),
)  # in c/profiling.c
WRITTEN_IN_C += ("direct_kernel_soc_query_failed",)  # in c/vllm_kernels.c

_HEADERS = {
    "_descriptors": "aclnn/acl_meta.h",
    "_executors": "aclnn/acl_meta.h",
    "_helpers": "acl/acl_base_rt.h",
    "_compiler_options": "acl/acl_op_compiler.h",
    "_op_descriptors": "acl/acl_op.h",
    "_single_ops": "acl/acl_op_compiler.h",
    "_profiling": "acl/acl_prof.h",
    "_communicators": "hccl/hccl_comm.h",
    "_collectives": "hccl/hccl.h",
}


def header_of(name: str) -> str:
    if name in OPERATOR_OF:
        return f"aclnnop/{'aclnn' if name.startswith('aclnn') else 'acl'}_{OPERATOR_OF[name].family}.h"
    if name.startswith("aclnnCalculateMatmulWeightSize"):
        return "aclnnop/aclnn_trans_matmul_weight.h"
    if name.startswith("aclnnNpuFormatCast"):
        return "aclnnop/aclnn_npu_format_cast.h"
    if name.startswith("aclnn"):
        return "aclnn/aclnn_base.h"
    return _HEADERS.get(EXPORTS[name].function.__module__.rpartition(".")[2], "acl/acl_rt.h")


def fingerprint() -> str:
    """A digest of what a library and this package expect of each other: declarations, shared data and source."""
    folder = Path(__file__).parent
    digest = hashlib.sha256(repr([export.signature for export in EXPORTS.values()]).encode())
    digest.update(repr([letters_of(operator) for operator in OPERATOR_OF.values()]).encode())
    digest.update(c_declarations().encode())
    for path in sorted([*folder.rglob("*.py"), *folder.glob("c/*.c")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()
