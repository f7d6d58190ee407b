"""Listing the files that a path, folder or glob stands for, and telling the kind of each."""

import glob
import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tokenloom.io.tables.finding import HOUSEKEEPING, children, is_workbook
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
    path: Path
    name: str  # relative to the source, with forward slashes
    kind: Kind


def source_files(source: Path | str) -> list[Path]:
    """List the files that a source stands for, in the order in which they are read."""
    return [file.path for file in find_files([source])]


def find_files(
    sources: Sequence[Path | str], outputs: Collection[Path] = (), *, name_by_files: bool = False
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
        if not (path.name in names and path.resolve() in outputs and path != Path(source))
    ]
    if not paths:
        raise TokenloomError(f"{sources[0]} holds only the output. Name the documents as input.")
    folders = {path.parent for path in paths} if name_by_files else {each for each, _ in found}
    try:
        home = os.path.commonpath(list(map(os.path.abspath, folders)))
    except ValueError:  # on different drives
        home = None
    return [_source_file(path, home) for path in paths]


def _source_file(path: Path, home: str | None) -> SourceFile:
    name = Path(os.path.relpath(path, home) if home else path).as_posix()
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


def _match(source: Path | str) -> tuple[Path, list[Path]]:
    """Return the folder that names start from, and the files of one source."""
    written = str(source)
    if not written.strip() or len(written) > _LONGEST_PATH or "\0" in written:
        raise _no_match(source)
    path = Path(os.path.expanduser(written))  # noqa: PTH111  (pathlib raises on "~5 mg")
    # The part that exists is taken literally, since folders may have brackets in their names.
    folder = next((step for step in (path, *path.parents) if os.path.exists(step)), None)  # noqa: PTH110
    if folder is None:
        raise _no_match(source)
    if folder == path:
        if files := list(_walk(path, ())):
            return (path if path.is_dir() else path.parent), files
        raise TokenloomError(f"{path} holds no files, apart from hidden ones.")
    matches = glob.glob(str(path.relative_to(folder)), root_dir=folder, recursive=True)  # noqa: PTH207
    visible = [
        folder / match
        for match in sorted(matches, key=lambda path: [*map(in_natural_order, Path(path).parts)])
        if not any(HOUSEKEEPING.fullmatch(step) for step in Path(match).parts)
    ]
    if files := list(dict.fromkeys(file for match in visible for file in _walk(match, ()))):
        return folder, files
    raise _no_match(source)


def _walk(path: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif not path.is_dir():
        raise TokenloomError(f"{path} is a broken link, a pipe or a device. Name ordinary files.")
    elif (real := path.resolve()) not in above:  # a link may lead back up
        for child in children(path):
            yield from _walk(child, (*above, real))


def _no_match(source: Path | str) -> TokenloomError:
    written = str(source)
    remedy = "Check the path."
    if not isinstance(source, Path):
        remedy += " In Python, a lone string is a path: pass one document as [text]."
    looks_like_path = isinstance(source, Path) or re.fullmatch(r"[-\w./\\*?~:=\[\]]+", written)
    if len(written) <= _LONGEST_SHOWN and looks_like_path:
        return TokenloomError(f'No file, folder or glob matches "{written}". {remedy}')
    return TokenloomError(
        f"No file, folder or glob matches the source. {remedy}",
        private=f"The source starts with {written[:_LONGEST_SHOWN]!r}.",
    )
