"""PyTorch's OpInfo database, run through torch_npu against the CPU device. docs/coverage.md gives the method."""
