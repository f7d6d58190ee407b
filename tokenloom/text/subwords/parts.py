"""What the parts of a Hugging Face tokenizer allow us to assume about it."""

import json
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from tokenizers import AddedToken, Tokenizer

CUT_CHARACTERS = " \t\n\r"
_MOST_ADDED_TOKENS = 2_000  # one pattern searches every batch for them
# Each changes a character and its accents without looking past white space.
_LOCAL_NORMALIZERS = {
    *("BertNormalizer", "Lowercase", "StripAccents", "Precompiled"),
    *("NFC", "NFD", "NFKC", "NFKD"),
}
_SPLITTERS_AT_SPACE = {"BertPreTokenizer", "Whitespace", "WhitespaceSplit"}


def copy_of(tokenizer: Tokenizer, *, normalising: bool = True) -> Tokenizer:
    """With no truncation, padding or dropout. The model is shared, since it can be large."""
    model = tokenizer.model
    if getattr(model, "dropout", None):
        model = deepcopy(model)
        model.dropout = None
    copy = Tokenizer(model)
    copy.normalizer = tokenizer.normalizer if normalising else None
    copy.pre_tokenizer, copy.decoder = tokenizer.pre_tokenizer, tokenizer.decoder
    copy.post_processor = tokenizer.post_processor
    copy.encode_special_tokens = tokenizer.encode_special_tokens
    added = tokenizer.get_added_tokens_decoder()
    tokens = [added[token] for token in sorted(added)]
    copy.add_tokens(tokens if normalising else [as_in_view(each, tokenizer) for each in tokens])
    return copy


def as_in_view(token: AddedToken, tokenizer: Tokenizer) -> AddedToken:
    """An added token as the normalised text spells it."""
    if not (token.normalized and tokenizer.normalizer):
        return token
    flags = ("single_word", "lstrip", "rstrip", "normalized", "special")
    content = tokenizer.normalizer.normalize_str(token.content) or token.content
    return AddedToken(content, **{flag: getattr(token, flag) for flag in flags})


def steps(part: Any) -> list[dict[str, Any]]:
    """The settings of each step of a normalizer, pre-tokenizer or post-processor."""
    return [] if part is None else list(_flattened(json.loads(part.__getstate__())))


def normalises_locally(tokenizer: Tokenizer) -> bool:
    return all(step["type"] in _LOCAL_NORMALIZERS for step in steps(tokenizer.normalizer))


def cuts_between_words(tokenizer: Tokenizer) -> bool:
    """Whether a text's pieces are those of its words in turn, if it spells out no added token."""
    splitting, normalizer = steps(tokenizer.pre_tokenizer), tokenizer.normalizer
    added = tokenizer.get_added_tokens_decoder().values()
    if not splitting or len(added) > _MOST_ADDED_TOKENS or _treats_the_start_apart(tokenizer):
        return False
    if (first := splitting[0])["type"] == "ByteLevel":
        return not normalizer and first["use_regex"] and not first["add_prefix_space"]
    if first["type"] not in _SPLITTERS_AT_SPACE or not normalises_locally(tokenizer):
        return False
    # Trimming takes off a space that the text never had, which moves a piece out of its word.
    if any(step.get("trim_offsets") for step in steps(tokenizer.post_processor)):
        return False
    if normalizer is None:
        return True
    # Such a token cannot be searched for in the text as given.
    reaching = any(
        token.normalized and (token.lstrip or token.rstrip or len(token.content.split()) > 1)
        for token in added
    )
    return not reaching and all(normalizer.normalize_str(c).isspace() for c in CUT_CHARACTERS)


def cuts_at_punctuation(tokenizer: Tokenizer) -> bool:
    """Whether it also cuts between a letter and a mark, both in ASCII. That leaves fewer words."""
    normalising = {step["type"] for step in steps(tokenizer.normalizer)}
    added = tokenizer.get_added_tokens_decoder().values()
    return (
        steps(tokenizer.pre_tokenizer)[0]["type"] in ("ByteLevel", "BertPreTokenizer")
        and normalising <= {"BertNormalizer", "Lowercase"}
        and not (normalising and any(token.normalized for token in added))
    )


def _treats_the_start_apart(tokenizer: Tokenizer) -> bool:
    return any(
        step.get("prepend_scheme") == "first" for step in steps(tokenizer.pre_tokenizer)
    ) or any(
        step.get("trim_offsets") and step.get("add_prefix_space")
        for step in steps(tokenizer.post_processor)
    )


def _flattened(step: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if step["type"] != "Sequence":
        yield step
        return
    for inner in next(value for value in step.values() if isinstance(value, list)):
        yield from _flattened(inner)
