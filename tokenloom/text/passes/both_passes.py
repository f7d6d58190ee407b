"""The two passes over a corpus: the first tokenizes and counts, and the second gives the ids.

Ids depend on the counts of the whole corpus. Between the passes, the batches wait in a spill store,
so that nothing is read or cleaned twice.
"""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tokenloom.io.spill import KeptTable, SpillStore, read_table
from tokenloom.support.arrays import Ints
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.text.cleaned import Cleaned
from tokenloom.text.config import PreprocessConfiguration
from tokenloom.text.encoded import DOCUMENTS_SCHEMA, SCHEMAS, Encoded
from tokenloom.text.passes.encoders import SubwordEncoder, WordEncoder
from tokenloom.text.passes.first_pass import InputBatch, first_pass, new_encoder
from tokenloom.text.passes.learning import (
    choose_vocabulary,
    no_training_documents,
    relabel,
    training_mask,
    with_breaks,
)
from tokenloom.text.vocabulary import Vocabulary


def encode(
    batches: Iterable[InputBatch],
    config: PreprocessConfiguration,
    vocab: Vocabulary | None,
    compute: Compute,
    store: SpillStore,
    *,
    defer_breaks: bool = False,
) -> Iterator[Encoded]:
    """Yield each batch with its token ids, or one empty part if there are no documents.

    All parts share the vocabularies. `vocab`, if given, replaces the learned one of the main level.
    See `clean_batch` for `defer_breaks`.
    """
    _check_supplied(vocab)
    if callable(config.tokenizer_name):  # the user's code need not be safe for threads
        compute = replace(compute, threads=1)
    encoder = new_encoder(config, vocab, store, compute.spare_memory)
    characters, documents, training_documents = Counter[str](), 0, 0
    waiting = deque[tuple[KeptTable, KeptTable]]()
    for tables in first_pass(batches, config, encoder, compute, store, defer_breaks):
        waiting.append((tables["documents"], tables["tokens"]))
        encoder.add_counts(read_table(tables["counts"]))
        points, counts = read_table(tables["characters"]).to_pydict().values()
        characters.update(dict(zip(map(chr, points), counts, strict=True)))
        is_training = read_table(tables["training"])["trains"].combine_chunks()
        documents += len(is_training)
        training_documents += is_training.true_count
    if documents and encoder.learns and not training_documents:
        raise no_training_documents(config)

    vocabularies = {
        level: choose_vocabulary(config, level, *_as_arrays(counts), vocab)[0]
        for level, counts in (("byte", _byte_counts(characters)), ("character", characters))
    }
    vocabularies[encoder.level], id_maps = encoder.finish()
    tokenizer = encoder.description if isinstance(encoder, SubwordEncoder) else None

    def part(documents: pa.Table, tokens: pa.Table) -> Encoded:
        return Encoded(config, Cleaned(documents), {encoder.level: tokens}, vocabularies, tokenizer)

    if not documents:
        yield part(DOCUMENTS_SCHEMA.empty_table(), SCHEMAS[encoder.level].empty_table())
    while waiting:  # the second pass
        cleaned, tokens = map(read_table, waiting.popleft())
        yield part(cleaned, relabel(tokens, next(id_maps)))


def with_words(source: Encoded) -> Encoded:
    """Add the table of words to a subword bundle's tables, with a vocabulary learned from them."""
    encoder, tables = WordEncoder(source.config, None, SpillStore()), []
    for batch in source.in_batches():
        documents = with_breaks(batch.documents, source.config)
        tokens = encoder.tokenize(documents, training_mask(source.config, documents))
        encoder.add_counts(tokens.counts)
        tables.append(tokens.table)
    vocabulary, id_maps = encoder.finish()
    words = pa.concat_tables(map(relabel, tables, id_maps))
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
