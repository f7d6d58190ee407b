"""Raw tables to events and splits, streamed, with every row accounted for."""
