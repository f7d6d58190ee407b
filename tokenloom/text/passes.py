"""The two passes over a corpus: the first splits and counts, and the second gives ids.

Between them the batches wait in memory, or in a file, so that nothing is read or cleaned twice.
"""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenloom.collated.dataset import TRAINING_SPLIT
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError, TokenloomWarning
from tokenloom.text.cleaned import POSITIONS, Cleaned, Ints, Ragged, offsets_of
from tokenloom.text.cleaning import clean
from tokenloom.text.config import PreprocessConfiguration
from tokenloom.text.counting import TokenCounter
from tokenloom.text.documents import Documents
from tokenloom.text.encoded import DOCUMENTS_SCHEMA, WORDS_SCHEMA, Encoded, main_level
from tokenloom.text.segmenting import Words, split_words
from tokenloom.text.spool import Spool
from tokenloom.text.vocabulary import Vocabulary, ids_of, learn_vocabulary

CHARACTERS_PER_BATCH = 1 << 18


@dataclass(frozen=True)
class _Counted:
    """A batch, with counts from its training documents alone."""

    documents: Cleaned
    training_documents: int
    characters: dict[str, int]
    words: pa.Table
    distinct_words: pa.Array
    word_counts: Ints


def clean_batch(config: PreprocessConfiguration, batch: Documents) -> Cleaned:
    splits = batch.splits or [None] * len(batch.ids)
    columns = [pa.array(batch.ids, pa.string()), pa.array(splits, pa.string())]
    return Cleaned(
        pa.table([*columns, *clean(batch.texts, config).columns], schema=DOCUMENTS_SCHEMA)
    )


def encode(
    batches: Iterable[Documents | Cleaned],
    config: PreprocessConfiguration,
    vocab: Vocabulary | None,
    compute: Compute,
    spool: Spool,
) -> Iterator[Encoded]:
    """One part for each batch, and an empty one if there are none. All share the vocabularies."""
    _check_supplied(vocab)
    if callable(config.tokenizer_name):  # the user's code need not be safe for threads
        compute = replace(compute, threads=1)
    numbers = spool.another()
    words, characters = TokenCounter(numbers), Counter[str]()
    documents = training_documents = 0
    for counted in compute.stream(partial(_count, config), batches):
        words.add(counted.distinct_words, counted.word_counts)
        spool.write({"documents": counted.documents.table, "word": counted.words})
        characters.update(counted.characters)
        documents += len(counted.documents)
        training_documents += counted.training_documents
    if documents and not training_documents and vocab is None:
        raise TokenloomError(
            f'No document has "{TRAINING_SPLIT}" in the column "{config.split_column}", so no '
            "vocabulary can be learned. Mark the training documents, or remove split_column."
        )

    words.merge()
    vocabularies = {
        level: _vocabulary(config, level, *_as_arrays(counts), vocab)[0]
        for level, counts in (("byte", _byte_counts(characters)), ("character", characters))
    }
    vocabularies["word"], ids = _vocabulary(config, "word", words.strings, words.counts, vocab)
    del words
    if not documents:
        empty = {"word": WORDS_SCHEMA.empty_table()}
        yield Encoded(config, Cleaned(DOCUMENTS_SCHEMA.empty_table()), empty, vocabularies)
    for tables, own in zip(spool.read(), numbers.read(), strict=True):
        tokens = {"word": _relabel(tables["word"], ids[own["numbers"]["number"].to_numpy()])}
        yield Encoded(config, Cleaned(tables["documents"]), tokens, vocabularies)


def _check_supplied(vocab: object) -> None:
    if vocab is None:
        return
    if not isinstance(vocab, Vocabulary):
        raise TokenloomError(
            'vocab must be a Vocabulary, such as bundle.levels["word"].vocabulary.'
        )
    if len(vocab.token_to_id_map) < len(vocab):
        raise TokenloomError("The supplied vocabulary lists a string twice, so its id is unclear.")


