"""The C interface: headers and a shared library, generated from the declarations of `aclnn_gpu.acl`."""
