"""Conversions between floats and scaled integers."""

from . import dynamic, fake, static  # noqa: F401
