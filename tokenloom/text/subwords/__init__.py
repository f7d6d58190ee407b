"""Pretrained and trained subword tokenizers, behind one interface."""
