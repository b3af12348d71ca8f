"""The CPU back end: kernels compiled by LLVM, run by whichever thread drives the stream."""
