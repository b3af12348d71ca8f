"""The kernels. Import them as `aclnn_gpu.kernels`: the top-level name belongs to another package."""
