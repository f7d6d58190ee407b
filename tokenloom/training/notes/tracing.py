"""`note_tokens.parquet`, which leads from a position in a timeline to a document's raw text."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tokenloom.events import stored
from tokenloom.events.stored import TIMELINES_FILE, require_made_by
from tokenloom.io.parquet_input import opened, reading
from tokenloom.io.publishing import finish_commit
from tokenloom.support.errors import TokenloomError

NOTE_TOKENS_FILE = "note_tokens.parquet"
SPAN_LISTS = ("subword_positions", "raw_starts", "raw_ends")


@dataclass(frozen=True)
class Trace:
    """Where a note's token came from. The span is in code points, and a marker has none."""

    corpus: str
    document_id: str
    subword_position: int | None = None
    raw_start: int | None = None
    raw_end: int | None = None


def trace_schema(subject_type: pa.DataType) -> pa.Schema:
    columns = {"subject_id": subject_type, "position": pa.int64()}
    columns |= dict.fromkeys(("corpus", "document_id"), pa.string())
    return pa.schema(columns | dict.fromkeys(SPAN_LISTS, pa.list_(pa.int32())))


def trace(folder: Path | str, subject: str | int, position: int) -> Trace | None:
    """Find the raw text of the token at `position`, from 0. None if it is an event's token."""
    folder = Path(folder).expanduser()
    finish_commit(folder)
    path, timelines = folder / NOTE_TOKENS_FILE, folder / TIMELINES_FILE
    if not path.is_file():
        raise TokenloomError(
            f"{folder} has no {NOTE_TOKENS_FILE}. Give the folder of timelines that hold notes."
        )
    require_made_by(timelines, stored.read_footer(path).get(stored.TOKENIZER_KEY, ""))
    own = pc.field("subject_id") == _require_position(timelines, str(subject), position)
    with reading(path):
        earlier = pq.read_table(
            path, filters=own & (pc.field("position") <= position), partitioning=None
        )
    if not len(earlier):
        return None
    (note,) = earlier.slice(len(earlier) - 1).to_pylist()
    offset, length = position - note["position"] - 1, len(note["raw_starts"])
    if offset > length:
        return None
    spans = [note[name][offset] for name in SPAN_LISTS] if 0 <= offset < length else []
    return Trace(note["corpus"], note["document_id"], *spans)


def _require_position(timelines: Path, subject: str, position: int) -> pa.Scalar:
    """Check that the subject's timeline has the position. Return the id as the file types it."""
    with opened(timelines) as file:
        for group in range(file.num_row_groups):
            ids = file.read_row_group(group, ["subject_id"])["subject_id"]
            if (row := pc.index(ids.cast(pa.string()), subject).as_py()) < 0:
                continue
            length = len(file.read_row_group(group, ["tokens"])["tokens"][row])
            if not 0 <= position < length:
                raise TokenloomError(
                    f"That timeline has positions from 0 to {length - 1:,}, not {position:,}."
                )
            return ids[row]
    raise TokenloomError(f"{timelines} has no such subject.", private=subject)
