"""Convolution, pooling and resampling. Each family is written once, for any number of spatial dimensions."""

from . import average_pooling, convolution, max_pooling, unfolding, upsampling  # noqa: F401
