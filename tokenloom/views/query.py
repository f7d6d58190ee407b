"""Running SQL against the views in memory, and saving them for other DuckDB clients."""

import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from tokenloom.io.publishing import clear_staging, temporary_folder
from tokenloom.support.errors import TokenloomError, not_utf8
from tokenloom.views.catalog import Outputs, literal
from tokenloom.views.event_views import EVENT_VIEWS, LABEL_VIEWS, NOTE_VIEWS
from tokenloom.views.text_views import TEXT_VIEWS

VIEWS = EVENT_VIEWS + TEXT_VIEWS + NOTE_VIEWS + LABEL_VIEWS
NO_DOWNLOADS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}
# Notebooks, R and database browsers often bring an older DuckDB than ours.
STORAGE_VERSION = "v1.0.0"


class QueryError(TokenloomError):
    """A failed query. DuckDB's message is private, since it may quote a patient's values."""

    def __str__(self) -> str:
        return f"{self.shareable} {self.private}"


def view_statements(outputs: Outputs) -> list[str]:
    return [statement for view in VIEWS for statement in view.statements(outputs)]


@contextmanager
def connect(outputs: Outputs) -> Iterator[duckdb.DuckDBPyConnection]:
    """Open an in-memory DuckDB connection that has all the views, and downloads nothing."""
    try:
        str(outputs.root.absolute()).encode()
    except UnicodeEncodeError as error:
        raise TokenloomError(not_utf8(error.object)) from error
    config = {**NO_DOWNLOADS, "python_enable_replacements": False, "temp_directory": ""}
    with ExitStack() as held:
        # Rows that spill stay with the outputs, in a folder that only we can open. Someone who
        # may not write there can still run any query that fits in memory.
        if outputs.root.is_dir():
            with suppress(TokenloomError):
                clear_staging(outputs.root)
                config["temp_directory"] = str(held.enter_context(temporary_folder(outputs.root)))
        connection = held.enter_context(duckdb.connect(config=config))
        connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        connection.execute(";\n".join(view_statements(outputs)))
        yield connection


@contextmanager
def open_query(outputs: Outputs, query: str) -> Iterator[duckdb.DuckDBPyRelation | None]:
    """Yield a query's rows, not yet fetched, or None for a statement that gives none."""
    try:
        with connect(outputs) as connection:
            yield connection.sql(query)
    except duckdb.Error as error:
        raise QueryError("The query failed.", _one_line(error)) from error


def run_query(outputs: Outputs, query: str) -> pa.Table:
    with open_query(outputs, query) as rows:
        return pa.table({}) if rows is None else rows.to_arrow_table()


def _one_line(error: duckdb.Error) -> str:
    """Shorten DuckDB's error to its cause and suggestion, without the query or overloads."""
    cause = re.split(r"\n\s*(?:LINE \d+:|Candidate functions:)", str(error))[0]
    return " ".join(cause.split())


def database_statements(outputs: Outputs) -> list[str]:
    """The SQL for a saved database: the views, and `left_out`, which stands in for warnings."""
    reasons = ", ".join(map(literal, outputs.left_out))
    return [
        *view_statements(outputs),
        f"CREATE VIEW left_out AS SELECT unnest([{reasons}]::VARCHAR[]) AS reason",
        "COMMENT ON VIEW left_out IS 'A stored output that would mislead, and is not shown.'",
        "COMMENT ON COLUMN left_out.reason IS 'Which output, why, and how to get it back.'",
    ]


def create_database(path: Path, statements: Sequence[str]) -> None:
    """Write a DuckDB file that holds only what `statements` create."""
    config = {**NO_DOWNLOADS, "storage_compatibility_version": STORAGE_VERSION}
    # Made elsewhere, because DuckDB cannot write under a folder with a "?" in its name.
    with tempfile.TemporaryDirectory() as scratch:
        with duckdb.connect(Path(scratch, path.name), config=config) as connection:
            connection.execute(";\n".join(["BEGIN", *statements, "COMMIT", "CHECKPOINT"]))
        shutil.copyfile(Path(scratch, path.name), path)
