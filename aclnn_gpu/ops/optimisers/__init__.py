"""Steps of optimisers, and the scaling of gradients."""

from . import adam, scaling, sgd  # noqa: F401
