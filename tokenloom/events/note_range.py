"""The tokens that notes take in a timeline: two markers, then a subword vocabulary.

They follow the event words in the lookup, so no event's token moves, and an extension follows them.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace

from tokenloom.events.learned import Learned, Lookup, NoteRange
from tokenloom.events.words import NOTE_END, NOTE_PIECE_PREFIX, NOTE_START
from tokenloom.support.errors import TokenloomError


def with_notes(learned: Learned, pieces: Sequence[str], max_tokens: int) -> Learned:
    """Append the notes' markers and subwords to the lookup, unless it has them already."""
    fingerprint, lookup = _fingerprint(pieces), learned.lookup
    if learned.notes:
        if learned.notes.fingerprint != fingerprint:
            raise TokenloomError(
                "The tokenizer's notes were encoded with another subword vocabulary than these "
                "are. Give the corpus the subword tokenizer that it was learned with."
            )
        return replace(learned, notes=replace(learned.notes, max_tokens=max_tokens))
    words = (NOTE_START, NOTE_END, *(NOTE_PIECE_PREFIX + piece for piece in pieces))
    if taken := next((word for word in words if lookup.token(word)), None):
        raise TokenloomError(
            f'The events have the word "{taken}", which notes need. Rename its code in a code_map.'
        )
    uncounted = (None,) * len(words)
    wider = Lookup(
        (*lookup.words, *words),
        lookup.counts and (*lookup.counts, *uncounted),
        lookup.subjects and (*lookup.subjects, *uncounted),
        lookup.text_lengths and (*lookup.text_lengths, *uncounted),
    )
    notes = NoteRange(len(lookup), len(pieces), fingerprint, max_tokens)
    return replace(learned, lookup=wider, notes=notes)


def check_range(learned: Learned, origin: str) -> None:
    """Refuse a loaded tokenizer whose `notes` section does not describe its lookup."""
    if (notes := learned.notes) is None:
        return
    words = learned.lookup.words[notes.first : notes.end]
    pieces = [word.removeprefix(NOTE_PIECE_PREFIX) for word in words[2:]]
    if words[:2] != (NOTE_START, NOTE_END) or _fingerprint(pieces) != notes.fingerprint:
        raise TokenloomError(f"{origin}: notes does not match lookup. Was one of them edited?")


def _fingerprint(pieces: Sequence[str]) -> str:
    return hashlib.sha256(json.dumps(list(pieces)).encode()).hexdigest()[:32]
