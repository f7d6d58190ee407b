"""What the Dagster assets are given to work with."""
