"""The views over a bare folder, which `collate`, `tokenize`, `winnow` or `bundle` wrote.

The views expect a project's layout, so a temporary one is made of links to the folder's files.
Nothing is written to the folder itself, and no patient's row is copied.
"""

import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.events.folder import read_folder_tokenizer
from tokenloom.events.learned import Learned
from tokenloom.events.provenance import same_timelines
from tokenloom.events.stored import TIMELINES_FILE, TOKENIZER_FILE, read_footer
from tokenloom.events.tokenizer_file import read_tokenizer
from tokenloom.events.transfer.report import CODES_FILE
from tokenloom.io.collated import DESCRIPTIONS_FILE, EVENTS_FILE, SPLITS_FILE, Collated
from tokenloom.io.publishing import finish_commit
from tokenloom.support.errors import TokenloomError, TokenloomWarning
from tokenloom.views.catalog import Outputs
from tokenloom.views.text_views import SUBWORDS_FOLDER

_LABELS_FILE, _BUNDLE_FILE = "labels.parquet", "bundle.json"
_TASK = "labels"
_IN_A_PROJECT = "Give the project with --project."


@contextmanager
def viewed_folder(folder: Path) -> Iterator[tuple[Outputs, Learned | None]]:
    """Yield a folder's outputs, and its tokenizer if it has one.

    The dataset, the tokenizer and the corpus are all named after the folder.
    """
    folder = folder.resolve()
    _require_outputs(folder)
    name, learned = folder.name, None
    with tempfile.TemporaryDirectory(prefix="tokenloom-") as scratch:
        root = Path(scratch)
        outputs = Outputs(root, [name], [name], pairs=[])
        _link(folder, root / "datasets" / name, EVENTS_FILE, SPLITS_FILE)
        _write_codes(Collated.in_folder(folder), root / "datasets" / name / DESCRIPTIONS_FILE)

        if (folder / TIMELINES_FILE).exists():
            learned, footer = read_folder_tokenizer(folder, _IN_A_PROJECT)
            pair = f"{name}@{name}"
            _link(folder, root / "timelines" / pair, TIMELINES_FILE, CODES_FILE)
            outputs = replace(outputs, pairs=[(name, name)], reports=[(name, name)])
            if _has_current_labels(folder, footer):
                _link(folder, root / "labels" / _TASK / pair, _LABELS_FILE)
                outputs = replace(outputs, labelled=[(_TASK, name, name)])
        elif (folder / TOKENIZER_FILE).exists():
            learned = read_tokenizer(folder / TOKENIZER_FILE)
        if learned:
            (tables := root / "tokenizers" / name).mkdir(parents=True)
            learned.bins.write_parquet(tables / "bins.parquet")
            learned.lookup.write_parquet(tables / "lookup.parquet", learned.fingerprint)

        if (folder / _BUNDLE_FILE).exists():
            corpus, shared = root / "corpora" / name, "vocabulary.parquet"
            _link(folder, corpus, "documents.parquet", "copies.parquet", "word.parquet", shared)
            _link(folder, corpus / SUBWORDS_FOLDER, "subword.parquet", shared)
            outputs = replace(outputs, corpora=[name], levels=[(name, "word"), (name, "subword")])
        yield outputs, learned


def _require_outputs(folder: Path) -> None:
    if not folder.is_dir():
        raise TokenloomError(f"{folder} is not a folder. Give the one that holds {EVENTS_FILE}.")
    finish_commit(folder)
    if any((folder / name).exists() for name in (EVENTS_FILE, TIMELINES_FILE, _BUNDLE_FILE)):
        return
    if any((folder / name).exists() for name in ("tokenloom.yaml", "tokenloom.duckdb")):
        raise TokenloomError(f"{folder} belongs to a project. {_IN_A_PROJECT}")
    raise TokenloomError(
        f"{folder} has no {EVENTS_FILE}, {TIMELINES_FILE} or {_BUNDLE_FILE}. Give a folder that "
        "`tokenloom collate`, `tokenize` or `bundle` wrote."
    )


def _link(folder: Path, into: Path, *names: str) -> None:
    into.mkdir(parents=True)
    for name in names:
        if (folder / name).exists():
            read_footer(folder / name)  # so that an error names the file, and not its link
            (into / name).symlink_to(folder / name)


def _write_codes(dataset: Collated, path: Path) -> None:
    """Write a row for each described code, as a project stores them."""
    descriptions, table = dataset.descriptions(), dataset.parent_codes()
    parents = {row["code"]: row["parent_codes"] for row in table.to_pylist()} if table else {}
    codes = list(descriptions | parents)
    columns = {
        "code": pa.array(codes, pa.string()),
        "description": pa.array(map(descriptions.get, codes), pa.string()),
        "parent_codes": pa.array(map(parents.get, codes), pa.list_(pa.string())),
    }
    pq.write_table(pa.table(columns), path)


def _has_current_labels(folder: Path, timelines: dict[str, str]) -> bool:
    if not (folder / _LABELS_FILE).exists():
        return False
    if same_timelines(read_footer(folder / _LABELS_FILE), timelines):
        return True
    message = (
        f"{folder / _LABELS_FILE} is left out, since it was not made from these timelines. "
        "Run `tokenloom winnow` again, or `tokenloom label` if that made it."
    )
    warnings.warn(message, TokenloomWarning, stacklevel=2)
    return False
