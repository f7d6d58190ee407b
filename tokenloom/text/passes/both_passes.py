"""The two passes over a corpus: the first tokenizes and counts, and the second gives the ids.

Ids depend on the counts of the whole corpus. Between the passes, the batches wait in a spill store,
so that nothing is read or cleaned twice. The end of this file runs the first pass on a cluster.
"""

import hashlib
import json
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from threading import Lock

import numpy as np
import pyarrow as pa

from tokenloom.io.spill import KeptTable, SpillStore, read_table
from tokenloom.support.arrays import Ints, Ragged, offsets_of
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.text.cleaned import Cleaned
from tokenloom.text.cleaning.steps import clean_batch, with_breaks
from tokenloom.text.config import PreprocessConfiguration, config_as_json, with_tokenizer_paths
from tokenloom.text.documents import Documents
from tokenloom.text.encoded import DOCUMENTS_SCHEMA, SCHEMAS, Encoded
from tokenloom.text.passes.encoders import Encoder, WordEncoder, new_encoder
from tokenloom.text.stored import RowGroup
from tokenloom.text.subword_options import FilesSpec
from tokenloom.text.vocabulary import (
    Vocabulary,
    choose_vocabulary,
    count_training,
    no_training_documents,
    training_mask,
)

InputBatch = Documents | RowGroup  # raw documents, or cleaned ones in a project's documents.parquet
Tables = Mapping[str, KeptTable]

_RAW_SCHEMA = pa.schema({"id": pa.string(), "text": pa.large_string(), "split": pa.string()})
_LOADING = Lock()


def encode(
    batches: Iterable[InputBatch],
    config: PreprocessConfiguration,
    compute: Compute,
    store: SpillStore,
    vocab: Vocabulary | None = None,
    defer_breaks: bool = False,
) -> Iterator[Encoded]:
    """Clean and tokenize the batches, and yield each with its final token ids.

    All share the vocabularies, and no documents give one empty batch. `vocab` replaces the learned
    one of the main level. See `cleaning.steps.clean_batch` for `defer_breaks`.
    """
    _check_supplied(vocab)
    if callable(config.tokenizer_name):  # the user's code need not be safe for threads
        compute = replace(compute, threads=1)
    encoder = new_encoder(config, vocab, store, compute.spare_memory)
    characters, document_count, training_count = Counter[str](), 0, 0
    waiting = deque[tuple[KeptTable, KeptTable]]()
    for tables in _first_pass(batches, config, encoder, compute, store, defer_breaks):
        waiting.append((tables["documents"], tables["tokens"]))
        encoder.add_counts(read_table(tables["counts"]))
        points, counts = read_table(tables["characters"]).to_pydict().values()
        characters.update(dict(zip(map(chr, points), counts, strict=True)))
        is_training = read_table(tables["training"])["trains"].combine_chunks()
        document_count += len(is_training)
        training_count += is_training.true_count
    if document_count and encoder.learns and not training_count:
        raise no_training_documents(config)

    vocabularies = _lower_vocabularies(config, characters, vocab)
    vocabularies[encoder.level], id_maps = encoder.finish()

    def part(documents: pa.Table, tokens: pa.Table) -> Encoded:
        levels = {encoder.level: tokens}
        return Encoded(config, Cleaned(documents), levels, vocabularies, encoder.description)

    if not document_count:
        yield part(DOCUMENTS_SCHEMA.empty_table(), SCHEMAS[encoder.level].empty_table())
    while waiting:  # the second pass
        cleaned, tokens = map(read_table, waiting.popleft())
        yield part(cleaned, _relabel(tokens, next(id_maps)))


def _first_pass(
    batches: Iterable[InputBatch],
    config: PreprocessConfiguration,
    encoder: Encoder,
    compute: Compute,
    store: SpillStore,
    defer_breaks: bool,
) -> Iterator[Tables]:
    """Yield the tables of `_tokenize_batch` for each batch, in order. Open them with `read_table`.

    The two that the second pass needs are put in `store`, or stay in the files that workers wrote.
    """
    if _uses_cluster(config, compute):
        config = with_tokenizer_paths(config, Path.absolute)  # workers have a folder of their own
        key = _key(config) + encoder.fingerprint
        yield from _on_cluster(compute, _WorkerJob(key, config, compute.spare_memory), key, batches)
        return
    work = partial(_tokenize_batch, config, encoder, defer_breaks)
    for number, tables in enumerate(compute.stream(work, batches)):
        kept = store.keep(f"batch-{number}", documents=tables["documents"], tokens=tables["tokens"])
        yield {**tables, **kept}


def _tokenize_batch(
    config: PreprocessConfiguration, encoder: Encoder, defer_breaks: bool, batch: InputBatch
) -> Tables:
    """Clean and tokenize a batch. Count the tokens and characters of its training documents."""
    if isinstance(batch, RowGroup):
        documents = Cleaned(batch.read(DOCUMENTS_SCHEMA))
    else:
        documents = clean_batch(config, batch, defer_breaks)
    is_training = training_mask(config, documents)
    by_point = count_training(
        Ragged(documents.code_points(), offsets_of(documents.lengths)), is_training
    )
    present = np.flatnonzero(by_point)
    tokens, counts = encoder.tokenize(documents, is_training)
    return {
        "documents": documents.table,
        "tokens": tokens,
        "counts": counts,
        "characters": pa.table({"point": present, "count": by_point[present]}),
        "training": pa.table({"trains": is_training}),
    }


def _relabel(table: pa.Table, new_of_old: Ints | None) -> pa.Table:
    """Replace the provisional ids in a table of tokens by the final ones. None leaves them."""
    if new_of_old is None:
        return table
    tokens, offsets = Ragged.from_arrow(table["tokens"])
    return table.set_column(0, "tokens", Ragged(new_of_old.take(tokens), offsets).to_arrow())


