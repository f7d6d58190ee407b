"""Notes inside timelines, and the way back from a token to its raw text."""
