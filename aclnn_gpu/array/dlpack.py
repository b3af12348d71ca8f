"""DLPack capsules. NumPy makes ours, and so looks after their lifetime; we correct what it cannot express."""

import ctypes
from typing import Any, NamedTuple

import numpy as np

from ..core.dtypes import BF16, UNSIGNED_OF_SIZE
from ..core.layout import Layout, array_at
from ..core.status import invalid
from .values import NUMPY_DTYPES

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13

_CODES = {"i": 0, "u": 1, "f": 2, "V": 4, "c": 5, "b": 6}  # by NumPy's kinds, where bf16 is "V"
_DTYPES = {(_CODES[numpy.kind], dtype.bits, 1): dtype for dtype, numpy in NUMPY_DTYPES.items()}
_VERSIONED = b"dltensor_versioned"
_FLAGS_AT, _TENSOR_AT, _READ_ONLY = 24, 32, 1  # in a versioned capsule

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class Contents(NamedTuple):
    layout: Layout
    address: int
    device: tuple[int, int]  # type and id
    is_read_only: bool


def _fields(capsule: Any) -> tuple[_DLTensor, int]:
    name = _name_of(capsule)
    start = _pointer_of(capsule, name)
    if name == _VERSIONED:
        return _DLTensor.from_address(start + _TENSOR_AT), ctypes.c_uint64.from_address(start + _FLAGS_AT).value
    return _DLTensor.from_address(start), 0


def pack(contents: Contents, owner: object, max_version: tuple[int, int] | None) -> Any:
    dtype, shape, strides = contents.layout
    typestr = NUMPY_DTYPES[UNSIGNED_OF_SIZE[2] if dtype is BF16 else dtype].str
    array: np.ndarray = array_at(contents.address, typestr, shape, [n * dtype.itemsize for n in strides], owner)
    if contents.is_read_only:
        array.flags.writeable = False
    capsule = array.__dlpack__(max_version=max_version)
    fields, _ = _fields(capsule)
    fields.device_type, fields.device_id = contents.device
    fields.code = _CODES[NUMPY_DTYPES[dtype].kind]
    return capsule


def unpack(capsule: Any, name: str) -> Contents:
    """Reads a DLPack capsule. The capsule is not consumed: the memory is valid for as long as it is kept."""
    fields, flags = _fields(capsule)
    if (dtype := _DTYPES.get((fields.code, fields.bits, fields.lanes))) is None:
        choices = ", ".join(map(str, NUMPY_DTYPES.values()))
        raise invalid(f"{name} has DLPack type {fields.code}, of {fields.bits} bits; it must be one of {choices}")
    layout = Layout.row_major(dtype, tuple(fields.shape[: fields.ndim]))
    if fields.strides:
        layout = layout._replace(strides=tuple(fields.strides[: fields.ndim]))
    device = (fields.device_type, fields.device_id)
    return Contents(layout, fields.data + fields.byte_offset, device, bool(flags & _READ_ONLY))
