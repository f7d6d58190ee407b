"""What the first pass does to each batch, on this machine's threads or on a cluster."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from threading import Lock

import numpy as np
import pyarrow as pa

from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.text.breaks_later import with_raw_text, without_breaks
from tokenloom.text.cleaned import Cleaned, Ragged, offsets_of
from tokenloom.text.cleaning import clean
from tokenloom.text.config import PreprocessConfiguration
from tokenloom.text.documents import Documents
from tokenloom.text.encoded import DOCUMENTS_SCHEMA
from tokenloom.text.learning import count_training, training_mask
from tokenloom.text.parcels import Batch, on_cluster
from tokenloom.text.spool import Spool, Tables
from tokenloom.text.stored import RowGroup
from tokenloom.text.subword_pass import SubwordPass
from tokenloom.text.subwords.options import FilesSpec
from tokenloom.text.vocabulary import Vocabulary
from tokenloom.text.word_pass import WordPass

Pass = WordPass | SubwordPass
_LOADING = Lock()


def new_pass(
    config: PreprocessConfiguration, vocab: Vocabulary | None, spool: Spool, spare_memory: int
) -> Pass:
    if config.subword:
        return SubwordPass(config, config.subword, vocab, spare_memory)
    return WordPass(config, vocab, spool)


def uses_cluster(config: PreprocessConfiguration, compute: Compute) -> bool:
    """A function or a loaded tokenizer exists in this process alone, so its work stays here."""
    named = not config.subword or isinstance(config.subword.source, str | Path | FilesSpec)
    return bool(
        compute.cluster and compute.scratch and named and not callable(config.tokenizer_name)
    )


def clean_batch(config: PreprocessConfiguration, batch: Documents) -> Cleaned:
    splits = batch.splits or [None] * len(batch.ids)
    columns = [pa.array(batch.ids, pa.string()), pa.array(splits, pa.string())]
    cleaned = clean(batch.texts, config)
    return Cleaned(pa.table([*columns, *cleaned.columns], schema=DOCUMENTS_SCHEMA))


def cleaned_with_raw_text(
    config: PreprocessConfiguration, batches: Iterable[Documents], compute: Compute
) -> Iterator[pa.Table]:
    work = partial(_clean, config)
    if uses_cluster(config, compute):
        return (each["documents"] for each in on_cluster(compute, work, _key(config), batches))
    return (each["documents"] for each in compute.stream(work, batches))


def counted_batches(
    batches: Iterable[Batch],
    config: PreprocessConfiguration,
    job: Pass,
    compute: Compute,
    breaks_later: bool,
) -> Iterator[Tables]:
    """The tables of `_count` for each batch."""
    if not uses_cluster(config, compute):
        return compute.stream(partial(_count, config, job, breaks_later), batches)
    if config.subword:  # workers have a working folder of their own
        config = config.model_copy(update={"subword": config.subword.relative_to(Path.cwd())})
    key = _key(config) + job.fingerprint
    return on_cluster(compute, _Remote(key, config, compute.spare_memory), key, batches)


def _key(config: PreprocessConfiguration) -> str:
    return json.dumps(config.as_json())


def _clean(config: PreprocessConfiguration, batch: Batch) -> Tables:
    assert isinstance(batch, Documents)
    raw = pa.array(batch.texts, pa.large_string())
    return {"documents": clean_batch(config, batch).table.add_column(2, "text", raw)}


def _count(config: PreprocessConfiguration, job: Pass, breaks_later: bool, batch: Batch) -> Tables:
    """A batch's documents and tokens, with counts from its training documents alone."""
    if isinstance(batch, RowGroup):
        documents = Cleaned(batch.read(DOCUMENTS_SCHEMA))
    elif breaks_later:
        documents = with_raw_text(clean_batch(without_breaks(config), batch), batch)
    else:
        documents = clean_batch(config, batch)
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


@dataclass(frozen=True, eq=False)
class _Remote:
    """`_count` in a worker. Copies with one key are equal, and so share a loaded tokenizer."""

    key: str
    config: PreprocessConfiguration
    spare_memory: int

    def __call__(self, batch: Batch) -> Tables:
        with _LOADING:
            job = _loaded(self)
        return _count(self.config, job, False, batch)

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
