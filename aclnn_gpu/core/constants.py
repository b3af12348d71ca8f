"""Every constant of the C API, by name."""

import inspect
from enum import IntEnum

from . import enums, hccl
from .status import HcclResult, Status

_CLASSES: list[type[IntEnum]] = [
    item
    for item in (*vars(enums).values(), Status, HcclResult, *hccl.ENUMERATIONS, hccl.Macro)
    if inspect.isclass(item) and issubclass(item, IntEnum)
]

CONSTANTS: dict[str, int] = {name: member.value for cls in _CLASSES for name, member in cls.__members__.items()}
