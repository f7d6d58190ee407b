"""The expressions of a config, in Polars or SQL form. They are parsed as data and never run.

`polars_form` and `sql_form` parse text into a `tree` of allowed calls. `expression` checks the
tree, and builds a Polars expression from it once `text_uses` has fitted it to a table's types.
"""

from tokenloom.sources.expressions.expression import Expression, parse_expression
from tokenloom.sources.expressions.tree import TextReaders

__all__ = ["Expression", "TextReaders", "parse_expression"]
