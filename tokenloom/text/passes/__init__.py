"""From batches of documents to tables of ids: one pass splits and counts, the next numbers."""
