"""Standard MEDS folders, in and out."""
