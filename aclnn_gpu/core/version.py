"""The one version of CANN that every query and every file of the SDK claims."""

CANN_VERSION = (9, 1, 0)
CANN_VERSION_TEXT = ".".join(map(str, CANN_VERSION))

# The packages that our libraries stand for, by the names that CANN has used since 8.5.
PACKAGES = (
    *("runtime", "opbase", "pyACL", "hccl", "hcomm", "metadef", "ge-compiler", "ge-executor"),
    *(f"ops_{part}" for part in ("legacy", "math", "nn", "cv", "transformer")),
)
