"""The project file, `tokenloom.yaml`: its outline, its full config, and its JSON schema."""
