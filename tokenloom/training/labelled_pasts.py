"""Matching the rows of `labels.parquet` with an export, and finding the past of each.

`dataset.py` imports this only when it is given labels, since it loads Arrow.
"""

import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenloom.events.provenance import CODE_MAP_KEY, EVENTS_KEY
from tokenloom.events.stored import TOKENIZER_KEY, read_footer
from tokenloom.io import parquet_input as parquet
from tokenloom.support.errors import TokenloomError, TokenloomWarning, suggest
from tokenloom.support.notices import first_few, plural
from tokenloom.training.export_format import NO_TIME, SUBJECTS_FILE, VOCABULARY_FILE
from tokenloom.training.labels.files import INFERENCE_SUFFIX, LABELS_FILE
from tokenloom.training.static_tokens import last_position
from tokenloom.training.windows import Ints, Span

_NEEDED = ("subject_id", "split", "outcome", "prediction_time")
_VALUES = ("value", "integer_value", "float_value", "categorical_value")
_SOURCES = {TOKENIZER_KEY: "tokenizer", EVENTS_KEY: "events file", CODE_MAP_KEY: "code map"}
_NOTE_WORDS = ("NOTE//START", "NOTE//END", "NOTE//:")


class LabelledPasts:
    """One split's labels, in the file's order, each checked against its timeline.

    Args:
        path: A `labels.parquet`, or its folder.
        outcome: The outcome to take, if the file has several.
        export: The export's folder.
        split: The split whose timelines are in `tensors`.
    """

    def __init__(
        self,
        path: Path,
        outcome: str | None,
        export: Path,
        split: str | None,
        tensors: Mapping[str, NDArray[Any]],
    ) -> None:
        path = path / LABELS_FILE if path.is_dir() else path
        rows = _of_outcome(_read(path, export), outcome, path)
        column = _value_column(rows, path)
        # Taken from all splits, so that a class has the same number in each.
        names = pc.unique(rows[column]).drop_null() if column == "categorical_value" else None
        self.classes: list[str] | None = None if names is None else sorted(names.to_pylist())
        self.rows = rows = _with_values(_of_split(rows, split, path), column, path)
        self.values = None if column is None else _as_numbers(rows[column], self.classes)
        self.times = _microseconds(rows["prediction_time"])
        self._subjects = _find_subjects(rows, split, path, export)
        self._lengths = _past_lengths(rows, split, path, export)
        self._is_event = _event_tokens(export)
        if wrong := self._count_misplaced(tensors):
            raise _other_timelines(
                path, export, f"the past of {plural(wrong, 'label')} has another length there"
            )

    def __len__(self) -> int:
        return len(self._subjects)

    def past(self, item: int, tensors: Mapping[str, NDArray[Any]]) -> Span:
        """Find a label's past, which ends with the instant of its last event.

        A timeline has clocks and notes only up to its last event. So any that stand between that
        instant and the prediction time would tell a model that the record goes on.
        """
        subject = int(self._subjects[item])
        first = int(tensors["offsets"][subject])
        own = slice(first, first + int(self._lengths[item]))
        last, times = last_position(self._is_event, tensors["tokens"][own]), tensors["times"][own]
        return Span(subject, 0, int(times.searchsorted(times[last], "right")) if last >= 0 else 0)

    def _count_misplaced(self, tensors: Mapping[str, NDArray[Any]]) -> int:
        """Count the pasts that do not end at their prediction time, between two instants."""
        offsets, times, lengths = tensors["offsets"], tensors["times"], self._lengths
        first, eos = offsets[self._subjects], offsets[self._subjects + 1] - 1
        stop = np.clip(first + lengths, first, eos)
        before, following = np.where(lengths > 0, times[stop - 1], NO_TIME), times[stop]
        # A cut by time leaves its own instant to the future, so `following` may equal the time.
        is_whole = following >= self.times
        if self.rows["prediction_time"].type.unit != "ns":  # an export rounds those together
            is_whole &= following > before
        is_whole |= (stop == eos) | (following == NO_TIME)
        return int(np.count_nonzero((stop != first + lengths) | (before > self.times) | ~is_whole))


def _read(path: Path, export: Path) -> pa.Table:
    """Read labels, unless their footer names other sources than the export's.

    A copy that was filtered and saved again has no footer. Its rows are checked all the same.
    """
    ours, theirs = read_footer(export / SUBJECTS_FILE), read_footer(path)
    rows = parquet.read_whole(path)
    if missing := [name for name in _NEEDED if name not in rows.column_names]:
        raise TokenloomError(
            f"{path} has no column {first_few(missing)}. Give the {LABELS_FILE} that a task, "
            "`tokenloom label` or `tokenloom winnow` wrote. To make one from MEDS labels, use "
            "`tokenloom label --labels`, or a task with `labels`."
        )
    # Only timelines that were made in a folder record their events and code map.
    compared = _SOURCES if EVENTS_KEY in ours and EVENTS_KEY in theirs else [TOKENIZER_KEY]
    for key in compared if TOKENIZER_KEY in theirs else ():
        if ours.get(key) != theirs.get(key):
            raise _other_timelines(path, export, f"they come from another {_SOURCES[key]}")
    if not pa.types.is_timestamp(kind := rows["prediction_time"].type):
        raise parquet.wrong_type(path, "prediction_time", kind, "timestamps")
    plain = (f.with_type(pa.string()) if parquet.is_text(f.type) else f for f in rows.schema)
    return rows.cast(pa.schema(plain))


