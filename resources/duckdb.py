"""A project's SQL views as a Dagster resource."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg
import duckdb
import polars as pl

from tokenloom.project.file.outline import read_outline
from tokenloom.project.location import find_project
from tokenloom.project.outputs import viewed
from tokenloom.views.query import connect

__all__ = ["DuckDBResource"]

DUCKDB_KEY = "tokenloom_duckdb"

# These come before any row is read, so they can quote only the query.
_MISTAKES_IN_THE_QUERY = (duckdb.ParserException, duckdb.CatalogException, duckdb.BinderException)


class DuckDBResource(dg.ConfigurableResource["DuckDBResource"]):
    """The views of `tokenloom sql`, over the outputs as they stand at each call.

    The database is in memory, so any number of runs can query while the project is rebuilt.

    Args:
        folder: The folder with `tokenloom.yaml`.
    """

    folder: str

    def sql(self, query: str, parameters: object = None) -> pl.DataFrame:
        """Run a query and return its rows. If it fails, no value reaches Dagster's log.

        Args:
            query: DuckDB SQL.
            parameters: A list for its `?` placeholders, or a dict for its `$name` ones.
        """
        try:
            with self.get_connection() as connection:
                rows = connection.sql(query, params=parameters)
                return pl.DataFrame(None if rows is None else rows.to_arrow_table())
        except _MISTAKES_IN_THE_QUERY as error:
            cause = str(error)
        except duckdb.Error as error:
            cause = f"{type(error).__name__}. `tokenloom sql` shows its message."
        # Raised outside the handler, because Dagster records an exception's whole chain.
        raise dg.Failure(f"The query failed: {cause}", allow_retries=False)

    @contextmanager
    def get_connection(self) -> Iterator[duckdb.DuckDBPyConnection]:
        """Open a DuckDB connection that has the views, and close it when the block ends."""
        with connect(viewed(read_outline(find_project(Path(self.folder))))) as connection:
            yield connection
