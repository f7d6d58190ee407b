"""The expressions of a config, in Polars or SQL form. They are parsed as data and never run."""

from tokenloom.sources.expressions.expression import Expression, parse_expression
from tokenloom.sources.expressions.tree import TextReaders

__all__ = ["Expression", "TextReaders", "parse_expression"]