def _check_supplied(vocab: object) -> None:
    if vocab is None:
        return
    if not isinstance(vocab, Vocabulary):
        raise TokenloomError("vocab must be a Vocabulary, such as that of a bundle's level.")
    if len(vocab.token_to_id_map) < len(vocab):
        raise TokenloomError("The supplied vocabulary lists a string twice, so its id is unclear.")


def _lower_vocabularies(
    config: PreprocessConfiguration, characters: Counter[str], vocab: Vocabulary | None
) -> dict[str, Vocabulary]:
    """Choose the vocabularies of bytes and of characters, from the counts of the characters."""
    bytes_ = Counter[str]()
    for character, count in characters.items():
        for byte in character.encode().decode("latin-1"):
            bytes_[byte] += count
    vocabularies = {}
    for level, seen in (("byte", bytes_), ("character", characters)):
        strings, counts = pa.array([*seen], pa.large_string()), np.fromiter(seen.values(), np.int64)
        vocabularies[level], _ = choose_vocabulary(config, level, strings, counts, vocab)
    return vocabularies


def with_words(source: Encoded) -> Encoded:
    """Add the table of words to a subword bundle's tables, with a vocabulary learned from them."""
    encoder, tables = WordEncoder(source.config, None, SpillStore()), []
    for batch in source.in_batches():
        documents = with_breaks(batch.documents, source.config)
        tokens, counts = encoder.tokenize(documents, training_mask(source.config, documents))
        encoder.add_counts(counts)
        tables.append(tokens)
    vocabulary, id_maps = encoder.finish()
    words = pa.concat_tables(map(_relabel, tables, id_maps))
    vocabularies = {**source.vocabularies, "word": vocabulary}
    return replace(source, tokens={**source.tokens, "word": words}, vocabularies=vocabularies)


def cleaned_with_raw_text(
    config: PreprocessConfiguration, batches: Iterable[Documents], compute: Compute
) -> Iterator[pa.Table]:
    """Only clean the batches, as a project does first. Each table keeps the raw text too."""
    work = partial(_clean, config)
    if _uses_cluster(config, compute):
        results = _on_cluster(compute, work, _key(config), batches)
    else:
        results = compute.stream(work, batches)
    return (read_table(tables["documents"]) for tables in results)


def _clean(config: PreprocessConfiguration, batch: InputBatch) -> Tables:
    assert isinstance(batch, Documents)
    raw = pa.array(batch.texts, pa.large_string())
    return {"documents": clean_batch(config, batch).table.add_column(2, "text", raw)}


def _uses_cluster(config: PreprocessConfiguration, compute: Compute) -> bool:
    """A function or a loaded tokenizer exists in this process alone, so its work stays here."""
    named = not config.subword or isinstance(config.subword.source, str | Path | FilesSpec)
    return bool(
        compute.cluster and compute.scratch and named and not callable(config.tokenizer_name)
    )


def _on_cluster(
    compute: Compute, work: Callable[[InputBatch], Tables], key: str, batches: Iterable[InputBatch]
) -> Iterator[Tables]:
    """Run `work` on each batch, on the workers. Texts and results go through the scratch folder.

    A result is named by a hash of `key` and its batch, so a run after a crash reuses it.
    """
    assert compute.cluster is not None
    assert compute.scratch is not None
    store = SpillStore(compute.scratch, compression="lz4")

    def task(number: int, batch: InputBatch) -> tuple[str, RowGroup | KeptTable]:
        digest = hashlib.sha256(key.encode())
        source: KeptTable = batch
        if isinstance(batch, RowGroup):
            digest.update(batch.fingerprint.encode())
        else:
            columns = [batch.ids, batch.texts, batch.splits or [None] * len(batch.ids)]
            raw = pa.record_batch(columns, schema=_RAW_SCHEMA)
            digest.update(raw.serialize())
            source = store.keep(f"input-{number}", documents=pa.table(raw))["documents"]
        return f"batch-{number}-{digest.hexdigest()[:32]}", source

    tasks = (task(number, batch) for number, batch in enumerate(batches))
    results = compute.cluster.run(partial(_run_task, work, store), tasks, compute.scratch)
    for number, result in enumerate(results):
        store.discard(f"input-{number}")
        yield result


def _run_task(
    work: Callable[[InputBatch], Tables], store: SpillStore, task: tuple[str, RowGroup | KeptTable]
) -> Tables:
    name, batch = task
    if finished := store.find(name):
        return finished
    if not isinstance(batch, RowGroup):
        batch = Documents(*read_table(batch).to_pydict().values())
    return store.keep(name, **work(batch))


@dataclass(frozen=True)
class _WorkerJob:
    """`_tokenize_batch` on a worker. Copies with one key are equal, so they share one encoder."""

    key: str
    config: PreprocessConfiguration = field(compare=False)
    spare_memory: int = field(compare=False)

    def __call__(self, batch: InputBatch) -> Tables:
        with _LOADING:
            encoder = _worker_encoder(self)
        return _tokenize_batch(self.config, encoder, False, batch)


@lru_cache(maxsize=2)  # a project runs up to two jobs at once
def _worker_encoder(job: _WorkerJob) -> Encoder:
    encoder = new_encoder(job.config, None, SpillStore(), job.spare_memory)
    if encoder.description and _key(job.config) + encoder.fingerprint != job.key:
        raise TokenloomError(
            f"A worker's copy of the tokenizer {encoder.description['source']} differs from this "
            "machine's, so its ids would too. Put the tokenizer's files where all of them can "
            "read them, and give that path as the source."
        )
    return encoder


def _key(config: PreprocessConfiguration) -> str:
    return json.dumps(config_as_json(config))
