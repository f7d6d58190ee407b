"""`tokenloom.duckdb`: the project's views in a file that any DuckDB client opens."""

import json
from pathlib import Path

import duckdb
from filelock import FileLock

from tokenloom.io.publishing import hash_file, publish
from tokenloom.io.versions import check_version
from tokenloom.project.file.outline import Outline
from tokenloom.project.outputs.fingerprints import fingerprint
from tokenloom.project.outputs.viewable import viewable
from tokenloom.support.errors import TokenloomError
from tokenloom.views.event_views import keep_lookups
from tokenloom.views.query import create_database, database_statements

WAREHOUSE_FILE = "tokenloom.duckdb"
RECORD_FILE = ".warehouse.json"
FORMAT_VERSION = 1

_VERSION_MACRO = f"CREATE MACRO tokenloom_format_version() AS {FORMAT_VERSION}"


def write_warehouse(outline: Outline) -> Path:
    """Swap in a new file if the views have changed. The old one, which a client may have locked,
    is never opened as a database."""
    path = outline.output / WAREHOUSE_FILE
    try:
        outline.output.mkdir(parents=True, exist_ok=True)
        # Outputs are listed under the lock, so the last of two writers has the latest list.
        with FileLock(outline.output / ".warehouse.lock"):
            outputs = viewable(outline)
            keep_lookups(outputs)
            statements = [*database_statements(outputs), _VERSION_MACRO]
            if not _holds(path, statements):
                _swap_in(path, statements)
    except (OSError, duckdb.Error) as error:
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0]
        raise TokenloomError(
            f"{path} cannot be written: {cause}. Check its permissions and the free space, "
            "close any program that holds it, and run again."
        ) from error
    return path


def _holds(path: Path, statements: list[str]) -> bool:
    try:
        record = json.loads(path.with_name(RECORD_FILE).read_bytes())
        version = record["format_version"]
    except (OSError, ValueError, LookupError, TypeError):
        return False
    check_version(path, version, FORMAT_VERSION, "choose another output folder")
    return path.is_file() and record == json.loads(_record(path, statements))


def _swap_in(path: Path, statements: list[str]) -> None:
    with publish(path.parent) as staging:
        create_database(staging.path(path.name), statements)
        staging.path(RECORD_FILE).write_bytes(_record(staging.path(path.name), statements))
        # A client's log of changes to the old file would be replayed onto the new one.
        path.with_name(f"{path.name}.wal").unlink(missing_ok=True)


def _record(path: Path, statements: list[str]) -> bytes:
    record = {
        "format_version": FORMAT_VERSION,
        "views": fingerprint(statements),
        "sha256": hash_file(path),
    }
    return json.dumps(record).encode()
