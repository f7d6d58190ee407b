"""The views as a database file, for DuckDB clients other than ours."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import duckdb

from tokenloom.views.catalog import Outputs
from tokenloom.views.query import NO_DOWNLOADS, view_statements
from tokenloom.views.quoting import literal

# Notebooks, R and database browsers often bring an older DuckDB than ours.
STORAGE_VERSION = "v1.0.0"


def database_statements(outputs: Outputs) -> list[str]:
    """A file cannot warn as a command does, so it has a view of what the others leave out."""
    reasons = ", ".join(map(literal, outputs.left_out))
    return [
        *view_statements(outputs),
        f"CREATE VIEW left_out AS SELECT unnest([{reasons}]::VARCHAR[]) AS reason",
        "COMMENT ON VIEW left_out IS 'A stored output that would mislead, and is not shown.'",
        "COMMENT ON COLUMN left_out.reason IS 'Which output, why, and how to get it back.'",
    ]


def create_database(path: Path, statements: Sequence[str]) -> None:
    config = {**NO_DOWNLOADS, "storage_compatibility_version": STORAGE_VERSION}
    # Made elsewhere, because DuckDB cannot write under a folder with a "?" in its name.
    with tempfile.TemporaryDirectory() as scratch:
        with duckdb.connect(Path(scratch, path.name), config=config) as connection:
            connection.execute(";\n".join(["BEGIN", *statements, "COMMIT", "CHECKPOINT"]))
        shutil.copyfile(Path(scratch, path.name), path)
