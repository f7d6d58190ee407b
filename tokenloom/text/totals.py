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
        unknown = part.vocabularies[level].special_tokens.get("unk", -1)
        counts[f"{level}s"] = len(tokens)
        if level == "subword":  # reindexing can make an added token unknown
            tokens = tokens[part.lists(level, "is_added").values == 0]
        counts[f"unknown_{level}s"] = int(np.count_nonzero(tokens == unknown))
    for level in ("sentence", "paragraph"):
        if "word" in part.tokens and getattr(part.config, f"record_{level}_offsets"):
            counts[f"{level}s"] = len(part.lists("word", f"{level}_starts").values)
    if "subword" in part.tokens:
        counts["added_tokens"] = int(np.count_nonzero(part.lists("subword", "is_added").values))
        words = pc.count_substring_regex(part.documents.texts, r"[^\s\pZ]+")
        counts["whitespace_words"] = int(words.to_numpy().sum())
    return counts
