"""Reading any source as batches of documents."""

import os
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tokenloom.io.collated import TRAINING_SPLIT
from tokenloom.support.arrays import Ints
from tokenloom.support.errors import TokenloomError, nearest
from tokenloom.support.notices import Notice, plural
from tokenloom.text.config import PreprocessConfiguration
from tokenloom.text.documents import losses
from tokenloom.text.documents.finding import SourceFile, find_files
from tokenloom.text.documents.rows import (
    DocumentColumns,
    DocumentRow,
    Location,
    as_document,
    file_rows,
    record_rows,
)

Source = str | Path | Iterable[str] | Iterable[Path] | Iterable[tuple[Any, ...] | Mapping[str, Any]]

_MOST_DOCUMENTS = 100_000  # in a batch: empty ones take memory too
# For each kind of notice, what is counted and what became of it.
_NOTICES = {
    "empty_documents": ("empty document", "kept in place, with no words"),
    "documents_without_split": (
        "document",
        "with no split, so not learned from. Fill in the split_column",
    ),
    "splits_like_train": (
        "document",
        'with a split that is nearly "train", so not learned from. Spell it "train"',
    ),
    "tables_as_text": (
        "text file",
        "with a table's header read whole. For rows, rename to .tsv or .csv",
    ),
    "blank_rows": ("blank CSV row", "skipped"),
    "rows_above_header": ("row", "above a CSV header skipped"),
    "closing_lines": ("line", "of a SQL client, such as a count of rows, skipped"),
    "null_documents": ("text", "of just NULL or \\N read as empty. In quotes, it stays text"),
    **losses.NOTICES,
    # These are counted by `subjects.SubjectReader`.
    "documents_without_subject": ("document", "with no subject. Fill in the subject_column"),
    "documents_of_unknown_subjects": (
        "document",
        "about a subject that the dataset lacks, so not learned from. Check that the corpus and"
        " the dataset spell ids alike",
    ),
    "documents_without_time": ("document", "with no time. Fill in the time_column"),
    "documents_with_unreadable_time": (
        "document",
        "with a time that cannot be read, kept with none. Check the time_column's values, and "
        "time_format",
    ),
    "documents_in_skipped_hours": (
        "document",
        "dated in an hour that the clocks skipped, moved to its end",
    ),
}
_NEED_NO_ACTION = {
    "rows_above_header",
    "empty_documents",
    "blank_rows",
    "closing_lines",
    "null_documents",
    "documents_in_skipped_hours",
}


@dataclass(frozen=True)
class Documents:
    """A batch of raw documents, with the counts of what was noticed while reading them."""

    ids: list[str]
    texts: list[str]
    splits: list[str | None] | None = None  # None unless split_column is set
    notices: Counter[str] = field(default_factory=Counter)
    extra: dict[str, pa.Array] = field(default_factory=dict)  # text, unless from Parquet


def read_documents(
    source: Source,
    config: PreprocessConfiguration,
    characters_per_batch: int,
    extra_columns: Sequence[str] = (),
) -> Iterator[Documents]:
    """Yield the documents of a source in batches, whole and in order.

    Only a batch of one document exceeds `characters_per_batch`.
    """
    items = _items(source)
    head = list(islice(items, 1))
    if head and (isinstance(source, str) or isinstance(head[0], os.PathLike)):
        sources = [source] if isinstance(source, str) else _paths(chain(head, items))
        yield from read_files(find_files(sources), config, characters_per_batch, extra_columns)
        return
    columns = DocumentColumns.of(config, extra_columns)
    if head and _as_record(head[0]) is not None:
        rows = _distinct(record_rows(_listed_records(chain(head, items)), columns))
    else:
        _refuse_columns("A list of strings", columns)
        rows = _listed_rows(chain(head, items))
    yield from _batches(rows, columns, config, characters_per_batch, Counter())


def read_files(
    files: Sequence[SourceFile],
    config: PreprocessConfiguration,
    characters_per_batch: int,
    extra_columns: Sequence[str] = (),
) -> Iterator[Documents]:
    """Like `read_documents`, for files that are listed already. A repeated id is refused."""
    columns = DocumentColumns.of(config, extra_columns)
    notices = Counter[str]()
    if plain := next((file for file in files if file.kind == "text"), None):
        _refuse_columns(f"{plain.path} is a text file, which", columns)
    seen = _SeenIds(lambda: file_rows(files, columns, config.encoding))
    rows = file_rows(files, columns, config.encoding, notices)
    batch = None
    for batch in _batches(rows, columns, config, characters_per_batch, notices):
        seen.add(batch.ids)
        yield batch
    if batch is None:
        others = ", nor do the other files" if len(files) > 1 else ""
        raise TokenloomError(f"{files[0].path} holds no documents{others}. Check the export.")


def notices_of(counts: Counter[str]) -> list[Notice]:
    """Turn counts, such as those in `Documents.notices`, into messages."""
    return [
        Notice(
            kind,
            counts[kind],
            f"{plural(counts[kind], noun)} {fate}.",
            needs_action=kind not in _NEED_NO_ACTION,
        )
        for kind, (noun, fate) in _NOTICES.items()
        if counts[kind]
    ]


