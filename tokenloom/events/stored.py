"""The names of stored outputs, and the marks in a Parquet output's key-value metadata."""

from pathlib import Path

from tokenloom.collated.parquet_input import opened
from tokenloom.support import versions
from tokenloom.support.commits import finish_commit
from tokenloom.support.errors import TokenloomError

TIMELINES_FILE = "tokens_times.parquet"
TOKENIZER_FILE = "tokenizer.yaml"

TOKENIZER_KEY = "tokenloom.tokenizer"

Marks = dict[str, str]


def marks(tokenizer_fingerprint: str | None = None) -> Marks:
    """A fingerprint ties tokens to their tokenizer, so no other is used to decode them."""
    tokenizer = {TOKENIZER_KEY: tokenizer_fingerprint} if tokenizer_fingerprint else {}
    return {versions.VERSION_KEY: str(versions.PARQUET_VERSION), **tokenizer}


def read_marks(path: Path) -> Marks:
    """Empty for another program's file. A file of a newer format is refused."""
    finish_commit(path.parent)
    with opened(path) as file:
        versions.refuse_newer(path, file.metadata.metadata)
        pairs = (file.metadata.metadata or {}).items()
        return {key.decode(): text.decode() for key, text in pairs if key.startswith(b"tokenloom.")}


def require_made_by(path: Path, fingerprint: str) -> Marks:
    found = read_marks(path)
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
