"""The first pass over a corpus: clean, tokenize and count each batch, here or on a cluster."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from threading import Lock

import numpy as np
import pyarrow as pa

from tokenloom.io.spill import KeptTable, SpillStore, read_table
from tokenloom.support.arrays import Ragged, offsets_of
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.text.cleaned import Cleaned
from tokenloom.text.config import PreprocessConfiguration, config_as_json, with_tokenizer_paths
from tokenloom.text.documents import Documents
from tokenloom.text.encoded import DOCUMENTS_SCHEMA
from tokenloom.text.passes.encoders import SubwordEncoder, WordEncoder
from tokenloom.text.passes.learning import clean_batch, count_training, training_mask
from tokenloom.text.stored import RowGroup
from tokenloom.text.subword_options import FilesSpec
from tokenloom.text.vocabulary import Vocabulary

InputBatch = Documents | RowGroup  # raw documents, or cleaned ones in a project's documents.parquet
Encoder = WordEncoder | SubwordEncoder
Tables = Mapping[str, KeptTable]

_RAW_SCHEMA = pa.schema({"id": pa.string(), "text": pa.large_string(), "split": pa.string()})
_LOADING = Lock()


def new_encoder(
    config: PreprocessConfiguration, vocab: Vocabulary | None, store: SpillStore, spare_memory: int
) -> Encoder:
    if config.subword:
        return SubwordEncoder(config, config.subword, vocab, spare_memory)
    return WordEncoder(config, vocab, store)


def first_pass(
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
    tokens = encoder.tokenize(documents, is_training)
    return {
        "documents": documents.table,
        "tokens": tokens.table,
        "counts": tokens.counts,
        "characters": pa.table({"point": present, "count": by_point[present]}),
        "training": pa.table({"trains": is_training}),
    }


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
    if isinstance(encoder, SubwordEncoder) and _key(job.config) + encoder.fingerprint != job.key:
        raise TokenloomError(
            f"A worker's copy of the tokenizer {encoder.description['source']} differs from this "
            "machine's, so its ids would too. Put the tokenizer's files where all of them can "
            "read them, and give that path as the source."
        )
    return encoder


def _key(config: PreprocessConfiguration) -> str:
    return json.dumps(config_as_json(config))
