"""Errors with HCCL's statuses."""

from collections.abc import Iterable

from ..core.status import AclError, HcclResult


def invalid(message: str) -> AclError:
    return AclError(HcclResult.HCCL_E_PARA, message)


def first_line(error: BaseException) -> str:
    """The first line of an error's message, since PyTorch's go on with a C++ stack."""
    return error.message if isinstance(error, AclError) else str(error).partition("\n")[0] or type(error).__name__


def ranks(numbers: Iterable[int]) -> str:
    """Ranks in words, as in "rank 1" and "ranks 1, 3"."""
    listed = list(map(str, numbers))
    return f"rank{'s' * (len(listed) > 1)} {', '.join(listed[:16])}{', ...' * (len(listed) > 16)}"
