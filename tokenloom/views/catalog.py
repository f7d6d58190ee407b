"""What a view is, and the SQL that creates one over the outputs that exist."""

import glob
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.io.columns import folded
from tokenloom.io.versions import refuse_newer
from tokenloom.support.errors import TokenloomError
from tokenloom.views.columns import Column

# Polars applies no daylight saving from here on, and clock tokens follow Polars. DuckDB would
# carry on, and show CLCK//04 at 05:00 in datasets whose dates are shifted into the far future.
END_OF_ZONE_RULES = datetime(2100, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Outputs:
    """The names that a project declares. Other folders under `root` are left over, and ignored."""

    root: Path
    datasets: Sequence[str]
    tokenizers: Sequence[str]
    pairs: Sequence[tuple[str, str]]  # (dataset, tokenizer)
    corpora: Sequence[str] = ()
    levels: Sequence[tuple[str, str]] = ()  # (corpus, a level of tokens)
    aligned: Sequence[str] = ()  # corpora
    reports: Sequence[tuple[str, str]] = ()  # pairs
    superseded: Sequence[tuple[str, str]] = ()  # pairs whose tokenizer has since been replaced
    labelled: Sequence[tuple[str, str, str]] = ()  # (task, dataset, tokenizer)
    left_out: Sequence[str] = ()  # why some outputs are not shown, for the user


@dataclass(frozen=True)
class Partition:
    """One dataset, tokenizer, pair or corpus: the columns that name it, and its folder."""

    keys: Mapping[str, str]
    folder: Path
    root: Path


@dataclass(frozen=True)
class View:
    """A SQL view: the rows of one file in every partition, one after another."""

    name: str
    comment: str
    columns: Sequence[Column]  # the partition's keys included
    partitions: Callable[[Outputs], Iterator[Partition]]
    file: str  # may name a key of the partition, in braces
    # A query with the other columns, in any type. By default, the file's rows as they are stored.
    select: Callable[["ParquetFile", Partition], str] = lambda file, _: f"FROM {file.rows}"

    @property
    def names(self) -> list[str]:
        return [name for name, _, _ in self.columns]

    def statements(self, outputs: Outputs) -> list[str]:
        """Write the SQL that creates and describes the view. It works in a saved database too."""
        parts = [
            self._rows(partition)
            for partition in self.partitions(outputs)
            if self._path(partition).is_file()
        ]
        no_rows = f"SELECT {self._typed(dict.fromkeys(self.names, 'NULL'))} WHERE false"
        body = "\nUNION ALL\n".join(parts) or no_rows
        view = identifier(self.name)
        return [
            f"CREATE VIEW {view} AS\n{body}",
            f"COMMENT ON VIEW {view} IS {literal(self.comment)}",
            *(
                f"COMMENT ON COLUMN {view}.{identifier(name)} IS {literal(meaning)}"
                for name, _, meaning in self.columns
            ),
        ]

    def _path(self, partition: Partition) -> Path:
        return partition.folder / self.file.format_map(partition.keys)

    def _rows(self, partition: Partition) -> str:
        # Keys are constants, so a filter on them drops the other partitions before any is read.
        keys = {name: literal(value) for name, value in partition.keys.items()}
        values = {name: identifier(name) for name in self.names} | keys
        query = self.select(ParquetFile.open(self._path(partition)), partition)
        return f"SELECT {self._typed(values)} FROM ({query})"

    def _typed(self, values: Mapping[str, str]) -> str:
        return ", ".join(
            f"{values[name]}::{kind} AS {identifier(name)}" for name, kind, _ in self.columns
        )


@dataclass(frozen=True)
class TimeZoneSql:
    """Makes SQL that turns stored times into plain TIMESTAMPs, in any session time zone."""

    name: str | None  # None for times without a zone

    def utc(self, time: str) -> str:
        if self.name is None:
            return "NULL::TIMESTAMP"
        return f"make_timestamp(epoch_us({time}::TIMESTAMPTZ))"

    def wall(self, time: str) -> str:
        """Write SQL for the time as the zone's own clock showed it."""
        if self.name is None:
            return f"{time}::TIMESTAMP"
        shifted = f"{self.utc(time)} + to_seconds({_last_offset(self.name).total_seconds():.0f})"
        if self.name == "UTC" or self.name.startswith(("+", "-")):
            return shifted
        return (
            f"CASE WHEN {self.utc(time)} < TIMESTAMP '{END_OF_ZONE_RULES:%Y-%m-%d}' "
            f"THEN timezone({literal(self.name)}, {time}::TIMESTAMPTZ) ELSE {shifted} END"
        )


def _last_offset(zone: str) -> timedelta:
    """Find the zone's offset from UTC at END_OF_ZONE_RULES, which holds from then on."""
    if zone.startswith(("+", "-")):
        return datetime.strptime(zone, "%z").utcoffset() or timedelta()
    return END_OF_ZONE_RULES.astimezone(ZoneInfo(zone)).utcoffset() or timedelta()


@dataclass(frozen=True)
class ParquetFile:
    """A stored output, and the SQL that reads it. `fields` is keyed by folded name."""

    path: Path
    fields: dict[str, pa.Field]

    @classmethod
    def open(cls, path: Path) -> "ParquetFile":
        try:
            footer = pq.read_metadata(path)
        except (OSError, pa.ArrowException) as error:
            raise TokenloomError(
                f"{path} cannot be read as Parquet. Make it again with: tokenloom run --force"
            ) from error
        refuse_newer(path, footer.metadata)
        schema = footer.schema.to_arrow_schema()
        return cls(path, {folded(field.name): field for field in schema})

    @property
    def rows(self) -> str:
        # A folder named like "code=1" must not turn into a column.
        return f"read_parquet({_path_literal(self.path)}, hive_partitioning = false)"

    def column(self, name: str) -> str:
        """Write SQL for a column as the file spells it, or NULL if the file lacks it."""
        return identifier(self.fields[name].name) if name in self.fields else "NULL"

    def zone(self, name: str) -> TimeZoneSql:
        """Find the time zone of a column of times, or of lists of times."""
        kind = self.fields[name].type if name in self.fields else None
        return TimeZoneSql(getattr(getattr(kind, "value_type", kind), "tz", None))


def strings_by_token(rows: str, column: str) -> str:
    """Write SQL for a list of strings, indexed by token. A token that the rows skip gives NULL."""
    return f"""(
        SELECT list({column} ORDER BY token)
        FROM (SELECT unnest(range(max(token) + 1)) AS token FROM {rows})
        LEFT JOIN {rows} USING (token))"""


def same_fingerprint(key: str, tokens: Path, vocabulary: Path) -> str:
    """Write SQL that checks that two files have the same fingerprint in their footers.

    It is checked when the query runs, since a connection or a database file may outlive a run.
    """
    return " = ".join(
        f"(SELECT any_value(value) FROM parquet_kv_metadata({_path_literal(path)}) "
        f"WHERE key = {literal(key)})"
        for path in (tokens, vocabulary)
    )


def or_refuse(condition: str, refusal: str) -> str:
    """Write SQL that is true if the condition holds, and else fails the query with a message."""
    return f"CASE WHEN {condition} THEN true ELSE error({literal(refusal)}) END"


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _path_literal(path: Path) -> str:
    """Quote a path for SQL. It is escaped too, since DuckDB reads every path as a glob."""
    return literal(glob.escape(path.absolute().as_posix()))
