"""Finding a tokenizer's files, reading them as data, and telling their format."""

import codecs
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tokenloom.support.errors import TokenloomError, nearest
from tokenloom.text.subword_options import FILE_SUFFIXES, FilesSpec, expanded, is_local, paths_of

MAX_FILE_BYTES = 128 * 2**20
MAX_ID = 5_000_000

# The usual names in a model's folder, the most complete format first.
LAYOUTS = (
    ("hf_tokenizer_json", ("tokenizer.json",)),
    ("bpe_gpt2", ("vocab.json", "merges.txt")),
    ("bpe_gpt2", ("encoder.json", "vocab.bpe")),
    ("wordpiece", ("vocab.txt",)),
    ("sentencepiece", ("spiece.model",)),
    ("sentencepiece", ("sentencepiece.bpe.model",)),
    ("sentencepiece", ("spm.model",)),
    ("sentencepiece", ("tokenizer.model",)),
    ("tiktoken", ("tokenizer.model",)),
)
SETTINGS_FILES = ("special_tokens_map.json", "tokenizer_config.json", "added_tokens.json")
_SUFFIXES = {
    "sentencepiece": (".model", ".spm"),
    "tiktoken": (".model", ".tiktoken"),
    None: (".model", ".spm", ".tiktoken"),
}


def layouts(format: str | None) -> list[tuple[str, ...]]:
    return list(dict.fromkeys(names for kind, names in LAYOUTS if format in (kind, None)))


def looked_for(format: str | None) -> str:
    return ", ".join(" with ".join(names) for names in layouts(format))


def main_file_in(folder: Path, format: str | None) -> Path:
    """Find the tokenizer's main file in a model's folder."""
    for names in layouts(format):
        if all((folder / name).is_file() for name in names):
            return folder / names[0]
    suffixes = _SUFFIXES.get(format, ())
    with read_as(folder, "a folder"):
        found = sorted(path for path in folder.iterdir() if path.suffix.lower() in suffixes)
    if len(found) == 1:
        return found[0]
    if found:
        names = tuple(path.name for path in found)
        raise TokenloomError(f"{folder} holds several tokenizers: {', '.join(names)}. Name one.")
    raise TokenloomError(
        f"{folder} holds none of these tokenizer files: {looked_for(format)}. "
        "Name the file itself, if it is called something else."
    )


def local_files(source: object) -> list[Path]:
    """List the files that a tokenizer may be read from. A model's weights are not among them."""
    if isinstance(source, FilesSpec):
        named = list(paths_of(source).values())
    else:
        named = [Path(source)] if isinstance(source, str | Path) and is_local(source) else []
    return list(dict.fromkeys(file for path in named for file in _files_at(expanded(path))))


def _files_at(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted(file for file in path.iterdir() if file.suffix.lower() in FILE_SUFFIXES)
    # A bare vocabulary is read together with what lies beside it.
    names = () if path.name == "tokenizer.json" else ("merges.txt", "vocab.bpe", *SETTINGS_FILES)
    return [path, *(path.parent / name for name in names if (path.parent / name).is_file())]


def require_small(name: object, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise TokenloomError(
            f"{name} has {size:,} bytes, and a tokenizer file may have {MAX_FILE_BYTES >> 20} MiB "
            "at most. Check that it is the tokenizer and not the model's weights."
        )


def read_bytes(path: Path) -> bytes:
    with read_as(path, "a file"):
        if not path.is_file():
            beside = [each.name for each in path.parent.glob("*") if each != path]
            match = nearest(path.name, beside)
            cause = "is not a file" if path.exists() else "does not exist"
            remedy = f'Did you mean "{match}"?' if match else "Check the path."
            raise TokenloomError(f"The tokenizer file {path} {cause}. {remedy}")
        require_small(path, path.stat().st_size)
        data = path.read_bytes()
    if not data:
        raise TokenloomError(f"The tokenizer file {path} is empty. Copy or download it again.")
    if data.startswith(b"version https://git-lfs"):
        raise TokenloomError(f"{path} is a Git LFS pointer. Fetch the file with `git lfs pull`.")
    return data


def read_text(path: Path) -> str:
    """Read a file, with LF line ends. Only CR and LF end a line: a piece may hold other breaks."""
    data = read_bytes(path)
    with read_as(path, "UTF-8 text"):
        return re.sub(r"\r+\n?", "\n", data.decode(_encoding(data)))


def read_lines(path: Path) -> list[str]:
    return [line.rstrip(" \t") for line in read_text(path).rstrip(" \t\n").split("\n")]


def read_json(path: Path) -> dict[str, Any]:
    with read_as(path, "JSON"):
        content = json.loads(read_text(path))
        if not isinstance(content, dict):
            raise ValueError("it holds no mapping")
    return content


def format_of(path: Path) -> str | None:
    """Tell a file's format by its content. Names mislead: tokenizer.model may be tiktoken's."""
    data = read_bytes(path)
    if re.match(rb"\n.{1,2}\n", data, re.DOTALL) and b"\0" in data:
        return "sentencepiece"
    text = data.decode(_encoding(data), "replace")
    if re.match(r'\s*\{\s*"', text):
        content = read_json(path)
        if isinstance(content.get("model"), dict):
            return "hf_tokenizer_json"
        return "bpe_gpt2" if all(type(each) is int for each in content.values()) else None
    if re.match(r"(?:[A-Za-z0-9+/]{4})*[A-Za-z0-9+/=]{4} \d+\s", text):
        return "tiktoken"
    return "wordpiece" if re.search(r"(^|[\r\n])\[UNK\][ \t]*([\r\n]|$)", text) else None


@contextmanager
def read_as(name: object, kind: str) -> Iterator[None]:
    """Turn a library's refusal of a file into our error. A Rust panic is not even an Exception."""
    try:
        yield
    except (TokenloomError, KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:
        raise TokenloomError(
            f"{name} cannot be read as {kind}: {str(error)[:200].rstrip('. ')}. "
            "Check that it is the right one, whole and unchanged."
        ) from error


def _encoding(data: bytes) -> str:
    return "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
