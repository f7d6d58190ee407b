"""How well a subword tokenizer fits a corpus."""

from collections.abc import Mapping


def subword_rates(counts: Mapping[str, float]) -> dict[str, float]:
    """Tokens that the tokenizer adds, such as [CLS], stand for no text and are left out."""
    pieces = counts["subwords"] - counts["added_tokens"]
    return {
        "unknown_rate": counts["unknown_subwords"] / max(pieces, 1),
        "pieces_per_word": pieces / max(counts["whitespace_words"], 1),
    }
