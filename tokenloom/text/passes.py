"""The two passes over a corpus: the first splits and counts, and the second gives ids.

Between them the batches wait in memory, or in a file, so that nothing is read or cleaned twice.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.text.breaks_later import with_breaks, with_raw_text, without_breaks
from tokenloom.text.cleaned import Cleaned, Ints, Ragged, offsets_of
from tokenloom.text.cleaning import clean
from tokenloom.text.config import PreprocessConfiguration
from tokenloom.text.documents import Documents
from tokenloom.text.encoded import CHARACTERS_PER_BATCH, DOCUMENTS_SCHEMA, SCHEMAS, Encoded
from tokenloom.text.learning import (
    Split,
    choose_vocabulary,
    count_training,
    no_training_documents,
    relabel,
    training_mask,
)
from tokenloom.text.spool import Spool
from tokenloom.text.subword_pass import SubwordPass
from tokenloom.text.vocabulary import Vocabulary
from tokenloom.text.word_pass import WordPass

__all__ = ["CHARACTERS_PER_BATCH", "clean_batch", "encode", "with_words"]


@dataclass(frozen=True)
class _Counted:
    """A batch, with counts from its training documents alone."""

    documents: Cleaned
    training_documents: int
    characters: dict[str, int]
    split: Split


def clean_batch(config: PreprocessConfiguration, batch: Documents) -> Cleaned:
    splits = batch.splits or [None] * len(batch.ids)
    columns = [pa.array(batch.ids, pa.string()), pa.array(splits, pa.string())]
    cleaned = clean(batch.texts, config)
    return Cleaned(pa.table([*columns, *cleaned.columns], schema=DOCUMENTS_SCHEMA))


def encode(
    batches: Iterable[Documents | Cleaned],
    config: PreprocessConfiguration,
    vocab: Vocabulary | None,
    compute: Compute,
    spool: Spool,
    *,
    breaks_later: bool = False,
) -> Iterator[Encoded]:
    """One part for each batch, and an empty one if there are none. All share the vocabularies."""
    _check_supplied(vocab)
    if callable(config.tokenizer_name):  # the user's code need not be safe for threads
        compute = replace(compute, threads=1)
    job = (
        SubwordPass(config, config.subword, vocab)
        if config.subword
        else WordPass(config, vocab, spool)
    )
    characters, documents, training_documents = Counter[str](), 0, 0
    for counted in compute.stream(partial(_count, config, job, breaks_later), batches):
        job.add(counted.split)
        spool.write({"documents": counted.documents.table, "tokens": counted.split.table})
        characters.update(counted.characters)
        documents += len(counted.documents)
        training_documents += counted.training_documents
    if documents and job.learns and not training_documents:
        raise no_training_documents(config)

    vocabularies = {
        level: choose_vocabulary(config, level, *_as_arrays(counts), vocab)[0]
        for level, counts in (("byte", _byte_counts(characters)), ("character", characters))
    }
    vocabularies[job.level], relabellings = job.finish()
    tokenizer = job.description if isinstance(job, SubwordPass) else None

    def part(documents: pa.Table, tokens: pa.Table) -> Encoded:
        return Encoded(config, Cleaned(documents), {job.level: tokens}, vocabularies, tokenizer)

    if not documents:
        yield part(DOCUMENTS_SCHEMA.empty_table(), SCHEMAS[job.level].empty_table())
    for tables, ids in zip(spool.read(), relabellings, strict=False):
        yield part(tables["documents"], relabel(tables["tokens"], ids))


def with_words(source: Encoded) -> Encoded:
    """A subword bundle's tables and those of its words, whose vocabulary is learned from it."""
    job, tables = WordPass(source.config, None, Spool()), []
    for batch in source.in_batches():
        documents = with_breaks(batch.documents, source.config)
        split = job.split(documents, training_mask(source.config, documents))
        job.add(split)
        tables.append(split.table)
    vocabulary, relabellings = job.finish()
    words = pa.concat_tables(map(relabel, tables, relabellings))
    vocabularies = {**source.vocabularies, "word": vocabulary}
    return replace(source, tokens={**source.tokens, "word": words}, vocabularies=vocabularies)


def _check_supplied(vocab: object) -> None:
    if vocab is None:
        return
    if not isinstance(vocab, Vocabulary):
        raise TokenloomError("vocab must be a Vocabulary, such as that of a bundle's level.")
    if len(vocab.token_to_id_map) < len(vocab):
        raise TokenloomError("The supplied vocabulary lists a string twice, so its id is unclear.")


def _count(
    config: PreprocessConfiguration,
    job: WordPass | SubwordPass,
    breaks_later: bool,
    batch: Documents | Cleaned,
) -> _Counted:
    if isinstance(batch, Cleaned):
        documents = batch
    elif breaks_later:
        documents = with_raw_text(clean_batch(without_breaks(config), batch), batch)
    else:
        documents = clean_batch(config, batch)
    trains = training_mask(config, documents)
    by_point = count_training(
        Ragged(documents.code_points(), offsets_of(documents.lengths)), trains
    )
    present = np.flatnonzero(by_point)
    characters = dict(zip(map(chr, present.tolist()), by_point[present].tolist(), strict=True))
    return _Counted(documents, int(trains.sum()), characters, job.split(documents, trains))


def _byte_counts(characters: Counter[str]) -> Counter[str]:
    counts = Counter[str]()
    for character, count in characters.items():
        for byte in character.encode().decode("latin-1"):
            counts[byte] += count
    return counts


def _as_arrays(counts: Counter[str]) -> tuple[pa.Array, Ints]:
    return pa.array(list(counts), pa.large_string()), np.array(list(counts.values()), np.int64)
