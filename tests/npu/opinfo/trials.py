"""What is tried: an entry in one column of the results, on some of its samples."""

import random
from typing import NamedTuple

import torch
from torch.testing._comparison import default_tolerances
from torch.testing._internal.common_device_type import precisionOverride, toleranceOverride
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import DecorateInfo

MOST_SAMPLES = 24
GRADIENTS = "gradients"
COLUMNS = {name: getattr(torch, name) for name in ("float32", "float16", "bfloat16", "int64")}
COLUMNS[GRADIENTS] = torch.float32
ENTRIES = {entry.full_name: entry for entry in op_db}


class Trial(NamedTuple):
    name: str
    column: str

    @property
    def entry(self):
        return ENTRIES[self.name]

    @property
    def dtype(self):
        return COLUMNS[self.column]

    @property
    def applies(self):
        if self.column == GRADIENTS:
            return self.entry.supports_autograd and self.dtype in self.entry.supported_backward_dtypes("cpu")
        return self.dtype in self.entry.supported_dtypes("cpu")

    def samples(self):
        """Each with its number among all of the entry's."""
        torch.manual_seed(0)
        every = list(enumerate(self.entry.sample_inputs("cpu", self.dtype, requires_grad=self.column == GRADIENTS)))
        return sorted(random.Random(0).sample(every, min(len(every), MOST_SAMPLES)))

    def tolerances(self, dtype):
        """Relative and absolute: the default, or the loosest that the entry allows PyTorch's own CPU or CUDA."""
        allowed = [default_tolerances(dtype)]
        for info in self.entry.decorators:
            if isinstance(info, DecorateInfo) and info.device_type not in (None, "cpu", "cuda"):
                continue
            for override in getattr(info, "decorators", [info]):
                if isinstance(override, toleranceOverride) and dtype in override.d:
                    allowed.append((override.d[dtype].rtol, override.d[dtype].atol))
                elif isinstance(override, precisionOverride) and dtype in override.d:
                    allowed.append((0, override.d[dtype]))
        return tuple(map(max, zip(*allowed, strict=True)))


TRIALS = [trial for name in sorted(ENTRIES) for column in COLUMNS if (trial := Trial(name, column)).applies]
