"""Each limit of docs/limits.md, tried under a cap on memory and time."""
