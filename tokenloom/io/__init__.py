"""Storage: reading tables and collated datasets, spilling, and publishing outputs."""
