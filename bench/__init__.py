"""Benchmarks against PyTorch. `make bench` runs them; docs/performance.md gives the method."""

# The patterns that stand for groups of cases.
CORE = "core"  # the five core operators
LAYERS = "layers"  # products, attention, convolutions, sorts and lists
OTHERS = "others"

OPTIONAL_MODULE = "diffusers"  # without which one tiny model is skipped
