"""What words and subwords share: cleaning a batch, counting, and choosing the vocabulary."""

import warnings
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.io.collated import TRAINING_SPLIT
from tokenloom.support.arrays import Ints, Mask, Ragged
from tokenloom.support.errors import TokenloomError, TokenloomWarning
from tokenloom.text.cleaned import Cleaned
from tokenloom.text.cleaning import clean
from tokenloom.text.config import PreprocessConfiguration, main_level
from tokenloom.text.documents import Documents
from tokenloom.text.encoded import DOCUMENTS_SCHEMA
from tokenloom.text.vocabulary import Vocabulary, ids_of, learn_vocabulary

_RAW = "raw"
_NO_BREAKS = {"record_sentence_offsets": False, "record_paragraph_offsets": False}


@dataclass(frozen=True)
class BatchTokens:
    """The tokens of a batch, with provisional ids, and how often each id occurs in training.

    Row n of `counts` is for id n. For words, whose provisional ids differ from batch to batch, it
    has the word's "string" too.
    """

    table: pa.Table
    counts: pa.Table


def clean_batch(
    config: PreprocessConfiguration, batch: Documents, defer_breaks: bool = False
) -> Cleaned:
    """Clean a batch of raw documents.

    Finding sentence and paragraph breaks takes a quarter of the time of a subword bundle, which may
    never need them. With `defer_breaks`, the raw text is kept for `with_breaks` to search later.
    """
    splits = batch.splits or [None] * len(batch.ids)
    columns = [pa.array(batch.ids, pa.string()), pa.array(splits, pa.string())]
    cleaned = clean(batch.texts, without_breaks(config) if defer_breaks else config)
    table = pa.table([*columns, *cleaned.columns], schema=DOCUMENTS_SCHEMA)
    if defer_breaks:
        table = table.append_column(_RAW, pa.array(batch.texts, pa.large_string()))
    return Cleaned(table)


def without_breaks(config: PreprocessConfiguration) -> PreprocessConfiguration:
    return config.model_copy(update=_NO_BREAKS)


def with_breaks(documents: Cleaned, config: PreprocessConfiguration) -> Cleaned:
    """Find the breaks that `clean_batch` deferred, if it did."""
    table = documents.table
    if _RAW not in table.column_names:
        return documents
    ids, splits, texts = (table[name].to_pylist() for name in ("document_id", "split", _RAW))
    return clean_batch(config, Documents(ids, texts, splits))


def training_mask(config: PreprocessConfiguration, documents: Cleaned) -> Mask:
    """Flag the training documents. Without a split column, that is all of them."""
    if config.split_column is None:
        return np.ones(len(documents), np.bool_)
    is_training = pc.equal(documents.table["split"], TRAINING_SPLIT).fill_null(False)
    return np.asarray(is_training.to_numpy(), np.bool_)


def no_training_documents(config: PreprocessConfiguration) -> TokenloomError:
    return TokenloomError(
        f'No document has "{TRAINING_SPLIT}" in the column "{config.split_column}", so no '
        "vocabulary can be learned. Mark the training documents, or remove split_column."
    )


def count_training(numbers: Ragged, is_training: Mask, size: int = 0) -> Ints:
    """Count how often each number occurs in the training documents.

    >>> count_training(Ragged(np.array([0, 2, 2, 1]), np.array([0, 3, 4])), np.array([True, False]))
    array([1, 0, 2])
    """
    values = numbers.values
    if not is_training.all():
        values = values[np.repeat(is_training, np.diff(numbers.offsets))]
    return np.bincount(values, minlength=size)


def relabel(table: pa.Table, new_of_old: Ints | None) -> pa.Table:
    """Replace the provisional ids in a table of tokens by the final ones. None leaves them."""
    if new_of_old is None:
        return table
    tokens, offsets = Ragged.from_arrow(table["tokens"])
    return table.set_column(0, "tokens", Ragged(new_of_old.take(tokens), offsets).to_arrow())


def choose_vocabulary(
    config: PreprocessConfiguration,
    level: str,
    strings: pa.Array,
    counts: Ints,
    supplied: Vocabulary | None,
) -> tuple[Vocabulary, Ints]:
    """Learn the level's vocabulary, or take the supplied one. Also give each string's id in it."""
    if level != main_level(config):
        return learn_vocabulary(strings, counts, config.special_tokens)
    if supplied is None:
        least = config.minimum_token_frequency
        return learn_vocabulary(strings, counts, config.special_tokens, least)
    ids = ids_of(strings.to_pylist(), supplied)
    unknown = counts[ids == supplied.special_tokens.get("unk", -1)].sum()
    if 2 * unknown > counts.sum():
        message = (
            f"The supplied vocabulary lacks {unknown / counts.sum():.0%} of the tokens. "
            f"Check that it is for the {level} level, and for these cleaning settings."
        )
        warnings.warn(message, TokenloomWarning, stacklevel=2)
    return supplied, ids
