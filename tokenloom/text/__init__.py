"""Documents to bundles of tokens, at every level, traceable to the raw text."""
