"""The symbols that exist only so that a client loads, or fails clearly. Each refuses, and says which it is."""

from ..core.status import AclError, Status

FUNCTIONS: dict[str, tuple[str, ...]] = {
    "kernels compiled for Ascend": (
        *("aclrtBinaryLoadFromData", "aclrtBinaryGetFunction", "aclrtGetFunctionAddr"),
        *("rtDevBinaryRegister", "rtFunctionRegister", "rtGetC2cCtrlAddr", "rtKernelLaunch"),
    ),
    "CANN's log": ("CheckLogLevel",),
    "dumps": ("aclmdlInitDump", "aclmdlSetDump", "aclmdlFinalizeDump"),
    "the profiler's interface for Ascend C kernels": (
        "halGetDeviceInfo",
        *("MsprofRegisterCallback", "MsprofGetHashId", "MsprofSysCycleTime"),
        *(f"MsprofReport{part}" for part in ("Api", "AdditionalInfo", "CompactInfo")),
    ),
}
# The C++ methods for planning Ascend C kernels that c/platform.c lacks. They throw.
METHODS = ("_ZN2fe13PlatFormInfos13GetLocalMemBwERKNS_12LocalMemTypeERm",)
# What stands for failure where the result is no status.
_FAILURES = dict.fromkeys(["MsprofGetHashId", "MsprofSysCycleTime", "CheckLogLevel"], 0)
# vllm-ascend has operators of its own under these names of CANN's. They differ from CANN's where the condition, which
# is C, holds. See c/vllm_kernels.c.
OWN_IN_VLLM = {
    "aclnnGroupedMatmulSwigluQuantWeightNZGetWorkspaceSize": "limit > 0",
    "aclnnGroupedMatmulSwigluQuantWeightNzV2GetWorkspaceSize": "limit > 0",
    "aclnnDequantSwigluQuantV2GetWorkspaceSize": "swigluMode == 1 && groupIndexOptional",
}
_FEATURE_OF = {
    **{name: feature for feature, names in FUNCTIONS.items() for name in names},
    **dict.fromkeys(METHODS, "kernels compiled for Ascend"),
    **dict.fromkeys(OWN_IN_VLLM, "vllm-ascend's own form of this operator, for a clipped SwiGlu"),
}


def refusal(function: str) -> AclError:
    message = f"not supported: aclnn-gpu does not provide {_FEATURE_OF[function]}"
    # Not ACL_ERROR_RT_FEATURE_NOT_SUPPORT, after which torch_npu goes on as if the call had worked.
    return AclError(Status.ACL_ERROR_API_NOT_SUPPORT, message)


def functions_source() -> str:
    methods = [f"void {name}(void) {{ throw_unsupported(__func__); }}" for name in METHODS]
    return "\n".join([*methods, *(_definition(name) for names in FUNCTIONS.values() for name in names)])


def _definition(name: str) -> str:
    """The caller passes arguments and clears them away, so the function need not declare them."""
    result = f", {_FAILURES[name]}" if name in _FAILURES else ""
    return f"long {name}(void) {{ return refuse_unsupported(__func__){result}; }}"
