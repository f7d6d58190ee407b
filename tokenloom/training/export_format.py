"""The files of an export: their names, its index, and the layout of a safetensors file."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError

from tokenloom.io.publishing import finish_commit
from tokenloom.io.versions import VERSION_KEY, check_version
from tokenloom.support.errors import TokenloomError

FORMAT_VERSION = 2  # 2 adds tokenizer_config.json, and may hold numeric_values
INDEX_FILE = "export.json"
SUBJECTS_FILE = "subjects.parquet"
VOCABULARY_FILE = "tokenizer.json"
TRANSFORMERS_FILE = "tokenizer_config.json"
NO_TIME = np.iinfo(np.int64).min  # NumPy's NaT; not imported, so that training loads no Arrow

# Widest first, so that each tensor starts at a multiple of its width.
DTYPES: dict[str, np.dtype[Any]] = {
    "offsets": np.dtype("<i8"),
    "times": np.dtype("<i8"),
    "tokens": np.dtype("<i4"),
    "numeric_values": np.dtype("<f4"),
}
_SIZE_BYTES = 8
_PLAIN_NAME = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)$)[a-z0-9][a-z0-9_-]{0,63}")


class SplitEntry(BaseModel, frozen=True):
    split: str | None
    file: str = Field(pattern=r"^[a-z0-9_.-]+\.safetensors$")
    subjects: int
    tokens: int


class _VersionOnly(BaseModel, frozen=True):
    format_version: int


class ExportIndex(_VersionOnly, frozen=True):
    """The contents of `export.json`."""

    tokenizer_fingerprint: str
    vocab_size: int
    time_zone: str | None
    splits: list[SplitEntry]
    has_numeric_values: bool = False
    age_tokens: list[int] = []  # those of `insert_age`
    note_start_token: int | None = None
    end_of_text_token: int | None = None  # only in the export of a bundle

    @property
    def holds_documents(self) -> bool:
        return self.end_of_text_token is not None

    @property
    def noun(self) -> str:
        return "document" if self.holds_documents else "timeline"

    @property
    def tensors(self) -> list[str]:
        """The names of the tensors in each split's file, in order."""
        optional = {"times": not self.holds_documents, "numeric_values": self.has_numeric_values}
        return [name for name in DTYPES if optional.get(name, True)]

    @property
    def files(self) -> list[str]:
        """The names of all of the export's files."""
        added = [TRANSFORMERS_FILE] if self.format_version >= 2 else []
        tensors = [entry.file for entry in self.splits]
        return [*tensors, *added, SUBJECTS_FILE, VOCABULARY_FILE, INDEX_FILE]


def file_name(split: str | None) -> str:
    """Name a split's file so that it is valid on every system, and unlike any other split's.

    >>> file_name("train"), file_name(None)
    ('train.safetensors', '_no_split.safetensors')
    """
    if split is None:
        return "_no_split.safetensors"
    if _PLAIN_NAME.fullmatch(split):
        return f"{split}.safetensors"
    safe = re.sub(r"[^a-z0-9_-]+", "_", split)[:40]
    return f"{safe}_.{hashlib.sha256(split.encode()).hexdigest()[:12]}.safetensors"


def read_index(folder: Path) -> ExportIndex:
    finish_commit(folder)
    path = folder / INDEX_FILE
    if not path.is_file():
        raise TokenloomError(f"{path} does not exist. Give a folder that `tokenloom export` wrote.")
    text = path.read_text("utf-8-sig", errors="replace")
    remedy = "export again into an empty folder"
    try:
        version = _VersionOnly.model_validate_json(text).format_version
        check_version(path, version, FORMAT_VERSION, remedy)
        return ExportIndex.model_validate_json(text)
    except ValidationError as error:
        raise TokenloomError(
            f"{path} is damaged, or is not the index of an export. Copy it again, or {remedy}."
        ) from error


def write_header(file: BinaryIO, entry: SplitEntry, index: ExportIndex) -> dict[str, int]:
    """Write a safetensors header, and return the byte at which each tensor will start.

    The safetensors library cannot write a tensor in parts.
    """
    header = _header(entry, index)
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % _SIZE_BYTES)
    file.write(len(text).to_bytes(_SIZE_BYTES, "little") + text)
    return {name: file.tell() + header[name]["data_offsets"][0] for name in index.tensors}


def map_tensors(folder: Path, entry: SplitEntry, index: ExportIndex) -> Mapping[str, NDArray[Any]]:
    """Memory-map a split's tensors, read-only. Refuses a file that the index does not describe."""
    path, header = folder / entry.file, _header(entry, index)
    try:
        data = np.asarray(np.memmap(path, np.uint8, "r"))
        start = _SIZE_BYTES + int.from_bytes(data[:_SIZE_BYTES].tobytes(), "little")
        whole = len(data) == start + header[index.tensors[-1]]["data_offsets"][1]
        matches = whole and json.loads(data[_SIZE_BYTES:start].tobytes()) == header
    except (FileNotFoundError, ValueError):
        matches = False
    if not matches:
        raise TokenloomError(
            f"{path} is missing, cut short, or from another export than {folder / INDEX_FILE}. "
            "Copy the whole folder again, or export again."
        )
    return {
        name: data[start:][slice(*header[name]["data_offsets"])].view(DTYPES[name])
        for name in index.tensors
    }


def _header(entry: SplitEntry, index: ExportIndex) -> dict[str, Any]:
    metadata = {
        VERSION_KEY: str(index.format_version),
        "tokenloom.tokenizer": index.tokenizer_fingerprint,
        "tokenloom.split": entry.split or "",
    }
    header: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name in index.tensors:
        dtype = DTYPES[name]
        length = entry.subjects + 1 if name == "offsets" else entry.tokens
        span = [end, end := end + length * dtype.itemsize]
        kind = f"{dtype.kind.upper()}{dtype.itemsize * 8}"
        header[name] = {"dtype": kind, "shape": [length], "data_offsets": span}
    return header
