"""Where a text may be cut into words, so that its pieces are those of its words in turn.

That depends on a Hugging Face tokenizer's settings. `word_rules` knows the families for which it is
exact. A word keeps the white space before it, so the words of a text, end to end, are that text.
"""

import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from tokenizers import Tokenizer, models

from tokenloom.support.arrays import Ints
from tokenloom.text.subwords.tokenizer import SPACE_MARK
from tokenloom.text.subwords.whole_texts import normalises_locally, steps_of
from tokenloom.text.utf8 import Texts, space_mask

Step = dict[str, Any]

_CUT_CHARACTERS = " \t\n\r"
_MOST_ADDED_TOKENS = 2_000  # one pattern searches every batch for them
_SPLITTERS_AT_SPACE = {"BertPreTokenizer", "Whitespace", "WhitespaceSplit"}
_LLAMA_3_PATTERNS = {  # the second is Qwen's
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|" + digits + r"| ?[^\s\p{L}\p{N}]+"
    r"[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    for digits in (r"\p{N}{1,3}", r"\p{N}")
}
_MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE_MARK}
_MARK_START = {"type": "Prepend", "prepend": SPACE_MARK}
_LETTERS = r"^ ?[A-Za-z]+$"
_SIGN_AND_LETTERS = r"^[ -&(-/:-@\[-`{-~]?[A-Za-z]+$"
_NO_INNER_SPACE = r"^ ?[^\pZ\pC]+$"


@dataclass(frozen=True)
class WordRules:
    """How to encode a tokenizer's texts word by word.

    Attributes:
        family: Which cuts are safe. "spaces" cuts at white space, and "gpt2" at punctuation too.
            "digits" is "gpt2" after digits were split off, as in SmolLM2.
        joinable: Matches the words whose pieces do not change with a line break on each side.
        plain: Matches the ASCII words that reach the model in one part.
        space: What the model sees of the white space before such a word: each space as one
            character, nothing, or one mark whether or not there was any.
        marks_start: Whether the normalizer puts a mark before a text's first word.
    """

    family: Literal["spaces", "gpt2", "digits", "llama3", "llama2"]
    joinable: str | None = _NO_INNER_SPACE
    plain: str | None = None
    space: Literal["kept", "dropped", "marked"] = "kept"
    marks_start: bool = False

    def edges(self, documents: Texts) -> Ints:
        """Find the byte at which each word starts, and then the end.

        >>> import pyarrow as pa
        >>> texts = pa.array(["no fever."], pa.large_string())
        >>> WordRules("gpt2").edges(Texts(texts)).tolist()
        [0, 2, 8, 9]
        """
        utf8 = documents.utf8
        cuts = np.zeros(len(utf8) + 1, np.bool_)
        cuts[documents.byte_offsets] = True
        in_one_text = ~cuts[1:-1]  # of each byte and the next
        before, after = cuts[:-2], cuts[1:-1]  # cuts before and after each byte but the last
        blank = utf8 == ord(" ")
        if self.family == "llama2":  # a mark in the text counts as a space
            after |= blank[1:] & ~blank[:-1] & (utf8[:-1] != SPACE_MARK.encode()[-1])
            return np.flatnonzero(cuts)

        solid = ~space_mask(utf8)
        # Bytes wrap round, so one comparison tests a range.
        letter = (utf8 | np.uint8(0x20)) - np.uint8(ord("a")) < 26
        sign = (utf8 - np.uint8(ord("!")) < 94) & ~letter & (utf8 - np.uint8(ord("0")) >= 10)
        after |= blank[1:] & solid[:-1]
        for character in _CUT_CHARACTERS[1:].encode():  # Llama 3 joins line breaks to punctuation
            after |= (utf8[1:] == character) & (letter if self.family == "llama3" else solid)[:-1]
        # The last of several spaces goes with the word after it, unless that is split off first.
        takes_space = letter | sign if self.family == "digits" else solid
        before |= blank[:-1] & takes_space[1:] & in_one_text
        if self.family != "spaces":
            after |= letter[:-1] & sign[1:]
            opens_line = (utf8[:-1] == ord("\n")) & (letter | sign)[1:] & in_one_text
            after |= opens_line
            if self.family != "llama3":
                before |= opens_line
                after |= sign[:-1] & letter[1:] & (utf8[:-1] != ord("'"))  # "'s" stays whole
        return np.flatnonzero(cuts)


