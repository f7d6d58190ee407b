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

FORMAT_VERSION = 1
INDEX_FILE = "export.json"
SUBJECTS_FILE = "subjects.parquet"
VOCABULARY_FILE = "tokenizer.json"
NO_TIME = np.iinfo(np.int64).min  # NumPy's NaT

# Widest first, so that each tensor starts at a multiple of its width.
DTYPES: dict[str, np.dtype[Any]] = {
    "offsets": np.dtype("<i8"),
    "times": np.dtype("<i8"),
    "tokens": np.dtype("<i4"),
}
_SIZE_BYTES = 8
_PLAIN_NAME = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)$)[a-z0-9][a-z0-9_-]{0,63}")


class SplitEntry(BaseModel, frozen=True):
    split: str | None
    file: str = Field(pattern=r"^[a-z0-9_.-]+\.safetensors$")
    subjects: int
    tokens: int


class _Versioned(BaseModel, frozen=True):
    format_version: int


class Index(_Versioned, frozen=True):
    tokenizer_fingerprint: str
    vocab_size: int
    time_zone: str | None
    splits: list[SplitEntry]


def file_name(split: str | None) -> str:
    """Valid on every system, and different for different splits."""
    if split is None:
        return "_no_split.safetensors"
    if _PLAIN_NAME.fullmatch(split):
        return f"{split}.safetensors"
    readable = re.sub(r"[^a-z0-9_-]+", "_", split)[:40]
    return f"{readable}_.{hashlib.sha256(split.encode()).hexdigest()[:12]}.safetensors"


def read_index(folder: Path) -> Index:
    finish_commit(folder)
    path = folder / INDEX_FILE
    if not path.is_file():
        raise TokenloomError(f"{path} does not exist. Give a folder that `tokenloom export` wrote.")
    text, remedy = (
        path.read_text("utf-8-sig", errors="replace"),
        "export again into an empty folder",
    )
    try:
        version = _Versioned.model_validate_json(text).format_version
        check_version(path, version, FORMAT_VERSION, remedy)
        return Index.model_validate_json(text)
    except ValidationError as error:
        raise TokenloomError(
            f"{path} is damaged, or is not the index of an export. Copy it again, or {remedy}."
        ) from error


def write_header(file: BinaryIO, entry: SplitEntry, index: Index) -> dict[str, int]:
    """Gives the byte at which each tensor starts. The safetensors library cannot stream."""
    header = _header(entry, index)
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % _SIZE_BYTES)
    file.write(len(text).to_bytes(_SIZE_BYTES, "little") + text)
    return {name: file.tell() + header[name]["data_offsets"][0] for name in DTYPES}


def map_tensors(folder: Path, entry: SplitEntry, index: Index) -> Mapping[str, NDArray[Any]]:
    """Read-only arrays on a memory map, if the file is the one that the index describes."""
    path, header = folder / entry.file, _header(entry, index)
    try:
        data = np.asarray(np.memmap(path, np.uint8, "r"))
        start = _SIZE_BYTES + int.from_bytes(data[:_SIZE_BYTES].tobytes(), "little")
        whole = len(data) == start + header["tokens"]["data_offsets"][1]
        matches = whole and json.loads(data[_SIZE_BYTES:start].tobytes()) == header
    except (FileNotFoundError, ValueError):
        matches = False
    if not matches:
        raise TokenloomError(
            f"{path} is missing, cut short, or from another export than {folder / INDEX_FILE}. "
            "Copy the whole folder again, or export again."
        )
    return {
        name: data[start:][slice(*header[name]["data_offsets"])].view(dtype)
        for name, dtype in DTYPES.items()
    }


def _header(entry: SplitEntry, index: Index) -> dict[str, Any]:
    marks = {
        VERSION_KEY: str(index.format_version),
        "tokenloom.tokenizer": index.tokenizer_fingerprint,
        "tokenloom.split": entry.split or "",
    }
    header: dict[str, Any] = {"__metadata__": marks}
    end = 0
    for name, dtype in DTYPES.items():
        length = entry.subjects + 1 if name == "offsets" else entry.tokens
        span = [end, end := end + length * dtype.itemsize]
        header[name] = {"dtype": f"I{dtype.itemsize * 8}", "shape": [length], "data_offsets": span}
    return header
