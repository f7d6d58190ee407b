"""The transfer report: how well a tokenizer fits data that it was not learned from."""
