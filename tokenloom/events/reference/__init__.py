"""The rules as plain Polars steps, which the tuned path must equal."""
