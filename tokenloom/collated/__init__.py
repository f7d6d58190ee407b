"""The collated format: `meds.parquet` and `subject_splits.parquet`."""
