"""How the back end refuses to start. This imports without CuPy."""

from ...core.status import AclError, Status


def unusable(reason: str) -> AclError:
    return AclError(Status.ACL_ERROR_RT_NO_DEVICE, f"the CUDA back end cannot start: {reason}")
