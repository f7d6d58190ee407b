"""Finding the documents outside `train` that repeat a training document, exactly or nearly.

A document is compared as the set of its phrases: each run of four words, hashed by Polars. No pair
of documents is compared as such, so the work is linear in the corpus:

1. The documents outside `train` write their phrases to disk. A long one writes a sample.
2. The training documents write those of their phrases that a Bloom filter of the first lets by.
3. DuckDB joins the two on disk, within the memory budget: see `_MATCHING`.

MinHash would compare whole documents, so it would miss an excerpt of a long note and would pair
all the notes that fill in one form. Counting each phrase's documents tells a form from a copy.
"""

import glob
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import polars as pl
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tokenloom.io.collated import TRAINING_SPLIT
from tokenloom.support.arrays import Ints, Keys, Mask, offsets_of, ranges
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.text import stored
from tokenloom.text.encoded import DOCUMENTS_SCHEMA
from tokenloom.text.utf8 import Texts

MIN_WORDS = 15  # shorter notes, such as "No complaints.", are alike without being copied
COPIES_SCHEMA = pa.schema(
    dict.fromkeys(("document_id", "split", "training_document_id"), pa.string())
    | {"overlap": pa.float64(), "is_exact": pa.bool_()}
)

_PHRASE_WORDS = 4
_MIN_PHRASES = MIN_WORDS - _PHRASE_WORDS + 1
_MIN_OVERLAP = 0.5
_SAMPLED_PHRASES = 256  # of a longer document outside `train`, on average
_CANDIDATES = 3  # training documents whose overlap with one document is counted in full
_FILTER_BITS = 27  # a fuller filter lets more phrases by, which costs time and changes no result
_BYTES_PER_TASK = 1 << 20
_ROWS_PER_GROUP = 1 << 17
_DUCKDB_BYTES = (130_000_000, 500_000_000)  # for each thread: what it needs, and what helps
_UNCOUNTED_BYTES = 100_000_000  # what DuckDB may take beyond its limit

_READ = pa.schema(map(DOCUMENTS_SCHEMA.field, ("document_id", "split", "cleaned")))
# `document` is a row number, and `digest` stands for all of a document's words.
_DOCUMENTS = pa.schema(
    {"document": pa.int64(), "digest": pa.uint64(), "phrases": pa.int64()}
    | {"document_id": pa.string(), "split": pa.string()}
)
_PHRASES = pa.schema({"document": pa.int64(), "phrase": pa.uint64()})

# ASCII letters go to lower case, and its other marks to 0. The rest of UTF-8 stays.
_FOLDED = bytes(c if c > 127 or chr(c).isalnum() else 0 for c in range(256)).lower()
_WIDE_MARK = r"[^\x00-\x7f\p{L}\p{N}\p{M}]"
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"

_MATCHING = f"""
-- Identical training documents count as one, the first.
CREATE TABLE originals AS SELECT digest, min(document) AS original FROM training GROUP BY digest;

CREATE TABLE exact AS SELECT document, original FROM others JOIN originals USING (digest);

CREATE VIEW original_phrases AS
SELECT document AS original, phrase FROM training_phrases
SEMI JOIN originals ON document = original;

CREATE TABLE holders AS
SELECT phrase, count(*)::INTEGER AS holders, min(original) AS earliest, max(original) AS latest
FROM original_phrases GROUP BY phrase;

-- A phrase is a template's if over a tenth of the originals hold it: at least 10, at most 100.
CREATE TABLE matches AS
SELECT *, holders > (SELECT least(greatest(count(*) // 10, 10), 100) FROM originals) AS is_template
FROM (FROM others_phrases ANTI JOIN exact USING (document)) JOIN holders USING (phrase);
DROP TABLE holders;

-- Most documents end here, since all of `train` together holds too little of them.
CREATE TABLE suspects AS
SELECT document, phrases - templates AS own_phrases
FROM (
    SELECT document, count_if(is_template) AS templates, count_if(NOT is_template) AS matched
    FROM matches GROUP BY document
) JOIN others USING (document)
WHERE matched >= greatest({_MIN_PHRASES}, {_MIN_OVERLAP} * (phrases - templates));

CREATE VIEW evidence AS FROM matches SEMI JOIN suspects USING (document) WHERE NOT is_template;

-- A phrase votes for two of its holders, however many it has. A rarer one weighs more.
CREATE TABLE candidates AS
SELECT document, original FROM (
    SELECT document, original, sum(1000 // holders) AS votes
    FROM (SELECT document, holders, unnest([earliest, latest]) AS original FROM evidence)
    GROUP BY document, original
)
QUALIFY rank() OVER (PARTITION BY document ORDER BY votes DESC, original) <= {_CANDIDATES};

CREATE TABLE sought AS
SELECT document, original, phrase FROM evidence JOIN candidates USING (document);
DROP TABLE matches;

CREATE TABLE near AS
SELECT document, original, shared / own_phrases AS overlap
FROM (
    SELECT document, original, count(*) AS shared
    FROM sought JOIN original_phrases USING (original, phrase) GROUP BY document, original
) JOIN suspects USING (document)
WHERE shared >= greatest({_MIN_PHRASES}, {_MIN_OVERLAP} * own_phrases)
QUALIFY rank() OVER (PARTITION BY document ORDER BY shared DESC, original) = 1;

SELECT others.document_id, others.split, training.document_id, round(overlap::DOUBLE, 3), is_exact
FROM (SELECT *, 1 AS overlap, true AS is_exact FROM exact UNION ALL SELECT *, false FROM near) pairs
JOIN others ON others.document = pairs.document
JOIN training ON training.document = pairs.original
ORDER BY pairs.document
"""


