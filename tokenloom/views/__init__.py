"""SQL views over the outputs of a project."""
