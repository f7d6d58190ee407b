"""Cleaning documents while keeping the map back to their raw text."""

from tokenloom.text.cleaning.steps import clean

__all__ = ["clean"]
