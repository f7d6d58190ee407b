"""The fast path: passes over chunks of rows and shards of subjects, on integer keys."""
