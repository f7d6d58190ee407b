"""The examples in the source's docstrings give what they show."""

import doctest
import importlib

import pytest

from tests.test_architecture import SOURCES

# By name, since pytest's own collector would import assets/ and resources/ as top-level packages.
MODULES = sorted(
    ".".join(parts).removesuffix(".py").removesuffix(".__init__")
    for parts, path in SOURCES.items()
    if b">>> " in path.read_bytes()
)


@pytest.mark.parametrize("name", MODULES)
def test_a_module_s_examples_hold(name):
    module = importlib.import_module(name)
    results = doctest.testmod(module, verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE)
    assert results.attempted, "doctest does not find these examples, as in a nested function"
    assert not results.failed
