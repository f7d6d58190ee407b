"""The counts that describe a bundle in summaries and in its manifest."""

import numpy as np

from tokenloom.text.cleaned import Cleaned
from tokenloom.text.encoded import Encoded
from tokenloom.text.passes.learning import training_mask
from tokenloom.text.segmenting.utf8 import find_wide, is_ascii, space_mask


def count_part(part: Encoded) -> dict[str, int]:
    trained_on = int(training_mask(part.config, part.documents).sum())
    counts = {"documents": len(part), "training_documents": trained_on}
    for level in part.tokens:
        tokens = part.lists(level, "tokens").values
        counts[f"{level}s"] = len(tokens)
        if level == "subword":  # reindexing can make an added token unknown
            tokens = tokens[part.lists(level, "is_added").values == 0]
        counts[f"unknown_{level}s"] = sum(
            int(np.count_nonzero(tokens == unknown)) for unknown in _unknown_ids(part, level)
        )
    for level in ("sentence", "paragraph"):
        if "word" in part.tokens and getattr(part.config, f"record_{level}_offsets"):
            counts[f"{level}s"] = len(part.lists("word", f"{level}_starts").values)
    if "subword" in part.tokens:
        counts["added_tokens"] = int(np.count_nonzero(part.lists("subword", "is_added").values))
        counts["whitespace_words"] = _whitespace_words(part.documents)
    return counts


def _whitespace_words(documents: Cleaned) -> int:
    """Words lie between Unicode's separators, tabs, form feeds, line feeds and returns."""
    utf8 = documents.utf8
    solid = ~space_mask(utf8) | (utf8 == 0x0B) | (utf8 - np.uint8(0x1C) < 4)
    if not is_ascii(utf8):
        next_lines = find_wide(utf8, "\x85")
        solid[next_lines] = solid[next_lines + 1] = True
    follows_solid = np.append(False, solid)
    follows_solid[documents.byte_offsets] = False
    return int(np.count_nonzero(solid & ~follows_solid[:-1]))


def _unknown_ids(part: Encoded, level: str) -> set[int]:
    """Reindexing gives the tokenizer's unknown piece an id beside the bundle's own."""
    vocabulary = part.vocabularies[level]
    ids = {vocabulary.special_tokens.get("unk", -1)}
    if level == "subword" and (piece := (part.tokenizer or {}).get("unknown_piece")):
        ids.add(vocabulary.token_to_id_map.get(piece, -1))
    return ids
