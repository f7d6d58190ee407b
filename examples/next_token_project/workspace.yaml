# For `dagster dev -w workspace.yaml`. `dg dev` finds the same module through pyproject.toml.
load_from:
  - python_module:
      module_name: next_token.definitions
      location_name: next_token
