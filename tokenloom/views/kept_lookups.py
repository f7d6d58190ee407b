"""A copy of the lookup beside the timelines that were made with it.

A refresh replaces a tokenizer before its timelines, and may fail in between. The copy decodes
the old timelines until then.
"""

import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.events.stored import TIMELINES_FILE, TOKENIZER_KEY
from tokenloom.support.publishing import publish
from tokenloom.views.catalog import Outputs, Partition, pairs, tokenizer_folder

KEPT_FILE = ".lookup.parquet"


def present_lookup(pair: Partition) -> Path:
    return tokenizer_folder(pair.root, pair.keys["tokenizer"]) / "lookup.parquet"


def has_kept_lookup(folder: Path) -> bool:
    return _decodes(folder / KEPT_FILE, folder)


def keep_lookups(outputs: Outputs) -> None:
    for pair in pairs(outputs):
        if not has_kept_lookup(pair.folder) and _decodes(present_lookup(pair), pair.folder):
            with publish(pair.folder) as staging:
                shutil.copyfile(present_lookup(pair), staging.path(KEPT_FILE))


def _decodes(lookup: Path, folder: Path) -> bool:
    fingerprint = _fingerprint(lookup)
    return fingerprint is not None and fingerprint == _fingerprint(folder / TIMELINES_FILE)


def _fingerprint(path: Path) -> bytes | None:
    try:
        marks: dict[bytes, bytes] = pq.read_schema(path).metadata or {}
    except (OSError, pa.ArrowException):
        return None
    return marks.get(TOKENIZER_KEY.encode())
