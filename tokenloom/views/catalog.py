"""What a view is, and the statements that create one over the outputs that exist."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tokenloom.views.quoting import identifier, literal
from tokenloom.views.stored import Stored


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
