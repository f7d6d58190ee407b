"""From timelines to what a model trains on: labels, notes and tensors."""
