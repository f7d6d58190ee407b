# Read by `dg dev` in this folder, unless DAGSTER_HOME is set.
telemetry:
  enabled: false
nux:
  enabled: false