@dataclass(frozen=True)
class _Hashed:
    """One side's documents in a row group, less the short ones, and their chosen phrases."""

    documents: pa.Table
    phrases: pa.Table
    too_short: int


def write_copies(documents_path: Path, path: Path, compute: Compute) -> dict[str, int]:
    """Write a row for each document outside `train` that repeats a training document.

    Returns the counts of `copies`, of the `exact_copies` among them, and of the documents outside
    `train` that were `compared_with_train` or `too_short_to_compare`.
    """
    counts = Counter(copies=0, exact_copies=0)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(dir=compute.scratch)))
        file = stack.enter_context(stored.BundleFileWriter(path, COPIES_SCHEMA))
        file.fingerprint = stored.read_fingerprint(documents_path)
        counts.update(_write_phrases(documents_path, folder, compute))
        if counts["compared_with_train"]:
            for pairs in _match(folder, compute):
                file.write(pairs)
                exact = int(np.count_nonzero(pairs["is_exact"].to_numpy()))
                counts.update(copies=len(pairs), exact_copies=exact)
    return dict(counts)


def _write_phrases(documents_path: Path, folder: Path, compute: Compute) -> Mapping[str, int]:
    """Write the four tables that `_MATCHING` reads, and count the documents outside `train`."""
    tasks = _tasks(documents_path)
    seen = np.zeros(1 << _FILTER_BITS - 3, np.uint8)

    def write_side(name: str, choose: Callable[[pl.DataFrame], pl.DataFrame]) -> tuple[int, int]:
        def work(task: tuple[int, list[stored.RowGroup]]) -> _Hashed:
            first_row, handles = task
            rows = pa.concat_tables(handle.read(_READ) for handle in handles)
            numbers = first_row + np.arange(len(rows))
            is_training = pc.equal(rows["split"], TRAINING_SPLIT).fill_null(False).to_numpy()
            mine = is_training == (name == "training")
            return _hash_documents(rows.filter(mine), numbers[mine], choose)

        with (
            _ScratchTable(folder / f"{name}.parquet", _DOCUMENTS) as documents,
            _ScratchTable(folder / f"{name}_phrases.parquet", _PHRASES) as phrases,
        ):
            compared = too_short = 0
            for hashed in compute.map("Looking for copies", work, tasks):
                documents.append(hashed.documents)
                phrases.append(hashed.phrases)
                compared, too_short = compared + len(hashed.documents), too_short + hashed.too_short
                if name == "others":
                    np.bitwise_or.at(seen, *_filter_bits(hashed.phrases["phrase"].to_numpy()))
        return compared, too_short

    compared, too_short = write_side("others", _sampled)
    if compared:
        write_side("training", partial(_perhaps_seen, seen))
    return {"compared_with_train": compared, "too_short_to_compare": too_short}


def _tasks(documents_path: Path) -> list[tuple[int, list[stored.RowGroup]]]:
    """Gather the file's row groups into tasks, each with the number of its first row."""
    footer = pq.read_metadata(documents_path)
    tasks: list[tuple[int, list[stored.RowGroup]]] = []
    row, size = 0, _BYTES_PER_TASK
    for handle in stored.row_group_handles(documents_path):
        group = footer.row_group(handle.number)
        if size + group.total_byte_size > _BYTES_PER_TASK:
            tasks.append((row, []))
            size = 0
        tasks[-1][1].append(handle)
        row, size = row + group.num_rows, size + group.total_byte_size
    return tasks


def _sampled(phrases: pl.DataFrame) -> pl.DataFrame:
    """Keep each document's distinct phrases, or if it has many, those with the lowest hashes."""
    share = _SAMPLED_PHRASES / pl.len().over("document")
    return phrases.unique().filter(pl.col("phrase") / 2.0**64 <= share)


def _perhaps_seen(seen: NDArray[np.uint8], phrases: pl.DataFrame) -> pl.DataFrame:
    """Keep each document's distinct phrases that the Bloom filter may hold."""
    byte, bit = _filter_bits(phrases["phrase"].to_numpy())
    return phrases.filter(seen.take(byte) & bit > 0).unique()


def _filter_bits(phrases: Keys) -> tuple[Ints, NDArray[np.uint8]]:
    # The low bits, since sampling favours hashes whose high bits are 0.
    bits = phrases.view(np.int64) & (1 << _FILTER_BITS) - 1
    return bits >> 3, np.uint8(1) << (bits & 7).astype(np.uint8)


