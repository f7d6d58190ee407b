"""Putting names, text and paths into SQL so that they mean only themselves."""

import glob
from pathlib import Path


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def path_literal(path: Path) -> str:
    """DuckDB reads every path as a glob pattern."""
    return literal(glob.escape(path.absolute().as_posix()))
