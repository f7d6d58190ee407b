"""The first pass over a corpus: cleaning, splitting and counting batches, here or on a cluster."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from threading import Lock

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.io.spill import Column, SpillStore
from tokenloom.support.arrays import offsets_of
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.text.arrays import Ragged
from tokenloom.text.cleaned import Cleaned
from tokenloom.text.config import PreprocessConfiguration, config_as_json, with_tokenizer_paths
from tokenloom.text.documents import Documents
from tokenloom.text.encoded import DOCUMENTS_SCHEMA
from tokenloom.text.passes.learning import clean_batch, count_training, training_mask
from tokenloom.text.passes.spool import Spool, Tables
from tokenloom.text.passes.subword_pass import SubwordPass
from tokenloom.text.passes.word_pass import WordPass
from tokenloom.text.stored import RowGroup
from tokenloom.text.subword_options import FilesSpec
from tokenloom.text.vocabulary import Vocabulary

Batch = Documents | RowGroup
_RAW_SCHEMA = pa.schema({"id": pa.string(), "text": pa.large_string(), "split": pa.string()})


@dataclass(frozen=True)
class Parcel(Mapping[str, pa.Table]):
    """Tables that stay in their file until they are asked for."""

    packed: Mapping[str, Column]

    def __getitem__(self, name: str) -> pa.Table:
        return pa.ipc.open_stream(pa.py_buffer(self.packed[name][:])).read_all()

    def __iter__(self) -> Iterator[str]:
        return iter(self.packed)

    def __len__(self) -> int:
        return len(self.packed)

    def only(self, *names: str) -> "Parcel":
        return Parcel({name: self.packed[name] for name in names})


@dataclass(frozen=True)
class _Task:
    result: Path
    source: Mapping[str, Column] | RowGroup


def on_cluster(
    compute: Compute,
    work: Callable[[Batch], Tables],
    work_key: str,
    batches: Iterable[Batch],
) -> Iterator[Parcel]:
    """`work` on each batch, in order. What is kept under the same `work_key` is not done again."""
    assert compute.cluster is not None
    assert compute.scratch is not None
    folder = compute.scratch

    def task(number: int, batch: Batch) -> _Task:
        digest = hashlib.sha256(work_key.encode())
        source: Mapping[str, Column] | RowGroup
        if isinstance(batch, RowGroup):
            digest.update(batch.mark.encode())
            source = batch
        else:
            columns = [batch.ids, batch.texts, batch.splits or [None] * len(batch.ids)]
            packed = _packed(pa.table(columns, schema=_RAW_SCHEMA))
            digest.update(packed.data)
            source = SpillStore(folder).keep(f"input-{number}", documents=packed)
        return _Task(folder / f"batch-{number}-{digest.hexdigest()[:32]}", source)

    tasks = (task(number, batch) for number, batch in enumerate(batches))
    for number, result in enumerate(compute.cluster.run(partial(_run, work), tasks, folder)):
        (folder / f"input-{number}").unlink(missing_ok=True)
        yield Parcel(result)


def _run(work: Callable[[Batch], Tables], task: _Task) -> Mapping[str, Column]:
    shelf, name = SpillStore(task.result.parent), task.result.name
    if finished := shelf.find(name):
        return finished
    batch: Batch | Mapping[str, Column] = task.source
    if isinstance(batch, Mapping):
        batch = Documents(*Parcel(batch)["documents"].to_pydict().values())
    return shelf.keep(name, **{key: _packed(table) for key, table in work(batch).items()})


def _packed(table: pa.Table) -> NDArray[np.uint8]:
    packed = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_stream(packed, table.schema, options=options) as writer:
        writer.write_table(table)
    return np.frombuffer(packed.getvalue(), np.uint8)


Pass = WordPass | SubwordPass


def new_pass(
    config: PreprocessConfiguration, vocab: Vocabulary | None, spool: Spool, spare_memory: int
) -> Pass:
    if config.subword:
        return SubwordPass(config, config.subword, vocab, spare_memory)
    return WordPass(config, vocab, spool)


def count_batch(
    config: PreprocessConfiguration, job: Pass, breaks_later: bool, batch: Batch
) -> Tables:
    """A batch's documents and tokens, with counts from its training documents alone."""
    if isinstance(batch, RowGroup):
        documents = Cleaned(batch.read(DOCUMENTS_SCHEMA))
    else:
        documents = clean_batch(config, batch, breaks_later)
    trains = training_mask(config, documents)
    by_point = count_training(
        Ragged(documents.code_points(), offsets_of(documents.lengths)), trains
    )
    present = np.flatnonzero(by_point)
    split = job.split(documents, trains)
    return {
        "documents": documents.table,
        "tokens": split.table,
        "counts": split.counts,
        "characters": pa.table({"point": present, "count": by_point[present]}),
        "training": pa.table({"trains": trains}),
    }


_LOADING = Lock()


def cleaned_with_raw_text(
    config: PreprocessConfiguration, batches: Iterable[Documents], compute: Compute
) -> Iterator[pa.Table]:
    work = partial(_clean, config)
    if _uses_cluster(config, compute):
        return (each["documents"] for each in on_cluster(compute, work, _key(config), batches))
    return (each["documents"] for each in compute.stream(work, batches))


def counted_batches(
    batches: Iterable[Batch],
    config: PreprocessConfiguration,
    job: Pass,
    compute: Compute,
    breaks_later: bool,
) -> Iterator[Tables]:
    """The tables of `count_batch` for each batch."""
    if not _uses_cluster(config, compute):
        return compute.stream(partial(count_batch, config, job, breaks_later), batches)
    config = with_tokenizer_paths(config, Path.absolute)  # workers have a folder of their own
    key = _key(config) + job.fingerprint
    return on_cluster(compute, _Remote(key, config, compute.spare_memory), key, batches)


def _key(config: PreprocessConfiguration) -> str:
    return json.dumps(config_as_json(config))


def _clean(config: PreprocessConfiguration, batch: Batch) -> Tables:
    assert isinstance(batch, Documents)
    raw = pa.array(batch.texts, pa.large_string())
    return {"documents": clean_batch(config, batch).table.add_column(2, "text", raw)}


def _uses_cluster(config: PreprocessConfiguration, compute: Compute) -> bool:
    """A function or a loaded tokenizer exists in this process alone, so its work stays here."""
    named = not config.subword or isinstance(config.subword.source, str | Path | FilesSpec)
    return bool(
        compute.cluster and compute.scratch and named and not callable(config.tokenizer_name)
    )


@dataclass(frozen=True, eq=False)
class _Remote:
    """`count_batch` in a worker. Copies with one key are equal, and so share a loaded tokenizer."""

    key: str
    config: PreprocessConfiguration
    spare_memory: int

    def __call__(self, batch: Batch) -> Tables:
        with _LOADING:
            job = _loaded(self)
        return count_batch(self.config, job, False, batch)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Remote) and self.key == other.key


@lru_cache(maxsize=2)  # a project runs up to two jobs at once
def _loaded(remote: _Remote) -> Pass:
    job = new_pass(remote.config, None, Spool(), remote.spare_memory)
    if isinstance(job, SubwordPass) and _key(remote.config) + job.fingerprint != remote.key:
        raise TokenloomError(
            f"A worker's copy of the tokenizer {job.description['source']} differs from this "
            "machine's, so its ids would too. Put the tokenizer's files where all of them can "
            "read them, and give that path as the source."
        )
    return job
