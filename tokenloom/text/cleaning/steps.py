"""Cleaning a batch of documents: the steps, in their order."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import numpy as np
import pyarrow as pa

from tokenloom.support.arrays import Ragged, offsets_of
from tokenloom.support.errors import TokenloomError
from tokenloom.text.cleaned import CLEANING_SCHEMA, Cleaned
from tokenloom.text.cleaning import characters, markup
from tokenloom.text.cleaning.draft import Draft, as_rows
from tokenloom.text.config import PreprocessConfiguration
from tokenloom.text.documents import Documents
from tokenloom.text.encoded import DOCUMENTS_SCHEMA
from tokenloom.text.segmenting import find_sentences
from tokenloom.text.utf8 import lengths_of

_CHARACTERS_PER_DRAFT = 1 << 18
_RAW = "raw"
_NO_BREAKS = {"record_sentence_offsets": False, "record_paragraph_offsets": False}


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


def clean(texts: Sequence[str], config: PreprocessConfiguration) -> pa.Table:
    """Clean each text, and return a row of CLEANING_SCHEMA for it. Call `apply_profile` first.

    >>> clean(["Café:  see www.example.org."], PreprocessConfiguration())["cleaned"].to_pylist()
    ['cafe see <URL>']
    """
    _reuse_memory()
    drafts = offsets_of(lengths_of(texts))[1:] // _CHARACTERS_PER_DRAFT
    edges = [*np.flatnonzero(np.diff(drafts, prepend=-1)).tolist(), len(texts)]
    tables = [_clean(_draft(texts[start:end]), config) for start, end in pairwise(edges)]
    return pa.concat_tables(tables).combine_chunks() if tables else CLEANING_SCHEMA.empty_table()


@cache
def _reuse_memory() -> None:
    """Have the C library keep a draft's arrays for the next, which saves a tenth of the time.

    glibc keeps twice as much as the largest block that it has freed, and returns the rest.
    """
    np.empty(32 * _CHARACTERS_PER_DRAFT, np.uint8)


def _clean(draft: Draft, config: PreprocessConfiguration) -> pa.Table:
    draft = markup.protect_sentinels(draft, config)
    rewritten = _optional_steps(draft, config)
    if rewritten is not draft:
        draft = markup.protect_sentinels(rewritten, config)  # as in "&lt;URL&gt;"
    draft = markup.replace_addresses(draft, config)
    sentences = _raw_sentences(draft, config)
    draft = characters.clean_characters(draft, config)
    return as_rows(characters.tidy_whitespace(draft, config), *sentences)


def _optional_steps(draft: Draft, config: PreprocessConfiguration) -> Draft:
    """Run the steps that rewrite markup, forms and numbers. By default, few texts are changed."""
    if config.unicode_normalisation_form != "none":
        if "K" in config.unicode_normalisation_form:
            draft = characters.mark_exponents(draft)
        draft = characters.normalise(draft, config.unicode_normalisation_form)
    if config.strip_html_tags:
        draft = markup.strip_tags(draft)
        if config.html_entity_decode:
            draft = markup.decode_entities(draft)
    if config.strip_markdown:
        draft = markup.strip_markdown(draft, config)
    if config.squeeze_repeat_chars:
        draft = characters.squeeze_repeats(draft, config.max_char_run)
    if config.map_confusables:
        draft = characters.map_confusables(draft)
    if config.emoji_handling != "keep":
        draft = markup.replace_emoji(draft, config)
    draft = characters.keep_numbers_apart(draft, config)
    if config.replace_numbers:
        draft = markup.replace_numbers(draft, config)
    if config.map_unicode_punctuation:
        draft = characters.map_typographic_marks(draft)
    return draft


def _raw_sentences(draft: Draft, config: PreprocessConfiguration) -> list[Ragged]:
    """Find the sentences and paragraphs as raw positions, which no later step moves."""
    if not (config.record_sentence_offsets or config.record_paragraph_offsets):
        return [Ragged(draft.starts[:0], np.zeros_like(draft.offsets))] * 3
    starts, ends, paragraphs = find_sentences(draft.split(draft.points), config)
    return [
        Ragged(draft.starts[starts.shifted(draft.offsets)], starts.offsets),
        Ragged(draft.ends[ends.shifted(draft.offsets - 1)], ends.offsets),
        Ragged(draft.starts[paragraphs.shifted(draft.offsets)], paragraphs.offsets),
    ]


def _draft(texts: Sequence[str]) -> Draft:
    try:
        return Draft.of(texts)
    except UnicodeEncodeError as error:
        offsets = offsets_of(lengths_of(texts))
        position = error.start - offsets[offsets.searchsorted(error.start, "right") - 1]
        raise TokenloomError(
            f"A document has a lone surrogate (U+{ord(error.object[error.start]):04X}) at "
            f"character {position:,}, which is not Unicode text. It was probably decoded with the "
            "wrong encoding, or cut in the middle of a character. Read it again from its source.",
            f"The text before it: {error.object[error.start - min(position, 40) : error.start]!r}",
        ) from None
