# Read by `dagster dev` in this folder. `tokenloom ui` keeps its own settings in the project.
telemetry:
  enabled: false
nux:
  enabled: false
