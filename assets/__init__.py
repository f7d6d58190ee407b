"""The Dagster assets and jobs of a project."""
