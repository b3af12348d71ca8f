"""Benchmarks against PyTorch. `make bench` runs them; docs/performance.md gives the method."""

CORE = "core"  # the pattern that stands for the five core operators
NOTHING_TIMED = 3  # an exit status
