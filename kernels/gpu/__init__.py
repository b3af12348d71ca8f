"""Triton kernels. The CUDA back end compiles them to cubins and launches them itself."""
