"""Listing the files that a path, folder or glob stands for, and telling the kind of each."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tokenloom.io.object_storage import SourcePath, matching, relative, source_path
from tokenloom.io.tables.finding import HOUSEKEEPING, is_workbook, walk
from tokenloom.io.tables.parts import in_natural_order
from tokenloom.support.errors import TokenloomError

Kind = Literal["text", "jsonl", "csv", "workbook", "parquet"]

_KINDS: dict[str, Kind] = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".jsonlines": "jsonl",
    ".csv": "csv",
    ".tsv": "csv",
    ".psv": "csv",
    ".parquet": "parquet",
    ".parq": "parquet",
    ".pq": "parquet",
}
_NOT_TEXT = re.compile(
    r"\.(json|pdf|rtf|doc[xm]?|xls[xmb]?|pptx?|od[tsp]|pages|numbers|epub|msg"
    r"|png|jpe?g|gif|bmp|tiff?|webp|heic|svg|dcm|wav|mp[34]|mov"
    r"|zip|tar|tgz|bz2|xz|zst|7z|rar|arrow|feather|avro|orc|db|sqlite|duckdb|np[yz]|pkl|h5"
    r"|sas7bdat|xpt|sav|dta|rds|rdata)"
)
_LONGEST_PATH = 4096
_LONGEST_SHOWN = 200


@dataclass(frozen=True)
class SourceFile:
    path: SourcePath
    name: str  # relative to the source, with forward slashes
    kind: Kind


def source_files(source: SourcePath | str) -> list[SourcePath]:
    """List the files that a source stands for, in the order in which they are read."""
    return [file.path for file in find_files([source])]


def find_files(
    sources: Sequence[SourcePath | str],
    outputs: Collection[Path] = (),
    *,
    name_by_files: bool = False,
) -> list[SourceFile]:
    """List the files of all the sources, each with the name that its documents' default ids use.

    Args:
        sources: Files, folders or globs.
        outputs: The resolved paths of what the caller writes. Folders and globs leave them out.
        name_by_files: Make names relative to the deepest folder that holds all the files found,
            rather than all the sources.
    """
    found = [_match(source) for source in sources]
    names = {path.name for path in outputs}
    paths = [
        path
        for source, (_, matched) in zip(sources, found, strict=True)
        for path in matched
        if not (
            path.name in names and path.resolve() in outputs and path != source_path(str(source))
        )
    ]
    if not paths:
        raise TokenloomError(f"{sources[0]} holds only the output. Name the documents as input.")
    folders = {path.parent for path in paths} if name_by_files else {each for each, _ in found}
    try:
        home = os.path.commonpath(list(map(_absolute, folders)))
    except ValueError:  # on different drives
        home = None
    return [_source_file(path, home) for path in paths]


def _absolute(path: SourcePath) -> str:
    """Spell a URL as a path too, so that documents in a bucket get the names they have on disk."""
    return os.path.abspath(path if isinstance(path, Path) else f"/{path}")  # noqa: PTH100


def _source_file(path: SourcePath, home: str | None) -> SourceFile:
    name = Path(os.path.relpath(_absolute(path), home) if home else str(path)).as_posix()
    if re.search("[\ud800-\udfff]", name):
        raise TokenloomError(f"The file name {str(path)!a} is not valid Unicode. Rename the file.")
    if is_workbook(path):
        return SourceFile(path, name, "workbook")
    unzipped = Path(path.name.lower().removesuffix(".gz"))
    suffix = unzipped.suffix
    if suffix == ".txt":  # Notepad adds it to notes.csv
        return SourceFile(path, name, _KINDS.get(Path(unzipped.stem).suffix, "text"))
    if _NOT_TEXT.fullmatch(suffix):
        remedy = "Save it as plain text, JSON Lines, CSV or Parquet"
        if suffix == ".json":
            remedy = "Save it as JSON Lines (.jsonl), with one object on each line"
        raise TokenloomError(
            f"{path} cannot be read as documents. {remedy}, or leave it out with a glob such as "
            '"notes/**/*.txt".'
        )
    return SourceFile(path, name, _KINDS.get(suffix, "text"))


def _match(source: SourcePath | str) -> tuple[SourcePath, list[SourcePath]]:
    """Return the folder that names start from, and the files of one source."""
    written = str(source)
    if not written.strip() or len(written) > _LONGEST_PATH or "\0" in written:
        raise _no_match(source)
    path = source_path(written)
    # The part that exists is taken literally, since folders may have brackets in their names.
    folder = next((step for step in (path, *path.parents) if _exists(step)), None)
    if folder is None:
        raise _no_match(source)
    if folder == path:
        if files := list(_ordinary_files(path)):
            return (path if path.is_dir() else path.parent), files
        raise TokenloomError(f"{path} holds no files, apart from hidden ones.")
    matches = matching(folder, str(relative(path, folder)))
    steps = {match: relative(match, folder).parts for match in matches}
    visible = [
        match
        for match in sorted(matches, key=lambda match: [*map(in_natural_order, steps[match])])
        if not any(map(HOUSEKEEPING.fullmatch, steps[match]))
    ]
    if files := list(dict.fromkeys(file for match in visible for file in _ordinary_files(match))):
        return folder, files
    raise _no_match(source)


def _exists(path: SourcePath) -> bool:
    # Path.exists raises where a name is too long, as a document passed for a path is.
    return os.path.exists(path) if isinstance(path, Path) else path.exists()  # noqa: PTH110


def _ordinary_files(top: SourcePath) -> Iterator[SourcePath]:
    for path in walk(top):
        if not path.is_file():
            raise TokenloomError(
                f"{path} is a broken link, a pipe or a device. Name ordinary files."
            )
        yield path


def _no_match(source: SourcePath | str) -> TokenloomError:
    written = str(source)
    remedy = "Check the path."
    if isinstance(source, str):
        remedy += " In Python, a lone string is a path: pass one document as [text]."
    looks_like_path = not isinstance(source, str) or re.fullmatch(r"[-\w./\\*?~:=\[\]]+", written)
    if len(written) <= _LONGEST_SHOWN and looks_like_path:
        return TokenloomError(f'No file, folder or glob matches "{written}". {remedy}')
    return TokenloomError(
        f"No file, folder or glob matches the source. {remedy}",
        private=f"The source starts with {written[:_LONGEST_SHOWN]!r}.",
    )
