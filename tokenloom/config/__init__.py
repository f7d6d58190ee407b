"""Reading YAML files and checking settings."""
