"""The counts that describe a bundle in summaries and in its manifest."""

import numpy as np
import pyarrow.compute as pc

from tokenloom.text.encoded import Encoded
from tokenloom.text.learning import training_mask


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
        words = pc.count_substring_regex(part.documents.texts, r"[^\s\pZ]+")
        counts["whitespace_words"] = int(words.to_numpy().sum())
    return counts


def _unknown_ids(part: Encoded, level: str) -> set[int]:
    """Reindexing gives the tokenizer's unknown piece an id beside the bundle's own."""
    vocabulary = part.vocabularies[level]
    ids = {vocabulary.special_tokens.get("unk", -1)}
    if level == "subword" and (piece := (part.tokenizer or {}).get("unknown_piece")):
        ids.add(vocabulary.token_to_id_map.get(piece, -1))
    return ids