def _other_timelines(path: Path, export: Path, reason: str) -> TokenloomError:
    return TokenloomError(
        f"The labels in {path} were made from other timelines than {export} holds: {reason}. "
        "Label and export the same timelines; in a project, `tokenloom run` does both."
    )


def _of_outcome(rows: pa.Table, outcome: str | None, path: Path) -> pa.Table:
    outcomes = pc.unique(rows["outcome"]).drop_null().to_pylist()
    if outcome is None and len(outcomes) > 1:
        raise TokenloomError(
            f"{path} has {len(outcomes):,} outcomes, and an item has one label.",
            private=f"Choose with outcome= among {first_few(outcomes)}.",
        )
    if outcome is not None and outcome not in outcomes:
        raise TokenloomError(f"{path} has no outcome {outcome!r}.", suggest(outcome, outcomes))
    return rows.filter(pc.field("outcome") == outcome) if len(outcomes) > 1 else rows


def _of_split(rows: pa.Table, split: str | None, path: Path) -> pa.Table:
    own = rows.filter(pc.field("split") == split if split else pc.field("split").is_null())
    if not len(own):
        splits = pc.unique(rows["split"]).drop_null().to_pylist()
        others = f"Its splits are {first_few(splits)}." if splits else "Check the task's summary."
        raise TokenloomError(f"{path} has no labels of the split {split!r}. {others}")
    return own


def _value_column(rows: pa.Table, path: Path) -> str | None:
    """Name the column that holds the labels' values. A task may give only prediction times."""
    filled = [n for n in _VALUES if n in rows.column_names and rows[n].null_count < len(rows)]
    if len(filled) > 1:
        raise TokenloomError(
            f"{path} has values in {' and '.join(filled)}, and an item has one label. "
            "Give a copy of the file that keeps one of these columns."
        )
    return filled[0] if filled else None


def _with_values(rows: pa.Table, column: str | None, path: Path) -> pa.Table:
    if column is None or not (missing := rows[column].null_count):
        return rows
    warnings.warn(
        f"Left out {plural(missing, 'row')} of {path} with no {column}, which can give no label. "
        "Give them a value, or take them out of the task.",
        TokenloomWarning,
        stacklevel=4,
    )
    return rows.filter(pc.field(column).is_valid())


def _as_numbers(values: pa.ChunkedArray, classes: list[str] | None) -> NDArray[Any]:
    """Convert labels to what PyTorch's losses take: int64 for a class, float32 for a quantity."""
    if classes is not None:
        values = pc.index_in(values, value_set=pa.array(classes, pa.string()))
    dtype = np.float32 if pa.types.is_floating(values.type) else np.int64
    return np.asarray(values.to_numpy(), dtype)


def _microseconds(times: pa.ChunkedArray) -> Ints:
    """Convert times as an export does, rounding nanoseconds down."""
    return np.asarray(times.to_numpy(), "datetime64[us]").view(np.int64)


def _index_in(rows: pa.Table, listed: pa.Table) -> pa.ChunkedArray:
    """Find each row's subject among those listed, or null."""
    ids, known = (table["subject_id"].cast(pa.string()) for table in (rows, listed))
    return pc.index_in(ids, value_set=known.combine_chunks())


def _find_subjects(rows: pa.Table, split: str | None, path: Path, export: Path) -> Ints:
    """Find each label's timeline among those of its split."""
    listed = parquet.read_whole(export / SUBJECTS_FILE)
    own = listed.filter(pc.field("split") == split if split else pc.field("split").is_null())
    found = _index_in(rows, own)
    if found.null_count:
        reason = f"its split {split!r} lacks the subject of {plural(found.null_count, 'label')}"
        raise _other_timelines(path, export, reason)
    return np.asarray(found.to_numpy(), np.int64)


def _past_lengths(rows: pa.Table, split: str | None, path: Path, export: Path) -> Ints:
    """Read each past's number of tokens. `winnow` keeps it in the split's file for inference."""
    if "past_tokens" in rows.column_names and not rows["past_tokens"].null_count:
        return np.asarray(rows["past_tokens"].to_numpy(), np.int64)
    beside = path.with_name(f"{split}{INFERENCE_SUFFIX}")
    if not beside.is_file():
        raise TokenloomError(
            f'{path} has no "past_tokens", and no {beside.name} stands beside it. Keep that '
            "column, or for the labels of `winnow`, keep the file in the folder that it wrote."
        )
    with parquet.opened(beside) as file:
        cuts = file.read(["subject_id", "last_valid"])
    lengths = cuts["last_valid"].take(_index_in(rows, cuts))
    if lengths.null_count:
        raise _other_timelines(path, export, f"{beside.name} lacks some of their subjects")
    return np.asarray(lengths.to_numpy(), np.int64)


def _event_tokens(export: Path) -> NDArray[np.bool_]:
    """Flag the tokens that stand only at the time of an event."""
    path = export / VOCABULARY_FILE
    try:
        vocabulary: dict[str, int] = json.loads(path.read_bytes())["model"]["vocab"]
    except (OSError, ValueError, LookupError) as error:
        raise TokenloomError(
            f"{path} is missing or damaged. Copy the whole folder again, or export again."
        ) from error
    others = [t for w, t in vocabulary.items() if w.startswith(("CLCK//", "TIME//", *_NOTE_WORDS))]
    is_event = np.ones(len(vocabulary), bool)
    is_event[others] = False
    # A clock, or the spacer before one, is UNK if training never had it.
    is_event[0] = not any(word.startswith("CLCK//") for word in vocabulary)
    return is_event
