"""Noting which words end in an event's text, so that `to_events` can take them apart again.

Equals the reference's `with_text_lengths`.
"""

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from tokenloom.events.engine.binning import EventTypes
from tokenloom.events.engine.code_texts import CodeTexts
from tokenloom.events.engine.word_table import NO_WORD, WordTable
from tokenloom.events.learned import WITHHELD, Lookup
from tokenloom.events.tokenizer_tables import optional_counts
from tokenloom.support import arrays

_NO_TEXT = WITHHELD
_UNSEEN = np.iinfo(np.int64).max


def with_text_lengths(
    lookup: Lookup, code_texts: CodeTexts, event_types: EventTypes, word_table: WordTable
) -> Lookup:
    """Give each word the length of the text that it ends in, as training events spell it.

    Where different events are spelled alike, the shortest text holds, and no text is shortest.
    """
    types = np.flatnonzero(event_types.training_events)
    of_text = arrays.filled(pc.utf8_length(code_texts.texts), _NO_TEXT)
    own = of_text[code_texts.text[event_types.code_text[types]]]
    spelling = word_table.spelling[word_table.rank_of_type[types]]
    lengths = np.full(spelling.shape, _NO_TEXT)
    lengths[np.arange(len(types)), (spelling != NO_WORD).sum(axis=1) - 1] = own

    used = spelling != NO_WORD
    by_token = np.full(len(lookup), _UNSEEN)
    np.minimum.at(by_token, lookup.tokens(word_table.words)[spelling[used]], lengths[used])
    by_token[by_token == _UNSEEN] = _NO_TEXT
    by_token[0] = _NO_TEXT  # UNK stands for all unknown words
    return replace(lookup, text_lengths=optional_counts(by_token))
