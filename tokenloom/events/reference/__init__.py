"""The rules as plain Polars steps, which the engine must equal."""
