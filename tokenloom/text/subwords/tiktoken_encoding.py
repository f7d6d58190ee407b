"""tiktoken encodings: reading their files, and running them with their own library."""

import base64
import hashlib
import re
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from tiktoken import Encoding

from tokenloom.support.arrays import Ints, offsets_of
from tokenloom.support.errors import TokenloomError, suggest
from tokenloom.text.subwords.files import MAX_ID, read_as, read_lines
from tokenloom.text.subwords.tokenizer import PieceSpans, SubwordTokenizer, pieces_cover, spans_of
from tokenloom.text.utf8 import lengths_of

_ROLES = {
    "bos": ("<|startoftext|>", "<|begin_of_text|>"),
    "eos": ("<|endoftext|>", "<|end_of_text|>"),
}
# Pieces are bytes. They are spelled as in GPT-2's vocabulary, where a space is Ġ.
_UNPRINTABLE = [*range(33), *range(127, 161), 173]
_SPELLING = {byte: 256 + index for index, byte in enumerate(_UNPRINTABLE)}

_GPT2 = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CLITIC = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"


class _PublishedEncoding(NamedTuple):
    """One of OpenAI's encodings. tiktoken itself tells these facts only by downloading the file."""

    sha256: str
    pattern: str
    special_tokens: dict[str, int]


PUBLISHED = {
    "r50k_base": _PublishedEncoding(
        "306cd27f03c1a714eca7108e03d66b7dc042abe8c258b44c199a7ed9838dd930",
        _GPT2,
        {"<|endoftext|>": 50256},
    ),
    "p50k_base": _PublishedEncoding(
        "94b5ca7dff4d00767bc256fdd1b27e5b17361d7b8a5f968547f9f23eb70d2069",
        _GPT2,
        {"<|endoftext|>": 50256},
    ),
    "cl100k_base": _PublishedEncoding(
        "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7",
        r"'(?i:[sdmt]|ll|ve|re)|" + _LEAD + r"+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+"
        r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s",
        {
            "<|endoftext|>": 100257,
            "<|fim_prefix|>": 100258,
            "<|fim_middle|>": 100259,
            "<|fim_suffix|>": 100260,
            "<|endofprompt|>": 100276,
        },
    ),
    "o200k_base": _PublishedEncoding(
        "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d",
        f"{_LEAD}{_UPPER}*{_LOWER}+{_CLITIC}|{_LEAD}{_UPPER}+{_LOWER}*{_CLITIC}"
        r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
        {"<|endoftext|>": 199999, "<|endofprompt|>": 200018},
    ),
}


def read_tiktoken(
    path: Path, pattern: str | None, special_tokens: dict[str, int], source: str
) -> "TiktokenTokenizer":
    """Load a .tiktoken file. One of OpenAI's is known by its hash, and needs no pattern."""
    lines = read_lines(path)
    ranks = _ranks(path, lines)
    digest = hashlib.sha256("".join(f"{line}\n" for line in lines).encode()).hexdigest()
    if known := next((each for each in PUBLISHED.values() if each.sha256 == digest), None):
        pattern, special_tokens = pattern or known.pattern, known.special_tokens | special_tokens
    if not pattern:
        raise TokenloomError(
            f"{path} is not one of OpenAI's published files, and a tiktoken file does not say how "
            "to split text. Give the source as {path: ..., pattern: ...}, with the model's regular "
            f"expression or one of {', '.join(PUBLISHED)}."
        )
    if re.fullmatch(r"[\w-]+", pattern):
        if pattern not in PUBLISHED:
            raise TokenloomError(
                f'{path}: no pattern is named "{pattern}". {suggest(pattern, PUBLISHED)}'
            )
        pattern = PUBLISHED[pattern].pattern
    taken = set(ranks.values())
    for token, number in special_tokens.items():
        if not token or number in taken or not 0 <= number <= MAX_ID:
            raise TokenloomError(
                f'{path}, special_tokens: "{token}" cannot have the id {number}. Each needs a '
                f"text, and an id from 0 to {MAX_ID:,} that no other piece has."
            )
        taken.add(number)
    with read_as(f"The pattern for {path}", "a regular expression"):
        encoding = Encoding(
            path.stem, pat_str=pattern, mergeable_ranks=ranks, special_tokens=special_tokens
        )
    tokenizer = TiktokenTokenizer(encoding, source)
    # A pattern that loses text is refused now rather than in the middle of a corpus.
    tokenizer._encode(pa.array(["It's 37.5 °C,\n\tcafé."], pa.large_string()))
    return tokenizer