def _items(source: object) -> Iterator[object]:
    if isinstance(source, str | os.PathLike):
        return iter([source])
    # A data frame or a mapping would give its column names as documents.
    is_table = isinstance(source, Mapping) or hasattr(source, "columns")
    is_unsuitable = isinstance(source, set | frozenset | bytes | bytearray)  # no order, or no text
    if is_table or is_unsuitable or not isinstance(source, Iterable):
        raise TokenloomError(
            f"Documents cannot be read from {type(source).__name__}. Pass a list of strings, "
            "such as a table's text column, or a path."
        )
    return iter(source)


def _paths(items: Iterable[object]) -> list[Path]:
    paths = []
    for index, item in enumerate(items):
        if not isinstance(item, os.PathLike):
            raise TokenloomError(
                f"The source starts with a Path, but has {type(item).__name__} at index {index}. "
                "Pass only strings, which are documents, or only Paths."
            )
        paths.append(Path(item))
    return paths


def _refuse_columns(subject: str, columns: DocumentColumns) -> None:
    if columns.optional:
        setting = "split_column" if columns.split is not None else "the column"
        raise TokenloomError(
            f'{subject} has no column "{columns.optional[0]}". Leave {setting} out, or give the '
            "documents as JSON Lines, CSV or Parquet."
        )


def _listed_rows(texts: Iterable[object]) -> Iterator[DocumentRow]:
    for index, text in enumerate(texts):
        location = Location(None, index)
        yield DocumentRow(location, str(index), as_document(location, text))


def _as_record(item: object) -> Mapping[str, object] | None:
    """Give a namedtuple or a mapping as its fields by name, and anything else as None."""
    if isinstance(item, tuple) and hasattr(item, "_fields"):
        return dict(zip(item._fields, item, strict=True))
    return {str(key): item[key] for key in item} if isinstance(item, Mapping) else None


def _listed_records(items: Iterable[object]) -> Iterator[tuple[Location, Mapping[str, object]]]:
    for index, item in enumerate(items):
        if (record := _as_record(item)) is None:
            raise TokenloomError(
                f"The source starts with a record, but has {type(item).__name__} at index {index}. "
                "Pass only strings, or only namedtuples and mappings."
            )
        yield Location(None, index), record


def _distinct(rows: Iterable[DocumentRow]) -> Iterator[DocumentRow]:
    """Refuse a repeated id. Every id is kept, since a generator cannot be read again."""
    locations: dict[str, Location] = {}
    for row in rows:
        if row.id in locations:
            raise TokenloomError(
                f"{locations[row.id]} and {row.location} have the same id. Remove one, or set "
                "id_column to a column that tells documents apart.",
                private=f'The id is "{row.id[:200]}".',
            )
        locations[row.id] = row.location
        yield row


def _batches(
    rows: Iterable[DocumentRow],
    columns: DocumentColumns,
    config: PreprocessConfiguration,
    characters: int,
    notices: Counter[str],
) -> Iterator[Documents]:
    held: list[DocumentRow] = []
    size = 0
    for row in rows:
        size += len(row.text)
        if held and (
            size > characters
            or len(held) == _MOST_DOCUMENTS
            # An extra column may have another type in the next file.
            or (columns.extra and row.location.file is not held[0].location.file)
        ):
            yield _as_batch(held, columns, config, notices)
            held, size = [], len(row.text)
        held.append(row)
    if held:
        yield _as_batch(held, columns, config, notices)


def _as_batch(
    rows: Sequence[DocumentRow],
    columns: DocumentColumns,
    config: PreprocessConfiguration,
    notices: Counter[str],
) -> Documents:
    """Make a batch of the rows, and move into it the counts in `notices`."""
    texts = [row.text for row in rows]
    splits = None if columns.split is None else [row.split for row in rows]
    counts = notices + Counter(
        empty_documents=sum(not text or text.isspace() for text in texts),
        documents_without_split=splits.count(None) if splits else 0,
        splits_like_train=sum(n for name, n in Counter(splits).items() if _is_like_train(name)),
    )
    counts += losses.count_losses(texts, config)
    notices.clear()
    extra = {
        name: pa.array(
            [row.extra[at] for row in rows], getattr(rows[0].extra[at], "type", pa.large_string())
        )
        for at, name in enumerate(columns.extra)
    }
    return Documents([row.id for row in rows], texts, splits, counts, extra)


def _is_like_train(split: str | None) -> bool:
    if split is None or split == TRAINING_SPLIT:
        return False
    plain = unicodedata.normalize("NFKC", split)
    return plain.startswith(TRAINING_SPLIT) or bool(nearest(plain, [TRAINING_SPLIT]))


class _SeenIds:
    """Refuses a repeated id, while keeping only the ids' hashes.

    When two hashes agree, the source is read again for the ids and their locations.
    """

    def __init__(self, read_again: Callable[[], Iterable[DocumentRow]]) -> None:
        self._read_again = read_again
        self._hashes: list[Ints] = []  # each sorted, and over twice as long as the next

    def add(self, ids: Sequence[str]) -> None:
        new = np.sort(np.fromiter(map(hash, ids), np.int64, len(ids)))
        suspects = set(new[1:][new[1:] == new[:-1]].tolist())
        for hashes in self._hashes:
            suspects.update(new[hashes.take(hashes.searchsorted(new), mode="clip") == new].tolist())
        if suspects:
            self._refuse_repeats(suspects)
        while self._hashes and len(self._hashes[-1]) <= 2 * len(new):
            new = np.concatenate([self._hashes.pop(), new])
            new.sort(kind="stable")
        self._hashes.append(new)

    def _refuse_repeats(self, suspects: set[int]) -> None:
        list(_distinct(row for row in self._read_again() if hash(row.id) in suspects))
