"""The two passes over a corpus: the first splits and counts, and the second gives ids.

Between them the batches wait in memory, or in a file, so that nothing is read or cleaned twice.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tokenloom.support.arrays import Ints
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.text.cleaned import Cleaned
from tokenloom.text.config import PreprocessConfiguration
from tokenloom.text.encoded import DOCUMENTS_SCHEMA, SCHEMAS, Encoded
from tokenloom.text.passes.first_pass import Batch, Parcel, counted_batches, new_pass
from tokenloom.text.passes.learning import (
    choose_vocabulary,
    no_training_documents,
    relabel,
    training_mask,
    with_breaks,
)
from tokenloom.text.passes.spool import Spool
from tokenloom.text.passes.subword_pass import SubwordPass
from tokenloom.text.passes.word_pass import WordPass
from tokenloom.text.vocabulary import Vocabulary


def encode(
    batches: Iterable[Batch],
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
    job = new_pass(config, vocab, spool, compute.spare_memory)
    characters, documents, training_documents = Counter[str](), 0, 0
    for counted in counted_batches(batches, config, job, compute, breaks_later):
        job.add(counted["counts"])
        if isinstance(counted, Parcel):
            spool.hold(counted.only("documents", "tokens"))
        else:
            spool.write({name: counted[name] for name in ("documents", "tokens")})
        points, counts = counted["characters"].to_pydict().values()
        characters.update(dict(zip(map(chr, points), counts, strict=True)))
        trains = counted["training"]["trains"].combine_chunks()
        documents += len(trains)
        training_documents += trains.true_count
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
        job.add(split.counts)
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


def _byte_counts(characters: Counter[str]) -> Counter[str]:
    counts = Counter[str]()
    for character, count in characters.items():
        for byte in character.encode().decode("latin-1"):
            counts[byte] += count
    return counts


def _as_arrays(counts: Counter[str]) -> tuple[pa.Array, Ints]:
    return pa.array(list(counts), pa.large_string()), np.array(list(counts.values()), np.int64)
