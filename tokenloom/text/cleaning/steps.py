"""The cleaning steps, in their order."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from tokenloom.support.arrays import Ints, offsets_of
from tokenloom.support.errors import TokenloomError
from tokenloom.text.cleaned import CLEANING_SCHEMA
from tokenloom.text.cleaning import characters, markup
from tokenloom.text.cleaning import characters as spelling
from tokenloom.text.cleaning import characters as unicode_forms
from tokenloom.text.cleaning import markup as sentinels
from tokenloom.text.cleaning.draft import Draft, as_rows, lengths_of
from tokenloom.text.config import PreprocessConfiguration
from tokenloom.text.segmenting import find_breaks

CHARACTERS_PER_DRAFT = 1 << 18


def clean(texts: Sequence[str], config: PreprocessConfiguration) -> pa.Table:
    """A row of CLEANING_SCHEMA for each text. `config` has its profile applied already."""
    drafts = offsets_of(lengths_of(texts))[1:] // CHARACTERS_PER_DRAFT
    edges = [*np.flatnonzero(np.diff(drafts, prepend=-1)).tolist(), len(texts)]
    tables = [_clean(_draft(texts[start:end]), config) for start, end in pairwise(edges)]
    return pa.concat_tables(tables).combine_chunks() if tables else CLEANING_SCHEMA.empty_table()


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


def _clean(draft: Draft, config: PreprocessConfiguration) -> pa.Table:
    draft = sentinels.protect_sentinels(draft, config)
    rewritten = _rewrite(draft, config)
    if rewritten is not draft:
        draft = sentinels.protect_sentinels(rewritten, config)  # as in "&lt;URL&gt;"
    draft = sentinels.replace_addresses(draft, config)
    breaks = _raw_breaks(draft, config)
    draft = characters.clean_characters(draft, config)
    return as_rows(characters.tidy_whitespace(draft, config), *breaks)


def _rewrite(draft: Draft, config: PreprocessConfiguration) -> Draft:
    """The steps that are off by default."""
    if config.unicode_normalisation_form != "none":
        draft = unicode_forms.normalise(draft, config.unicode_normalisation_form)
    if config.strip_html_tags:
        draft = markup.strip_tags(draft)
        if config.html_entity_decode:
            draft = markup.decode_entities(draft)
    if config.strip_markdown:
        draft = markup.strip_markdown(draft, config.preserve_md_code)
    if config.squeeze_repeat_chars:
        draft = spelling.squeeze_repeats(draft, config.max_char_run)
    if config.map_confusables:
        draft = spelling.map_confusables(draft)
    if config.emoji_handling != "keep":
        draft = sentinels.replace_emoji(draft, config)
    if config.replace_numbers:
        draft = sentinels.replace_numbers(draft, config)
    if config.map_unicode_punctuation:
        draft = spelling.map_typographic_marks(draft)
    return draft


def _raw_breaks(draft: Draft, config: PreprocessConfiguration) -> list[Ints]:
    """Where sentences and paragraphs start, as raw positions, which no later step moves."""
    if not (config.record_sentence_offsets or config.record_paragraph_offsets):
        return [draft.starts[:0]] * 2
    found = find_breaks(draft.split(draft.points), config)
    return [draft.starts[breaks.shifted(draft.offsets)] for breaks in found]
