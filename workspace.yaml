# `dagster dev -w workspace.yaml` shows the project in TOKENLOOM_PROJECT, or else the demo.
load_from:
  - python_module:
      module_name: tokenloom.assets.definitions
      location_name: tokenloom
