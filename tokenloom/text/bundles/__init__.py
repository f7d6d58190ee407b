"""Bundles: their levels and maps, made from the tables of the passes, and their folders."""
