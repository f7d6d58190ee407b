"""Finding and streaming raw tables, and reading their numbers and times."""
