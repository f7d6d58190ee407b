"""The steps that make a project's outputs, and whether each is up to date."""
