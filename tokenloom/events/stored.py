"""The marks that our Parquet outputs carry in their key-value metadata."""

from pathlib import Path

import pyarrow as pa

from tokenloom.support.errors import TokenloomError

TIMELINES_FILE = "tokens_times.parquet"
TOKENIZER_FILE = "tokenizer.yaml"

FORMAT_VERSION = 1
VERSION_KEY = "tokenloom.format_version"
TOKENIZER_KEY = "tokenloom.tokenizer"


def marks(tokenizer_fingerprint: str | None = None) -> dict[str, str]:
    """A fingerprint ties tokens to their tokenizer, so no other is used to decode them."""
    tokenizer = {TOKENIZER_KEY: tokenizer_fingerprint} if tokenizer_fingerprint else {}
    return {VERSION_KEY: str(FORMAT_VERSION), **tokenizer}


def check_version(path: Path, schema: pa.Schema) -> None:
    version = (schema.metadata or {}).get(VERSION_KEY.encode(), b"none").decode()
    if version != str(FORMAT_VERSION):
        raise TokenloomError(
            f"{path} has format version {version}; this Tokenloom reads {FORMAT_VERSION}. "
            "Upgrade Tokenloom, or make the file again."
        )
