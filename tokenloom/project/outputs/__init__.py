"""Stored outputs: where they are, and whether they can be read. It needs no step or config."""
