"""The CPU back end: Numba kernels, run by whichever thread drives the stream."""