def word_rules(tokenizer: Tokenizer) -> WordRules | None:
    """Find the rules for a tokenizer, or None if it must see whole texts. Added tokens aside."""
    splitting, normalising = steps_of(tokenizer.pre_tokenizer), steps_of(tokenizer.normalizer)
    trimming = [step for step in steps_of(tokenizer.post_processor) if step.get("trim_offsets")]
    added = tokenizer.get_added_tokens_decoder().values()
    if len(added) > _MOST_ADDED_TOKENS or any(step.get("add_prefix_space") for step in trimming):
        return None
    # Normalising may spell such a token, so it cannot be searched for in the text as given.
    respelled = [token for token in added if token.normalized and normalising]
    if splitting and splitting[0]["type"] in _SPLITTERS_AT_SPACE:
        reaching = any(t.lstrip or t.rstrip or len(t.content.split()) > 1 for t in respelled)
        # Trimming takes off a space that the text never had, which moves a piece out of its word.
        if reaching or trimming:
            return None
        return _rules_at_spaces(tokenizer, splitting, normalising, bool(respelled))
    if splitting and splitting[-1]["type"] == "ByteLevel":
        composes_at_most = all(step["type"] == "NFC" for step in normalising)
        return _byte_level_rules(splitting) if composes_at_most and not respelled else None
    # With a mark before it, as in Llama 2's first files, it is found wherever its own text is.
    if trimming or any(not re.fullmatch(f"[^ {SPACE_MARK}]+", t.content) for t in respelled):
        return None
    return _llama_2_rules(tokenizer, splitting, normalising)


def _rules_at_spaces(
    tokenizer: Tokenizer, splitting: list[Step], normalising: list[Step], respells: bool
) -> WordRules | None:
    """BERT, XLM-RoBERTa, T5 and others that first split at white space."""
    if not normalises_locally(tokenizer) or any(
        step.get("prepend_scheme") == "first" or step["type"] == "Replace"
        for step in splitting + normalising
    ):
        return None
    normalizer = tokenizer.normalizer
    if normalising and not all(normalizer.normalize_str(c).isspace() for c in _CUT_CHARACTERS):
        return None
    kinds = [step["type"] for step in splitting]
    keeps_signs = {step["type"] for step in normalising} <= {"BertNormalizer", "Lowercase"}
    at_signs = kinds[0] == "BertPreTokenizer" and keeps_signs and not respells
    family: Literal["gpt2", "spaces"] = "gpt2" if at_signs else "spaces"
    if respells:
        return WordRules(family)
    if len(kinds) == 1:
        return WordRules(family, plain=r"^[ \n]?[A-Za-z]+$", space="dropped")
    if kinds == ["WhitespaceSplit", "Metaspace"] and _marks(splitting[1], "always"):
        return WordRules(family, plain=r"^[ \n]*[!-~]+$", space="marked")
    return WordRules(family)


def _byte_level_rules(splitting: list[Step]) -> WordRules | None:
    """GPT-2, RoBERTa, SmolLM2, Llama 3 and Qwen, which split by a pattern."""
    *earlier, last = splitting
    if last["add_prefix_space"]:
        return None
    kinds = [step["type"] for step in earlier]
    if last["use_regex"] and not kinds:
        return WordRules("gpt2", plain=_LETTERS)
    if last["use_regex"] and kinds == ["Digits"]:
        return WordRules("digits", r"^(?: ?[!-/:-~\pL]|\pN)[^\pZ\pC]*$", _LETTERS)
    if not last["use_regex"] and kinds == ["Split"]:
        split = earlier[0]
        known = split["pattern"].get("Regex") in _LLAMA_3_PATTERNS
        if known and split["behavior"] == "Isolated" and not split["invert"]:
            # One sign may lead a word, but "'" may begin a contraction.
            return WordRules("llama3", r"^ ?[^\pZ\pC]*[\pL\pN]$", _SIGN_AND_LETTERS)
    return None


def _llama_2_rules(
    tokenizer: Tokenizer, splitting: list[Step], normalising: list[Step]
) -> WordRules | None:
    """Llama 2 and Mistral, which never split a text, but have no piece that spans two words."""
    marks_start = not splitting and normalising == [_MARK_START, _MARK_SPACES]
    by_splitter = (
        not normalising and len(splitting) == 1 and _marks(splitting[0], "first", "always")
    )
    model = tokenizer.model
    if not (marks_start or by_splitter) or not isinstance(model, models.BPE):
        return None
    if model.continuing_subword_prefix or model.end_of_word_suffix or model.ignore_merges:
        return None
    pieces = tokenizer.get_vocab(with_added_tokens=False)
    if SPACE_MARK not in pieces or any(SPACE_MARK in each.lstrip(SPACE_MARK) for each in pieces):
        return None
    if not (model.unk_token in pieces or model.byte_fallback):  # it would skip characters
        return None
    spaces = " " if by_splitter and splitting[0]["split"] else " +"
    return WordRules("llama2", None, rf"^{spaces}[\n!-~]*$", marks_start=marks_start)


def _marks(step: Step, *schemes: str) -> bool:
    """Tell whether a pre-tokenizer turns spaces into marks, and puts one first in these ways."""
    return step.get("replacement") == SPACE_MARK and step.get("prepend_scheme") in schemes
