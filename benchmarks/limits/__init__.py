"""Each limit of docs/reference/limits.md, tried under a cap on memory and time."""