def _ranks(path: Path, lines: list[str]) -> dict[bytes, int]:
    # tiktoken's reader would copy the file to a cache, and go on using the copy after an edit.
    ranks = {}
    for number, line in enumerate(lines, 1):
        try:
            if line:
                token, rank = line.split()
                ranks[base64.b64decode(token, validate=True)] = int(rank)
        except ValueError:
            raise TokenloomError(
                f"{path}, line {number}: a tiktoken file has a piece in base64 and its id on each "
                "line. Check the format."
            ) from None
    ids = set(ranks.values())
    if not all(bytes([byte]) in ranks for byte in range(256)):
        cause = "lacks some of the 256 single bytes"
    elif len(ids) != sum(map(bool, lines)):
        cause = "repeats a piece or an id"
    elif min(ids) < 0 or max(ids) > MAX_ID:
        cause = f"has ids outside 0 to {MAX_ID:,}"
    else:
        return ranks
    raise TokenloomError(f"{path} {cause}. Check that it is a whole tiktoken file.")


class TiktokenTokenizer(SubwordTokenizer):
    format = "tiktoken"

    def __init__(self, encoding: Encoding, source: str) -> None:
        self.source, self._encoding = source, encoding
        # tiktoken's own manual reads these attributes to extend an encoding.
        self._ranks, self._special = encoding._mergeable_ranks, encoding._special_tokens

    @cached_property
    def pieces(self) -> list[str]:
        known = {
            n: token.decode("latin-1").translate(_SPELLING) for token, n in self._ranks.items()
        }
        ordinary = set(known.values())
        # No ordinary piece is spelled with a space, so these names are free.
        known |= {n: f"{t} (special)" if t in ordinary else t for t, n in self._special.items()}
        return [known.get(n) or f"<unused {n}>" for n in range(self._encoding.n_vocab)]

    @property
    def special_tokens(self) -> dict[str, int]:
        own = self._special
        return {role: own[name] for role, names in _ROLES.items() for name in names if name in own}

    @cached_property
    def fingerprint(self) -> str:
        parts = (self._encoding._pat_str, sorted(self._special.items()), self.pieces)
        return hashlib.sha256(ascii(parts).encode()).hexdigest()

    def _cut(
        self, texts: pa.Array, split_special: bool, with_view: bool, spare_memory: int | None
    ) -> PieceSpans:
        """Cut each text into pieces. tiktoken adds no token, and does not normalise."""
        allowed = set() if split_special else self._encoding.special_tokens_set
        try:
            found = [
                self._encoding.encode_to_numpy(text, allowed_special=allowed, disallowed_special=())
                for text in texts.to_pylist()
            ]
        except (KeyboardInterrupt, SystemExit, MemoryError):
            raise
        except BaseException as error:  # A Rust panic is no Exception.
            raise TokenloomError(
                f"tiktoken could not split a text with the pattern of {self.source}. Check that "
                "the pattern never matches nothing, and shorten runs of a million like characters.",
                private=str(error),
            ) from None
        offsets = offsets_of(lengths_of(found))
        ids = np.concatenate([np.zeros(0, np.uint32), *found]).astype(np.int32)
        sizes = self._sizes[ids]
        if not pieces_cover(texts, sizes, offsets):
            raise TokenloomError(
                f"The pattern of {self.source} skips part of the text, which would be lost. Give "
                "the pattern that the tokenizer was trained with."
            )
        return PieceSpans(offsets, ids, *spans_of(texts, sizes, offsets))

    @cached_property
    def _sizes(self) -> Ints:
        sizes = np.zeros(self._encoding.n_vocab, np.int32)
        sizes[list(self._ranks.values())] = list(map(len, self._ranks))
        sizes[list(self._special.values())] = [len(token.encode()) for token in self._special]
        return sizes
