# Turn these on with `uvx pre-commit install`. They use the Ruff that .ci/run uses.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: uv tool run --constraints constraints.txt ruff check --fix --force-exclude
        language: system
        types: [python]
        require_serial: true
      - id: ruff-format
        name: ruff format
        entry: uv tool run --constraints constraints.txt ruff format --force-exclude
        language: system
        types_or: [python, markdown]
        require_serial: true
