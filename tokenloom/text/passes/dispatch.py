"""Where batches are worked on: on this machine's threads, or on a cluster."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from threading import Lock

import pyarrow as pa

from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.text.config import PreprocessConfiguration, config_as_json, with_tokenizer_paths
from tokenloom.text.documents import Documents
from tokenloom.text.passes.batch_cleaning import clean_batch
from tokenloom.text.passes.cluster_files import Batch, on_cluster
from tokenloom.text.passes.first_pass import Pass, count_batch, new_pass
from tokenloom.text.passes.spool import Spool, Tables
from tokenloom.text.passes.subword_pass import SubwordPass
from tokenloom.text.subword_options import FilesSpec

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
