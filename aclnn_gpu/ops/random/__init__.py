"""Random numbers, as docs/random.md defines them."""

from . import bernoulli, dropout, multinomial, normal, uniform  # noqa: F401
