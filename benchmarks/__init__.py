"""Whole-process benchmarks. Run one from the checkout: python -m benchmarks.NAME --help."""
