"""The C API, name for name. Outputs are returned first and the status last."""

import importlib

from ..core.constants import CONSTANTS
from ..core.structures import aclrtPhysicalMemProp
from ._boundary import EXPORTS
from ._helpers import aclrtErrorInfo
from ._phases import export_operators

_MODULES = (
    *("_startup", "_devices", "_streams", "_events", "_memory", "_batched_copies", "_callbacks", "_graphs"),
    *("_updates", "_helpers", "_options"),
    *("_op_descriptors", "_single_ops", "_cores"),
    *("_compiler_options", "_descriptors", "_executors", "_virtual_memory", "_registered_memory", "_formats"),
    *("_sharing", "_monitoring", "_profiling"),
    *("_communicators", "_collectives"),
)

for _module in _MODULES:
    importlib.import_module(f".{_module}", __name__)
export_operators()
_public = {**CONSTANTS, **{name: export.function for name, export in EXPORTS.items()}}
globals().update(_public)
__all__ = sorted([*_public, aclrtErrorInfo.__name__, aclrtPhysicalMemProp.__name__])
