"""The CPU's kernels, written with `Code`: running one of these functions prints its LLVM IR.

Each takes a Code and its compile-time arguments. What it prints is `kernel(begin, end, arguments)`, which does the
units of work from `begin` up to `end`, and reads its 64-bit arguments in order.
"""
