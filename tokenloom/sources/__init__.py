"""Sources of events and splits, checked and stored in the collated format."""
