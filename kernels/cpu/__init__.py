"""Numba kernels.

Each public function builds one kernel from its compile-time arguments. Every kernel is
`kernel(begin, end, arguments)`: it does the units of work from `begin` up to `end`, and `arguments` is the
address of its int64 arguments.
"""
