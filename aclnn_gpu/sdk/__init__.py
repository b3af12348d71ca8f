"""The C door: headers and a shared library, generated from the declarations of `aclnn_gpu.acl`."""