def _hash_documents(
    rows: pa.Table, numbers: Ints, choose: Callable[[pl.DataFrame], pl.DataFrame]
) -> _Hashed:
    words, offsets = _hash_words(pl.Series(rows["cleaned"]))
    is_long: Mask = np.diff(offsets) >= MIN_WORDS
    if not is_long.any():
        return _Hashed(_DOCUMENTS.empty_table(), _PHRASES.empty_table(), len(rows))
    numbers, counts = numbers[is_long], np.diff(offsets)[is_long] - _PHRASE_WORDS + 1
    size = len(words) - _PHRASE_WORDS + 1
    runs = pl.DataFrame({str(n): words[n : n + size] for n in range(_PHRASE_WORDS)})
    hashes = runs.hash_rows().to_numpy()[ranges(offsets[:-1][is_long], counts)]
    chosen = choose(pl.DataFrame({"document": np.repeat(numbers, counts), "phrase": hashes}))
    owners = np.searchsorted(numbers, chosen["document"].to_numpy())
    documents = [
        numbers,
        np.add.reduceat(hashes, offsets_of(counts)[:-1]),
        np.bincount(owners, minlength=len(numbers)),
        *rows.drop_columns("cleaned").filter(is_long).columns,
    ]
    return _Hashed(
        pa.table(documents, schema=_DOCUMENTS), chosen.to_arrow(), len(rows) - len(numbers)
    )


def _hash_words(texts: pl.Series) -> tuple[Keys, Ints]:
    """Hash each run of letters and digits, whatever its case, and give each text's first word.

    In scripts that are written without spaces, each character is a word.

    >>> words, offsets = _hash_words(pl.Series(["No fever, no", "", "无发热"]))
    >>> offsets.tolist(), bool(words[0] == words[2])
    ([0, 3, 3, 6], True)
    """
    if texts.str.len_bytes().sum() != texts.str.len_chars().sum():
        texts = texts.str.normalize("NFC").str.to_lowercase()
        texts = texts.str.replace_all(_WIDE_MARK, " ").str.replace_all(_UNSPACED, " $0 ")
    batch = Texts((texts + " ").to_arrow())
    folded = batch.utf8.tobytes().translate(_FOLDED)
    edges = np.flatnonzero(np.diff(np.frombuffer(folded, np.uint8) > 0, prepend=False))
    starts, ends = edges[::2], edges[1::2]
    buffers = [
        None,
        pa.py_buffer(offsets_of(ends - starts)),
        pa.py_buffer(folded.replace(b"\0", b"")),
    ]
    words = pa.Array.from_buffers(pa.large_binary(), len(starts), buffers)
    return pl.Series(words).hash().to_numpy(), np.searchsorted(starts, batch.byte_offsets)


class _ScratchTable(ExitStack):
    """Writes small tables to a Parquet file in large row groups, which keeps its footer small."""

    def __init__(self, path: Path, schema: pa.Schema) -> None:
        super().__init__()
        self._waiting: list[pa.Table] = []
        self._rows = 0
        writer = pq.ParquetWriter(path, schema, use_dictionary=["document"], compression="none")
        self._writer = self.enter_context(writer)
        self.callback(self._flush)

    def append(self, table: pa.Table) -> None:
        self._waiting.append(table)
        self._rows += len(table)
        if self._rows >= _ROWS_PER_GROUP:
            self._flush()

    def _flush(self) -> None:
        if self._rows:
            self._writer.write_table(pa.concat_tables(self._waiting))
        self._waiting, self._rows = [], 0


def _match(folder: Path, compute: Compute) -> Iterator[pa.Table]:
    """Run `_MATCHING` on the folder's tables, and yield its pairs in the corpus's order."""
    pa.default_memory_pool().release_unused()
    free = compute.memory - psutil.Process().memory_info().rss - _UNCOUNTED_BYTES
    least, most = (each * compute.threads for each in _DUCKDB_BYTES)
    settings: dict[str, str | bool | int | float | list[str]] = {
        "threads": compute.threads,
        "memory_limit": f"{min(max(free, least), most)}B",
        "allocator_flush_threshold": "16MB",
        "allocator_bulk_deallocation_flush_threshold": "16MB",
        "temp_directory": str(folder / "spilled"),
        "preserve_insertion_order": False,
        "autoinstall_known_extensions": False,
    }
    with duckdb.connect(config=settings) as database:
        database.execute("SET enable_progress_bar = false")
        for file in folder.glob("*.parquet"):
            table = database.read_parquet(glob.escape(str(file)), hive_partitioning=False)
            table.create_view(file.stem)
        try:
            for batch in database.sql(_MATCHING).to_arrow_reader(_ROWS_PER_GROUP):
                yield pa.table(batch.columns, schema=COPIES_SCHEMA)
        except (duckdb.OutOfMemoryException, duckdb.IOException) as error:
            raise TokenloomError(
                f"The search for copies ran out of memory, or of disk space in {folder.parent}. "
                "Give it a larger memory budget, or free some space."
            ) from error
