"""The `PreprocessBundle` that users see, built from the tables of the passes, and its files."""
