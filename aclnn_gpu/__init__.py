"""Ascend's AscendCL runtime and aclnn operators, on NVIDIA GPUs and on any CPU."""

__version__ = "0.1.0"
