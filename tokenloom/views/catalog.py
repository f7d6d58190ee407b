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


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def path_literal(path: Path) -> str:
    """DuckDB reads every path as a glob pattern."""
    return literal(glob.escape(path.absolute().as_posix()))


# Polars applies no daylight saving from here on, and clock tokens follow Polars. DuckDB would
# carry on, and show CLCK//04 at 05:00 in datasets whose dates are shifted into the far future.
END_OF_ZONE_RULES = datetime(2100, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Clock:
    """Turns SQL expressions for stored times into plain TIMESTAMPs, in any session time zone."""

    zone: str | None

    def utc(self, time: str) -> str:
        if self.zone is None:
            return "NULL::TIMESTAMP"
        return f"make_timestamp(epoch_us({time}::TIMESTAMPTZ))"

    def wall(self, time: str) -> str:
        if self.zone is None:
            return f"{time}::TIMESTAMP"
        shifted = f"{self.utc(time)} + to_seconds({_last_offset(self.zone).total_seconds():.0f})"
        if self.zone == "UTC" or self.zone.startswith(("+", "-")):
            return shifted
        return (
            f"CASE WHEN {self.utc(time)} < TIMESTAMP '{END_OF_ZONE_RULES:%Y-%m-%d}' "
            f"THEN timezone({literal(self.zone)}, {time}::TIMESTAMPTZ) ELSE {shifted} END"
        )


def _last_offset(zone: str) -> timedelta:
    if zone.startswith(("+", "-")):
        return datetime.strptime(zone, "%z").utcoffset() or timedelta()
    return END_OF_ZONE_RULES.astimezone(ZoneInfo(zone)).utcoffset() or timedelta()


@dataclass(frozen=True)
class Stored:
    path: Path
    fields: dict[str, pa.Field]

    @classmethod
    def open(cls, path: Path) -> "Stored":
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
        return f"read_parquet({path_literal(self.path)}, hive_partitioning = false)"

    def column(self, name: str) -> str:
        """The column under the file's own spelling, or NULL if the file lacks it."""
        return identifier(self.fields[name].name) if name in self.fields else "NULL"

    def clock(self, name: str) -> Clock:
        """The clock of a column of times, or of lists of times."""
        kind = self.fields[name].type
        return Clock(getattr(getattr(kind, "value_type", kind), "tz", None))


@dataclass(frozen=True)
class Outputs:
    """What a project declares. Other folders under `root` are left over, and stay out of view."""

    root: Path
    datasets: Sequence[str]
    tokenizers: Sequence[str]
    pairs: Sequence[tuple[str, str]]  # (dataset, tokenizer)
    corpora: Sequence[str] = ()
    levels: Sequence[tuple[str, str]] = ()  # (corpus, a level of tokens)
    aligned: Sequence[str] = ()  # corpora
    reports: Sequence[tuple[str, str]] = ()  # pairs
    superseded: Sequence[tuple[str, str]] = ()  # pairs that only their kept lookup decodes
    labelled: Sequence[tuple[str, str, str]] = ()  # (task, dataset, tokenizer)
    left_out: Sequence[str] = ()  # in words, for the user


@dataclass(frozen=True)
class Partition:
    """One dataset, tokenizer, pair or corpus: the columns that name it, and its folder."""

    keys: Mapping[str, str]
    folder: Path
    root: Path


def datasets(outputs: Outputs) -> Iterator[Partition]:
    for name in outputs.datasets:
        yield Partition({"dataset": name}, outputs.root / "datasets" / name, outputs.root)


def tokenizers(outputs: Outputs) -> Iterator[Partition]:
    for name in outputs.tokenizers:
        yield Partition({"tokenizer": name}, tokenizer_folder(outputs.root, name), outputs.root)


def pairs(outputs: Outputs) -> Iterator[Partition]:
    return _pairs(outputs, outputs.pairs)


def decodable(outputs: Outputs) -> Iterator[Partition]:
    return _pairs(outputs, [*outputs.pairs, *outputs.superseded])


def reports(outputs: Outputs) -> Iterator[Partition]:
    return _pairs(outputs, outputs.reports)


def _pairs(outputs: Outputs, names: Sequence[tuple[str, str]]) -> Iterator[Partition]:
    for dataset, tokenizer in names:
        folder = outputs.root / "timelines" / f"{dataset}@{tokenizer}"
        yield Partition({"dataset": dataset, "tokenizer": tokenizer}, folder, outputs.root)


def tokenizer_folder(root: Path, name: str) -> Path:
    return root / "tokenizers" / name


@dataclass(frozen=True)
class Column:
    name: str
    kind: str  # its SQL type
    comment: str


@dataclass(frozen=True)
class View:
    """The rows of one file in every partition, one after another."""

    name: str
    comment: str
    columns: Sequence[Column]  # the partition's keys included
    partitions: Callable[[Outputs], Iterator[Partition]]
    file: str  # may name a key of the partition, in braces
    select: Callable[[Stored, Partition], str]  # a query with the other columns, in any type

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def statements(self, outputs: Outputs) -> list[str]:
        """SQL that depends on nothing in the session, so it also serves a database file."""
        parts = [
            self._rows(partition)
            for partition in self.partitions(outputs)
            if self._path(partition).is_file()
        ]
        body = "\nUNION ALL\n".join(parts) or self._no_rows()
        return [
            f"CREATE VIEW {identifier(self.name)} AS\n{body}",
            f"COMMENT ON VIEW {identifier(self.name)} IS {literal(self.comment)}",
            *(
                f"COMMENT ON COLUMN {identifier(self.name)}.{identifier(column.name)} "
                f"IS {literal(column.comment)}"
                for column in self.columns
            ),
        ]

    def _path(self, partition: Partition) -> Path:
        return partition.folder / self.file.format_map(partition.keys)

    def _rows(self, partition: Partition) -> str:
        # Keys are constants, so a filter on them drops the other partitions before any is read.
        keys = {name: literal(value) for name, value in partition.keys.items()}
        values = {name: identifier(name) for name in self.names} | keys
        query = self.select(Stored.open(self._path(partition)), partition)
        return f"SELECT {self._typed(values)} FROM ({query})"

    def _no_rows(self) -> str:
        return f"SELECT {self._typed(dict.fromkeys(self.names, 'NULL'))} WHERE false"

    def _typed(self, values: Mapping[str, str]) -> str:
        return ", ".join(
            f"{values[column.name]}::{column.kind} AS {identifier(column.name)}"
            for column in self.columns
        )


DATASET = Column("dataset", "VARCHAR", "The dataset's name in the project file.")
TOKENIZER = Column("tokenizer", "VARCHAR", "The tokenizer's name in the project file.")
SUBJECT = Column("subject_id", "VARCHAR", "The subject's id as text, unique within its dataset.")
CODE = Column("code", "VARCHAR", "What was recorded, after the dataset's code map if it has one.")
TIME = Column("time", "TIMESTAMP", "When, on the dataset's own wall clock.")
TIME_UTC = Column("time_utc", "TIMESTAMP", "When, in UTC. NULL in a dataset without a time zone.")
TOKEN = Column("token", "UINTEGER", "The number that a model sees for the word. 0 is UNK.")
WORD = Column("word", "VARCHAR", "What the token stands for, such as a code and its bin.")
CORPUS = Column("corpus", "VARCHAR", "The corpus's name in the project file.")
DOCUMENT = Column("document_id", "VARCHAR", "The document's id as text, unique within its corpus.")


def strings_by_token(rows: str, column: str) -> str:
    """A list to index by token. A token that the rows skip leaves a hole, not a shift."""
    return f"""(
        SELECT list({column} ORDER BY token)
        FROM (SELECT unnest(range(max(token) + 1)) AS token FROM {rows})
        LEFT JOIN {rows} USING (token))"""


def same_fingerprint(key: str, tokens: Path, vocabulary: Path) -> str:
    """Compared when the query runs, since a connection or a database file may outlive a run."""
    return " = ".join(
        f"(SELECT any_value(value) FROM parquet_kv_metadata({path_literal(path)}) "
        f"WHERE key = {literal(key)})"
        for path in (tokens, vocabulary)
    )


def or_refuse(condition: str, refusal: str) -> str:
    return f"CASE WHEN {condition} THEN true ELSE error({literal(refusal)}) END"
