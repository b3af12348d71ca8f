"""Conversions between floats and scaled integers."""

from . import dynamic, fake, parameters, products, static  # noqa: F401
