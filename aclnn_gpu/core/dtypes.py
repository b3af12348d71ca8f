"""Element types, and the rules for mixing them."""

from dataclasses import dataclass
from enum import IntEnum

from .enums import aclDataType


class Category(IntEnum):
    OPAQUE = -1  # named by CANN, but not a number that any operator here computes with
    BOOL = 0
    INTEGER = 1
    FLOATING = 2
    COMPLEX = 3


@dataclass(frozen=True, eq=False)
class DType:
    """There is one instance per known type, so types compare and hash by identity."""

    code: int
    short: str
    itemsize: int
    category: Category

    def __repr__(self) -> str:
        return _C_NAMES.get(self.code, f"unknown dtype {self.code}")

    def __reduce__(self) -> tuple[object, ...] | str:
        return self.short.upper() if self in (BIT, INDEX) else (from_code, (self.code,))

    @property
    def bits(self) -> int:
        return 8 * self.itemsize

    @property
    def is_signed(self) -> bool:
        return self.short[0] == "i"

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest of an integer type."""
        lowest = -(2 ** (self.bits - 1)) if self.is_signed else 0
        return lowest, lowest + 2**self.bits - 1


_C_NAMES = {member.value: member.name for member in aclDataType}
_BY_CODE: dict[int, DType] = {}


def _define(code: aclDataType, short: str, itemsize: int, category: Category) -> DType:
    _BY_CODE[code.value] = DType(code.value, short, itemsize, category)
    return _BY_CODE[code]


BOOL = _define(aclDataType.ACL_BOOL, "bool", 1, Category.BOOL)
U8 = _define(aclDataType.ACL_UINT8, "u8", 1, Category.INTEGER)
I8 = _define(aclDataType.ACL_INT8, "i8", 1, Category.INTEGER)
U16 = _define(aclDataType.ACL_UINT16, "u16", 2, Category.INTEGER)
I16 = _define(aclDataType.ACL_INT16, "i16", 2, Category.INTEGER)
U32 = _define(aclDataType.ACL_UINT32, "u32", 4, Category.INTEGER)
I32 = _define(aclDataType.ACL_INT32, "i32", 4, Category.INTEGER)
U64 = _define(aclDataType.ACL_UINT64, "u64", 8, Category.INTEGER)
I64 = _define(aclDataType.ACL_INT64, "i64", 8, Category.INTEGER)
F16 = _define(aclDataType.ACL_FLOAT16, "f16", 2, Category.FLOATING)
BF16 = _define(aclDataType.ACL_BF16, "bf16", 2, Category.FLOATING)
F32 = _define(aclDataType.ACL_FLOAT, "f32", 4, Category.FLOATING)
F64 = _define(aclDataType.ACL_DOUBLE, "f64", 8, Category.FLOATING)
C32 = _define(aclDataType.ACL_COMPLEX32, "c32", 4, Category.COMPLEX)
C64 = _define(aclDataType.ACL_COMPLEX64, "c64", 8, Category.COMPLEX)
C128 = _define(aclDataType.ACL_COMPLEX128, "c128", 16, Category.COMPLEX)
INT4 = _define(aclDataType.ACL_INT4, "", 1, Category.OPAQUE)  # only a quantised factor, whose strides count nibbles
# Only inside steps: one bit of a packed mask, whose strides count bits; and an element that is its own address.
BIT = DType(-2, "bit", 1, Category.BOOL)
INDEX = DType(-3, "index", 1, Category.INTEGER)

STANDARD_REAL = (BOOL, U8, I8, I16, I32, I64, F16, BF16, F32, F64)
STANDARD = (*STANDARD_REAL, C64, C128)
WIDE_UNSIGNED = (U16, U32, U64)
ALL = STANDARD + WIDE_UNSIGNED
UNSIGNED_OF_SIZE = {1: U8, 2: U16, 4: U32, 8: U64}
PART_OF = {C32: F16, C64: F32, C128: F64}

for _code, _itemsize in {
    aclDataType.ACL_DT_UNDEFINED: 0,
    aclDataType.ACL_STRING: 0,
    aclDataType.ACL_UINT1: 1,
    aclDataType.ACL_HIFLOAT8: 1,
    aclDataType.ACL_FLOAT8_E5M2: 1,
    aclDataType.ACL_FLOAT8_E4M3FN: 1,
    aclDataType.ACL_FLOAT8_E8M0: 1,
}.items():
    _define(_code, "", _itemsize, Category.OPAQUE)


def from_code(code: int) -> DType:
    """Every code is a type: CANN refuses one only where it is used, and gives unlisted ones 8 bytes."""
    return _BY_CODE.get(code) or DType(code, "", 8, Category.OPAQUE)


def promote(a: DType, b: DType) -> DType | None:
    """The type in which two tensors meet, if there is one."""
    if a is b:
        return a
    low, high = sorted((a, b), key=lambda dtype: (dtype.category, dtype.itemsize))
    if a in WIDE_UNSIGNED or b in WIDE_UNSIGNED:
        return None
    return {frozenset((I8, U8)): I16, frozenset((F16, BF16)): F32, frozenset((F64, C64)): C128}.get(
        frozenset((low, high)), high
    )


def promote_with_scalar(tensor: DType, scalar: DType) -> DType:
    """The type in which a tensor meets a scalar. Only a scalar of a higher category changes it."""
    if scalar.category <= tensor.category:
        return tensor
    if scalar.category is Category.COMPLEX:
        return C128 if tensor is F64 else C64
    return F32 if scalar.category is Category.FLOATING else scalar


def can_cast(source: DType, target: DType) -> bool:
    """Narrowing is allowed; moving to a lower category is not."""
    return source.category <= target.category


def widened(dtype: DType) -> DType:
    """The type that arithmetic on `dtype` is done in: 16-bit floats are computed in f32."""
    return F32 if dtype in (F16, BF16) else dtype