def _count(config: PreprocessConfiguration, batch: Documents | Cleaned) -> _Counted:
    documents = batch if isinstance(batch, Cleaned) else clean_batch(config, batch)
    trains = training_mask(config, documents)
    points = _of_training(Ragged(documents.code_points(), offsets_of(documents.lengths)), trains)
    by_point = np.bincount(points)
    present = np.flatnonzero(by_point)
    characters = dict(zip(map(chr, present.tolist()), by_point[present].tolist(), strict=True))

    words = split_words(documents, config)
    tokens = Ragged(words.tokens.indices.to_numpy(), words.offsets)
    counts = np.bincount(_of_training(tokens, trains), minlength=len(words.tokens.dictionary))
    raw = documents.raw_spans(words.starts, words.ends, words.offsets)
    per_word = (tokens.values, words.starts, words.ends, *raw.T)
    columns = [
        *(Ragged(values, words.offsets).to_arrow() for values in per_word),
        *(_first_words(config, documents, words, level) for level in ("sentence", "paragraph")),
    ]
    table = pa.table(columns, schema=WORDS_SCHEMA)
    return _Counted(
        documents, int(trains.sum()), characters, table, words.tokens.dictionary, counts
    )


def training_mask(config: PreprocessConfiguration, documents: Cleaned) -> NDArray[np.bool_]:
    if config.split_column is None:
        return np.ones(len(documents), np.bool_)
    trains = pc.equal(documents.table["split"], TRAINING_SPLIT).fill_null(False)
    return np.asarray(trains.to_numpy(), np.bool_)


def _of_training(ragged: Ragged, trains: NDArray[np.bool_]) -> Ints:
    if trains.all():
        return ragged.values
    return ragged.values[np.repeat(trains, np.diff(ragged.offsets))]


def _first_words(
    config: PreprocessConfiguration, documents: Cleaned, words: Words, level: str
) -> pa.Array:
    """A break inside a word counts after it, and breaks with no word between them are one."""
    if not getattr(config, f"record_{level}_offsets"):
        return pa.nulls(len(documents), POSITIONS)
    origins = offsets_of(documents.lengths + 1)
    starts = Ragged(words.starts, words.offsets).shifted(origins)
    opens = np.zeros(len(starts) + 1, np.bool_)
    opens[words.offsets] = True
    opens[starts.searchsorted(documents.lists(f"{level}_breaks").shifted(origins))] = True
    firsts = np.flatnonzero(opens[:-1])
    offsets = firsts.searchsorted(words.offsets)
    return Ragged(Ragged(firsts, offsets).shifted(-words.offsets), offsets).to_arrow()


def _relabel(table: pa.Table, new_of_old: Ints) -> pa.Table:
    tokens, offsets = Ragged.from_arrow(table["tokens"])
    return table.set_column(0, "tokens", Ragged(new_of_old.take(tokens), offsets).to_arrow())


def _byte_counts(characters: Counter[str]) -> Counter[str]:
    counts = Counter[str]()
    for character, count in characters.items():
        for byte in character.encode().decode("latin-1"):
            counts[byte] += count
    return counts


def _as_arrays(counts: Counter[str]) -> tuple[pa.Array, Ints]:
    return pa.array(list(counts), pa.large_string()), np.array(list(counts.values()), np.int64)


def _vocabulary(
    config: PreprocessConfiguration,
    level: str,
    strings: pa.Array,
    counts: Ints,
    supplied: Vocabulary | None,
) -> tuple[Vocabulary, Ints]:
    """The level's vocabulary, and the id in it of each of the strings."""
    if level != main_level(config):
        return learn_vocabulary(strings, counts, config.special_tokens)
    if supplied is not None:
        ids = ids_of(strings.to_pylist(), supplied)
        unknown = counts[ids == supplied.special_tokens.get("unk", -1)].sum()
        if 2 * unknown > counts.sum():
            message = (
                f"The supplied vocabulary lacks {unknown / counts.sum():.0%} of the tokens. "
                f"Check that it is for the {level} level, and for these cleaning settings."
            )
            warnings.warn(message, TokenloomWarning, stacklevel=2)
        return supplied, ids
    return learn_vocabulary(strings, counts, config.special_tokens, config.minimum_token_frequency)
