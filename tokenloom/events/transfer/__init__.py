"""The transfer report: how well a tokenizer fits data that it was not learned from.

The "source" is the tokenizer's training data, known only through its file. The "target" is the
dataset that is reported on.
"""
