"""Random numbers, as docs/random.md defines them."""

from . import bernoulli, normal, uniform  # noqa: F401
