"""Lets `import torch_npu` work with no `aclnn-gpu run` before the command.

aclnn_gpu_autoload.pth imports this into every Python of the environment, so it loads nothing until torch_npu is
imported. aclnn_gpu/sdk/pytorch.py does the work.

Without this word, pytest would warn that it comes too late to rewrite the module: PYTEST_DONT_REWRITE
"""

import os
import sys

TYPE_CHECKING = False  # importing `typing` would take longer than all the rest
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType


class TorchNpuFinder:
    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        """Libraries call this just to learn whether the package is there, so the work waits for its loader."""
        if name != "torch_npu" or os.environ.get("ACLNN_GPU_AUTOLOAD") == "0":
            return None
        from importlib.machinery import PathFinder, SourceFileLoader

        class Loader(SourceFileLoader):
            def exec_module(self, module: "ModuleType") -> None:
                from aclnn_gpu.sdk.pytorch import preparing

                with preparing(os.path.dirname(self.path)):
                    super().exec_module(module)

        spec = PathFinder.find_spec(name, path, target)
        if not (spec and spec.origin and os.path.exists(f"{os.path.dirname(spec.origin)}/lib/libtorch_npu.so")):
            return None  # as for a mock of the package
        spec.loader = Loader(name, spec.origin)
        return spec


sys.meta_path.insert(0, TorchNpuFinder())
