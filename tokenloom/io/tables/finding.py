"""Finding the files that a table's name stands for."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tokenloom.io.columns import folded
from tokenloom.io.object_storage import SourcePath
from tokenloom.io.tables.parts import in_natural_order
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import first_few

_PARQUET = r"parquet|parq|pq"
_WORKBOOK = r"xls[xmb]?|ods"
_TABLE_SUFFIX = re.compile(
    rf"\.({_PARQUET}|{_WORKBOOK}|([ctp]sv(\.txt)?|txt|tab|dat)(\.gz)?)$", re.IGNORECASE
)
# A table in one of these is chosen over the workbook or text file that it was exported from.
_USUAL_SUFFIX = re.compile(r"\.(parquet|[ct]sv(\.gz)?)$", re.IGNORECASE)
# What Windows, macOS, editors and Spark leave beside the files of users.
HOUSEKEEPING = re.compile(
    r"Thumbs\.db|desktop\.ini|\$RECYCLE\.BIN|.+[:\uf03a]Zone\.Identifier|__MACOSX|Icon\r|.+~|~\$.*"
    r"|_SUCCESS|_temporary|_(common_)?metadata|_(committed|started)_\d+|.*_\$folder\$"
)
# What describes a table, or made it, and holds none of its rows.
_NOT_DATA = re.compile(
    r"(readme|licen[cs]e|changelog|(sha\d+|md5)sums?)(\.(txt|rst))?|(.*[-_.])?manifest(\.json)?"
    r"|index\.html|.*\.(md|pdf|docx?|log|sql|py|r|sas|sh|ipynb|ya?ml|crc|md5|sha\d+|metadata)",
    re.IGNORECASE,
)
_REMEDIES = {
    r"zip|bz2|xz|zst|7z|rar|tar|tgz": "Unpack it",
    r"sas7bdat|xpt": "Export it from SAS as CSV (PROC EXPORT)",
}


@dataclass(frozen=True)
class TableFiles:
    name: str
    path: SourcePath  # the file, or the folder of parts
    files: tuple[SourcePath, ...]


def find_table(raw: SourcePath, name: str) -> TableFiles | None:
    """Find the table of that name under `raw`, in any letter case, with or without its suffix."""
    *steps, last = re.split(r"[/\\]", name.strip())
    folders = [raw]
    for step in steps:
        if step != ".":
            folders = [
                child
                for folder in folders
                for child in children(folder)
                if folded(child.name) == folded(step)
            ]
    found = [
        TableFiles(name, path, files)
        for folder in folders
        for path in children(folder)
        if _is_named(path, last) and (files := tuple(_data_files(path)))
    ]
    for suffix in (_USUAL_SUFFIX, _TABLE_SUFFIX):
        if best := [one for one in found if any(suffix.search(file.name) for file in one.files)]:
            if len(best) > 1:
                raise TokenloomError(
                    f'The table "{name}" could be {" or ".join(str(one.path) for one in best)}. '
                    "Keep one, or give the name with its suffix."
                )
            found = best
            break
    if not found:
        return None
    _check_formats(found[0])
    return found[0]


def table_names(raw: SourcePath) -> list[str]:
    """List names to suggest: the tables in the folder, and the files one folder further down."""
    names = set()
    for path in children(raw):
        if path.is_dir() or _TABLE_SUFFIX.search(path.name):
            names.add(_TABLE_SUFFIX.sub("", path.name))
        names.update(
            f"{path.name}/{_TABLE_SUFFIX.sub('', child.name)}"
            for child in children(path)
            if _TABLE_SUFFIX.search(child.name) and not re.match(r"part|\d", child.name)
        )
    return sorted(names)


def children(folder: SourcePath) -> list[SourcePath]:
    """List a folder, without hidden and housekeeping files, and with part-2 before part-10."""
    if isinstance(folder, Path) and not folder.is_dir():
        return []
    return sorted(
        (
            child
            for child in folder.iterdir()
            if not (child.name.startswith(".") or HOUSEKEEPING.fullmatch(child.name))
        ),
        key=lambda child: in_natural_order(child.name),
    )


def walk(
    path: SourcePath, is_wanted: Callable[[SourcePath], bool] = lambda _: True
) -> Iterator[SourcePath]:
    """List all but the folders at or below a path, in the order of `children`.

    `is_wanted` chooses among the children of each folder. Links are followed, unless they lead
    back up. A broken link is listed, so that its reader can refuse it.
    """

    def below(path: SourcePath, above: tuple[SourcePath, ...]) -> Iterator[SourcePath]:
        if not path.is_dir():
            yield path
        elif (real := path.resolve()) not in above:
            for child in filter(is_wanted, children(path)):
                yield from below(child, (*above, real))

    return below(path, ())


def is_parquet(path: SourcePath) -> bool:
    return bool(re.fullmatch(_PARQUET, path.suffix[1:].lower()))


def is_table_file(path: SourcePath) -> bool:
    """Whether a file is named as a table in any format that can be read."""
    return bool(_TABLE_SUFFIX.search(path.name)) and not _NOT_DATA.fullmatch(path.name)


def is_workbook(path: SourcePath) -> bool:
    return bool(re.fullmatch(_WORKBOOK, path.suffix[1:].lower()))


def _is_named(path: SourcePath, name: str) -> bool:
    """Whether the name is the path's, with or without a suffix such as .csv, .sav or .csv.zip."""
    bare_names = [path.name, _TABLE_SUFFIX.sub("", path.name)]
    if not (path.is_dir() or _TABLE_SUFFIX.search(path.name)):
        bare_names += [path.stem, Path(path.stem).stem]
    return folded(name) in map(folded, bare_names)


def _check_formats(table: TableFiles) -> None:
    """Refuse a table of which any file would be left unread."""
    if unread := [file for file in table.files if not _TABLE_SUFFIX.search(file.name)]:
        suffix = unread[0].suffix[1:].lower()
        remedy = next(
            (remedy for kinds, remedy in _REMEDIES.items() if re.fullmatch(kinds, suffix)),
            "Export it as Parquet or CSV, with that suffix",
        )
        raise TokenloomError(
            f"{first_few([str(file) for file in unread])} cannot be read as the table "
            f'"{table.name}", which must be Parquet, CSV, other delimited text or a workbook. '
            f"{remedy}, or move it away if it holds no rows of this table."
        )
    if len({is_parquet(file) for file in table.files}) > 1:
        others = [file.name for file in table.files if not is_parquet(file)]
        raise TokenloomError(
            f"{table.path} holds both Parquet and CSV files or workbooks ({first_few(others)}). "
            "Keep the parts of one table in it, all in one format."
        )
    # Reading a workbook and its export would double their rows.
    bare_names: dict[SourcePath, SourcePath] = {}
    for file in table.files:
        twin = bare_names.setdefault(file.with_name(_TABLE_SUFFIX.sub("", file.name) or "_"), file)
        if twin != file:
            raise TokenloomError(
                f"{twin} and {file} may hold the same rows. Keep one, or rename one if they differ."
            )


def _data_files(table: SourcePath) -> Iterator[SourcePath]:
    def is_wanted(path: SourcePath) -> bool:
        if path.name == "_delta_log":
            raise TokenloomError(
                f"{path.parent} is a Delta table, whose files include deleted rows. "
                "Export it as plain Parquet."
            )
        # Hadoop's tools keep their own records under names that start with "_".
        is_data = "=" in path.name or bool(_TABLE_SUFFIX.search(path.name))
        return is_data or not path.name.startswith("_")

    return (path for path in walk(table, is_wanted) if not _NOT_DATA.fullmatch(path.name))
