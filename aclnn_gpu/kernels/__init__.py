"""Links to the top-level folder, which is no package: it would hide the `kernels` that transformers imports."""
