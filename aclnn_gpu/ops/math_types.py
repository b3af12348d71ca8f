"""The argument cubeMathType, which lets a product give up precision."""

from ..core.dtypes import F16, F32, DType
from ..core.status import invalid

_MATH_TYPES = dict(
    enumerate(
        ["FP16FP32_KEEP_DTYPE", "KEEP_DTYPE", "ALLOW_FP32_DOWN_PRECISION", "USE_FP16", "USE_HF32", "USE_FP32_ADD"], -1
    )
)


def require_math_type(math_type: int, dtype: DType) -> DType:
    """The dtype to which factors of `dtype` are rounded."""
    if math_type not in _MATH_TYPES:
        choices = ", ".join(f"{code} ({name})" for code, name in _MATH_TYPES.items())
        raise invalid(f"cubeMathType is {math_type}; it must be one of {choices}")
    return F16 if _MATH_TYPES[math_type] == "USE_FP16" and dtype is F32 else dtype
