"""The fast path: passes over runs of rows and shards of subjects, on integer keys."""
