"""A model's inputs from a bundle: `windows` of tokens, their `tags`, and `chunks` of sentences."""
