"""Sources of events and splits: raw tables, MEDS and collated folders. Start at `source.py`."""
