"""Each module has EXAMPLES, a list of `Example`s."""

import importlib
import pkgutil

import pytest

pytest.importorskip("torch")

EXAMPLES = [
    example
    for module in pkgutil.iter_modules(__path__)
    for example in importlib.import_module(f"{__name__}.{module.name}").EXAMPLES
]
