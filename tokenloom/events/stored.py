"""The files that tokenizing writes: their names, their footer metadata and their summary."""

from dataclasses import dataclass
from pathlib import Path

from tokenloom.io import versions
from tokenloom.io.parquet_input import opened
from tokenloom.io.publishing import finish_commit
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice

TIMELINES_FILE = "tokens_times.parquet"
TOKENIZER_FILE = "tokenizer.yaml"

TOKENIZER_KEY = "tokenloom.tokenizer"

Footer = dict[str, str]
NO_SPLIT = "(no split)"


def footer_for(tokenizer_fingerprint: str | None = None) -> Footer:
    """Make the footer metadata of a Parquet output: its format version and its tokenizer.

    The fingerprint ties tokens to their tokenizer, so that no other is used to decode them.
    """
    tokenizer = {TOKENIZER_KEY: tokenizer_fingerprint} if tokenizer_fingerprint else {}
    return {versions.VERSION_KEY: str(versions.PARQUET_VERSION), **tokenizer}


def read_footer(path: Path) -> Footer:
    """Read our keys from a Parquet footer, refusing a newer format. Other programs' have none."""
    finish_commit(path.parent)
    with opened(path) as file:
        versions.refuse_newer(path, file.metadata.metadata)
        pairs = (file.metadata.metadata or {}).items()
        return {key.decode(): text.decode() for key, text in pairs if key.startswith(b"tokenloom.")}


def require_made_by(path: Path, fingerprint: str) -> Footer:
    """Return a file's footer, or refuse the file if another tokenizer made it."""
    found = read_footer(path)
    if not (theirs := found.get(TOKENIZER_KEY)):
        raise TokenloomError(
            f"{path} does not record its tokenizer, so its tokens cannot be trusted. "
            "Make it again with `tokenloom tokenize -t`."
        )
    if theirs != fingerprint:
        raise TokenloomError(
            f"{path} was made by another tokenizer ({theirs[:8]}, not {fingerprint[:8]}), so its "
            "tokens stand for other words. Load that one, or tokenize the data again with this one."
        )
    return found


@dataclass(frozen=True)
class SplitSummary:
    timelines: int
    tokens: int
    unknown_tokens: int


@dataclass(frozen=True)
class Summary:
    """What tokenizing a dataset wrote, split by split."""

    events: int
    words: int
    splits: dict[str, SplitSummary]
    notices: list[Notice]

    @property
    def timelines(self) -> int:
        return sum(split.timelines for split in self.splits.values())

    @property
    def tokens(self) -> int:
        return sum(split.tokens for split in self.splits.values())

    @property
    def unknown_tokens(self) -> int:
        return sum(split.unknown_tokens for split in self.splits.values())

    def describe_splits(self) -> str:
        width = max(len(name) for name in ["split", *self.splits])
        lines = [f"{'split':<{width}}  {'timelines':>10}  {'tokens':>13}  mean length  unknown"]
        lines += [
            f"{name:<{width}}  {split.timelines:>10,}  {split.tokens:>13,}  "
            f"{split.tokens / split.timelines:>11,.1f}  {split.unknown_tokens / split.tokens:>7.2%}"
            for name, split in self.splits.items()
        ]
        return "\n".join(lines)
