"""Ascend's AscendCL runtime and aclnn operators, on NVIDIA GPUs and on any CPU."""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from .array import *  # noqa: F403
else:
    # The array layer loads on first use, so that our pytest plugin costs other people's tests nothing.
    def __getattr__(name: str) -> object:
        if name == "acl":
            return importlib.import_module(".acl", __name__)
        if name == "__all__" or not name.startswith("_"):
            array = importlib.import_module(".array", __name__)
            globals().update({public: getattr(array, public) for public in array.__all__}, __all__=array.__all__)
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__getattr__("__all__"), "acl", "__version__"]
