"""Random numbers, as docs/random.md defines them."""

from . import bernoulli, dropout, multinomial, normal, rrelu, uniform  # noqa: F401
