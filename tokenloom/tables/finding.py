"""Which files a table's name stands for."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tokenloom.support.errors import TokenloomError
from tokenloom.tables.names import folded, in_natural_order

_TABLE_SUFFIX = re.compile(r"\.(parquet|[ct]sv(\.gz)?)$", re.IGNORECASE)
_OTHER_SUFFIX = re.compile(r"\.(xls[xmb]?|ods|([ct]sv\.)?(zip|bz2|xz|zst))$", re.IGNORECASE)


@dataclass(frozen=True)
class TableFiles:
    name: str
    path: Path  # the file, or the folder of parts
    files: tuple[Path, ...]


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def find_table(raw: Path, name: str) -> TableFiles | None:
    """The table of that name in any letter case, with or without its suffix."""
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
    nearby = [child for folder in folders for child in children(folder)]
    wanted = folded(last)
    found = [
        TableFiles(name, path, files)
        for path in nearby
        if wanted in (folded(path.name), folded(_TABLE_SUFFIX.sub("", path.name)))
        and (files := tuple(_parts(path)))
    ]
    if len(found) > 1:
        raise TokenloomError(
            f'The table "{name}" could be {" or ".join(str(table.path) for table in found)}. '
            "Keep one, or give the name with its suffix."
        )
    if found:
        if len({is_parquet(file) for file in found[0].files}) > 1:
            raise TokenloomError(
                f"{found[0].path} holds both Parquet and CSV files. Keep the parts of one table "
                "in it, all in one format."
            )
        return found[0]
    for path in nearby:
        stem = _OTHER_SUFFIX.sub("", path.name)
        if stem != path.name and wanted in (folded(stem), folded(path.name)):
            raise TokenloomError(
                f"{path} is a workbook or an archive, which cannot be read as a table. "
                f'Save or unpack it as "{stem}.csv" (in Excel, choose "CSV UTF-8").'
            )
    return None


def table_names(raw: Path) -> list[str]:
    """Names to suggest: the tables in the folder, and the files one folder further down."""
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


def children(folder: Path) -> list[Path]:
    """What a folder holds, with part-2 before part-10."""
    if not folder.is_dir():
        return []
    return sorted(
        (child for child in folder.iterdir() if not child.name.startswith((".", "~$"))),
        key=lambda child: in_natural_order(child.name),
    )


def _parts(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        if _TABLE_SUFFIX.search(path.name):
            yield path
        return
    for child in children(path):
        if child.name == "_delta_log":
            raise TokenloomError(
                f"{path} is a Delta table, whose files include deleted rows. "
                "Export it as plain Parquet."
            )
        if not child.name.startswith("_") or "=" in child.name:
            yield from _parts(child)
