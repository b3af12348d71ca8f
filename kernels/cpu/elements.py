"""Generates the LLVM code that loads, converts and stores elements of any dtype.

A complex value is a pair (real, imaginary), a bool is an i1, and a 16-bit float is its bit pattern.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from aclnn_gpu.core import dtypes
from aclnn_gpu.core.dtypes import BF16, BOOL, F16, F32, F64, I32, PART_OF, Category, DType

from .primitives import Lowered

_I16, _I32 = ir.IntType(16), ir.IntType(32)
_NUMBA_TYPES = {
    dtypes.BIT: types.boolean,
    BOOL: types.boolean,
    dtypes.U8: types.uint8,
    dtypes.U16: types.uint16,
    dtypes.U32: types.uint32,
    dtypes.U64: types.uint64,
    dtypes.I8: types.int8,
    dtypes.I16: types.int16,
    I32: types.int32,
    dtypes.I64: types.int64,
    F32: types.float32,
    F64: types.float64,
    dtypes.C64: types.UniTuple(types.float32, 2),
    dtypes.C128: types.UniTuple(types.float64, 2),
}
_DTYPES = {numba_type: dtype for dtype, numba_type in _NUMBA_TYPES.items()}


def numba_type(dtype: DType) -> Any:
    return _NUMBA_TYPES[dtype]


def dtype_of(numba_type: Any) -> DType:
    return _DTYPES[numba_type]


def storage_type(dtype: DType) -> Any:
    if dtype.category is Category.COMPLEX:
        return ir.ArrayType(storage_type(PART_OF[dtype]), 2)
    return {F32: ir.FloatType(), F64: ir.DoubleType()}.get(dtype) or ir.IntType(dtype.bits)


class Elements(NamedTuple):
    context: Any
    builder: Any

    def load(self, address: Any, index: Any, dtype: DType, **metadata: Any) -> Any:
        value = self.builder.load(self._locate(address, index, dtype), align=1)
        value.metadata.update(metadata)
        return cgutils.as_bool_bit(self.builder, value) if dtype is BOOL else value

    def load_bit(self, address: Any, position: Any, **metadata: Any) -> Any:
        b = self.builder
        byte = b.zext(self.load(address, b.lshr(position, position.type(3)), dtypes.U8, **metadata), position.type)
        return b.trunc(b.lshr(byte, b.and_(position, position.type(7))), ir.IntType(1))

    def store(self, address: Any, index: Any, dtype: DType, value: Any, **metadata: Any) -> None:
        if dtype is BOOL:
            value = self.builder.zext(value, storage_type(BOOL))
        self.builder.store(value, self._locate(address, index, dtype), align=1).metadata.update(metadata)

    def _locate(self, address: Any, index: Any, dtype: DType) -> Any:
        return self.builder.gep(self.builder.inttoptr(address, storage_type(dtype).as_pointer()), [index])

    def convert(self, value: Any, source: DType, target: DType) -> Any:
        """The conversion that docs/operators.md defines."""
        if source is target:
            return value
        if Category.COMPLEX in (source.category, target.category):
            return self._convert_complex(value, source, target)
        if source in (F16, BF16):
            widen = self._widen_f16 if source is F16 else self._widen_bf16
            return self.convert(widen(value), F32, target)
        if target in (F16, BF16):
            narrow = self._narrow_to_f16 if target is F16 else self._narrow_to_bf16
            return narrow(self.convert(value, source, F32))
        if source.category is Category.FLOATING and target.category is Category.INTEGER:
            wide = target if target.itemsize >= 4 else I32
            return self.convert(self._saturate(value, source, wide), wide, target)
        if source.category is Category.FLOATING and target is BOOL:
            return self.builder.fcmp_unordered("!=", value, value.type(0))
        return self.context.cast(self.builder, value, numba_type(source), numba_type(target))

    def _convert_complex(self, value: Any, source: DType, target: DType) -> Any:
        if source.category is not Category.COMPLEX:
            real = self.convert(value, source, PART_OF[target])
            return cgutils.pack_array(self.builder, [real, real.type(0)])
        parts = [
            self.convert(part, PART_OF[source], PART_OF.get(target, target))
            for part in cgutils.unpack_tuple(self.builder, value)
        ]
        if target.category is Category.COMPLEX:
            return cgutils.pack_array(self.builder, parts)
        return self.builder.or_(*parts) if target is BOOL else parts[0]

    def _saturate(self, value: Any, source: DType, target: DType) -> Any:
        name = f"llvm.fpto{'s' if target.is_signed else 'u'}i.sat.i{target.bits}.f{source.bits}"
        signature = ir.FunctionType(storage_type(target), [value.type])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, signature, name), [value])

    def _widen_bf16(self, bits: Any) -> Any:
        b = self.builder
        return b.bitcast(b.shl(b.zext(bits, _I32), _I32(16)), ir.FloatType())

    def _narrow_to_bf16(self, value: Any) -> Any:
        b = self.builder
        bits = b.bitcast(value, _I32)
        rounded = b.add(b.add(bits, _I32(0x7FFF)), b.and_(b.lshr(bits, _I32(16)), _I32(1)))
        is_nan = b.fcmp_unordered("uno", value, value)
        return b.trunc(b.lshr(b.select(is_nan, _I32(0x7FC00000), rounded), _I32(16)), _I16)

    @property
    def _has_f16_instructions(self) -> bool:
        """Without them LLVM calls a library routine that is not there, and aborts the process."""
        triple, _, features = self.context.codegen().magic_tuple()
        return "+f16c" in features or triple.startswith(("aarch64", "arm64"))

    def _widen_f16(self, bits: Any) -> Any:
        b, single = self.builder, ir.FloatType()
        if self._has_f16_instructions:
            return b.fpext(b.bitcast(bits, ir.HalfType()), single)
        word = b.zext(bits, _I32)
        magnitude = b.shl(b.and_(word, _I32(0x7FFF)), _I32(13))
        finite = b.bitcast(b.fmul(b.bitcast(magnitude, single), single(2.0**112)), _I32)
        is_finite = b.icmp_unsigned("<", magnitude, _I32(0x7C00 << 13))
        unsigned = b.select(is_finite, finite, b.or_(magnitude, _I32(0x7F800000)))
        return b.bitcast(b.or_(unsigned, b.shl(b.and_(word, _I32(0x8000)), _I32(16))), single)

    def _narrow_to_f16(self, value: Any) -> Any:
        b, single = self.builder, ir.FloatType()
        if self._has_f16_instructions:
            return b.bitcast(b.fptrunc(value, ir.HalfType()), _I16)
        word = b.bitcast(value, _I32)
        magnitude = b.and_(word, _I32(0x7FFFFFFF))
        # Adding 0.5 leaves a subnormal f16, correctly rounded, in the low bits.
        subnormal = b.sub(b.bitcast(b.fadd(b.bitcast(magnitude, single), single(0.5)), _I32), _I32(126 << 23))
        odd = b.and_(b.lshr(magnitude, _I32(13)), _I32(1))
        result = b.lshr(b.add(b.add(magnitude, _I32(0xFFF - (112 << 23))), odd), _I32(13))
        for comparison, bound, choice in (
            ("<", 113 << 23, subnormal),
            (">=", 143 << 23, _I32(0x7C00)),
            (">", 0x7F800000, _I32(0x7E00)),
        ):
            result = b.select(b.icmp_unsigned(comparison, magnitude, _I32(bound)), choice, result)
        return b.trunc(b.or_(result, b.and_(b.lshr(word, _I32(16)), _I32(0x8000))), _I16)


def float_type(dtype: DType) -> type:
    return np.float64 if dtype is F64 else np.float32


def loader(dtype: DType, converted: DType | None = None) -> Any:
    """An intrinsic `load(address, index)` that gives an element converted, or else widened."""
    result = converted or dtypes.widened(dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        elements = Elements(context, builder)
        return elements.convert(elements.load(arguments[0], arguments[1], dtype), dtype, result)

    @intrinsic
    def load(typing: Any, address: Any, index: Any) -> Lowered:
        return numba_type(result)(types.int64, types.int64), generate

    return load


def storer(dtype: DType) -> Any:
    """An intrinsic `store(address, index, value)` that converts to `dtype`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        elements = Elements(context, builder)
        value = elements.convert(arguments[2], dtype_of(signature.args[2]), dtype)
        elements.store(arguments[0], arguments[1], dtype, value)

    @intrinsic
    def store(typing: Any, address: Any, index: Any, value: Any) -> Lowered:
        return types.void(types.int64, types.int64, value), generate

    return store
