"""The names of label files, and telling when they are stale."""

from pathlib import Path

import pyarrow.parquet as pq

from tokenloom.collated.dataset import EVENTS_FILE
from tokenloom.collated.parquet_input import reading
from tokenloom.events import stored
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice, first_few

LABELS_FILE = "labels.parquet"
MEDS_FOLDER = "meds_labels"
INFERENCE_SUFFIX = "_for_inference.parquet"


def label_files(folder: Path) -> dict[str, str]:
    """The label files that we wrote in a folder, each with its tokenizer's fingerprint."""
    paths = sorted([*folder.glob(LABELS_FILE), *folder.glob(f"*{INFERENCE_SUFFIX}")])
    return {path.name: made_by for path in paths if (made_by := _made_by(path))}


def predates_events(path: Path) -> bool:
    """A folder has no manifest, so the times of its files are all there is to go by."""
    events = path.with_name(EVENTS_FILE)
    return events.exists() and events.stat().st_mtime_ns > path.stat().st_mtime_ns


def stale_labels(folder: Path, fingerprint: str) -> list[Notice]:
    stale = [
        name
        for name, made_by in label_files(folder).items()
        if made_by != fingerprint or predates_events(folder / name)
    ]
    message = (
        f"Stale labels, made with another tokenizer or from older events: {first_few(stale)}. "
        "Run `tokenloom winnow` again."
    )
    return [Notice("stale_labels", len(stale), message)] if stale else []


def _made_by(path: Path) -> str:
    try:
        with reading(path), pq.ParquetFile(path) as file:
            marks = file.schema_arrow.metadata or {}
    except TokenloomError:  # a file of the user's, under a name like ours
        return ""
    return str(marks.get(stored.TOKENIZER_KEY.encode(), b"").decode())
