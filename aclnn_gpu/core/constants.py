"""Every constant of the C API, by name."""

import inspect
from enum import IntEnum

from . import enums
from .status import Status

_CLASSES: list[type[IntEnum]] = [
    item for item in (*vars(enums).values(), Status) if inspect.isclass(item) and issubclass(item, IntEnum)
]

CONSTANTS: dict[str, int] = {name: member.value for cls in _CLASSES for name, member in cls.__members__.items()}
