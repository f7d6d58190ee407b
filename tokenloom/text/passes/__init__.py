"""From batches of documents to tables of token ids. Start with `both_passes`."""
