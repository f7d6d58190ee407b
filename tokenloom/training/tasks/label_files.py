"""Reading MEDS label files as a task's predictions, a batch at a time."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.events.engine.chunks import UNLISTED, spells_int64
from tokenloom.events.engine.scan import ScannedDataset
from tokenloom.io import parquet_input as parquet
from tokenloom.io.columns import Header, find_columns, misnamed_columns
from tokenloom.io.object_storage import SourcePath, matching, relative
from tokenloom.io.tables.finding import HOUSEKEEPING, is_parquet, is_table_file
from tokenloom.io.versions import parquet_version, refuse_newer
from tokenloom.sources.meds.layout import ORIGINAL_IDS
from tokenloom.sources.meds.metadata import ORIGINAL_ID
from tokenloom.support.arrays import LATEST_TIME, NO_TIME, Ints, Mask, filled, ticks_per_second
from tokenloom.support.errors import StorageError, TokenloomError
from tokenloom.support.notices import Notice, first_few, plural
from tokenloom.training.labels.bounds import ENOUGH_MIDNIGHTS, is_midnight
from tokenloom.training.labels.files import LABELS_FILE, MEDS_FOLDER
from tokenloom.training.labels.meds import IDS_FILE, OUTCOME_KEY, MedsIds
from tokenloom.training.tasks.flagged import FlaggedLabels, flagged_rows
from tokenloom.training.tasks.predictions import VALUE_COLUMNS, Predictions

_BATCH_ROWS = 1 << 18
_FOLDERS_ABOVE = 3  # from labels/<task>/train.parquet to the MEDS folder that holds it
_WANTED = {
    "boolean_value": "booleans, or 0 and 1",
    "integer_value": "whole numbers",
    "float_value": "numbers",
    "categorical_value": "text",
}


@dataclass(frozen=True)
class LabelFiles:
    """A task whose labels were made elsewhere: a MEDS label file, or a folder of them."""

    path: SourcePath

    def files(self) -> list[SourcePath]:
        """List the tables at `path`, in any format, so that none is ignored in silence."""
        if not self.path.is_dir():
            return [self.path]
        return [
            path
            for path in sorted(matching(self._root(), "**/*"))
            if is_table_file(path) and path.name != IDS_FILE and not path.is_dir()
            if not any(map(HOUSEKEEPING.fullmatch, relative(path, self.path).parts))
        ]

    def numbering(self) -> SourcePath | None:
        """Find the original ids that our label files, or a MEDS export around them, come with."""
        folder = self._root().absolute()
        for _ in range(1 + _FOLDERS_ABOVE):
            for path in (folder / IDS_FILE, folder / ORIGINAL_IDS):
                with suppress(PermissionError, StorageError):  # the user's rights may end below it
                    if path.is_file():
                        return path
            folder = folder.parent
        return None

    def sources(self) -> dict[str, SourcePath]:
        """Name all the files that decide the labels, by names that outlive a move."""
        named = {
            f"labels/{relative(path, self.path)}".removesuffix("/."): path for path in self.files()
        }
        return named | ({"original ids": path} if (path := self.numbering()) else {})

    def checked_files(self) -> list[SourcePath]:
        """List the files, and refuse what cannot be one task's labels."""
        if not self.path.exists():
            raise TokenloomError(
                f"{self.path} does not exist. Name a MEDS label file, or a folder of them."
            )
        if self.path.suffix.lower() in (".yaml", ".yml"):
            raise TokenloomError(
                f"{self.path} is YAML, and MEDS labels are Parquet. Give an ACES task with --aces, "
                "or as aces in a project."
            )
        if not (files := self.files()):
            raise TokenloomError(f"{self.path} has no Parquet files. Name the labels' own folder.")
        if others := [path.name for path in files if is_table_file(path) and not is_parquet(path)]:
            raise TokenloomError(
                f"{self.path}: MEDS labels are Parquet files, unlike {first_few(others)}. Convert "
                "each, with prediction_time as timestamps, or move it out of the labels' folder."
            )
        outcomes = set()
        for path in files:
            with parquet.opened(path) as file:
                refuse_newer(path, footer := file.metadata.metadata or {})
                _find_columns(path, file.schema_arrow.names)
                outcomes.add(footer.get(OUTCOME_KEY.encode(), b"").decode(errors="replace"))
        if len(outcomes := outcomes - {""}) > 1:
            raise TokenloomError(
                f"{self.path} holds the labels of several outcomes: {first_few(sorted(outcomes))}. "
                "A task has one, so name the folder of one."
            )
        return files

    def _root(self) -> SourcePath:
        """Give `path`, or its MEDS folder if we wrote it, since it then has each label twice."""
        is_ours = (self.path / LABELS_FILE).is_file() and (self.path / MEDS_FOLDER).is_dir()
        return self.path / MEDS_FOLDER if is_ours else self.path


class LabelReader:
    """Matches label files with a dataset's subjects and times.

    Args:
        meds_ids: The integer that MEDS has for each subject of the index.
        flagged: Is given the rows that have no known subject or no time.
    """

    def __init__(
        self,
        task: LabelFiles,
        dataset: ScannedDataset,
        meds_ids: MedsIds,
        flagged: FlaggedLabels,
    ) -> None:
        self._task, self._subjects, self._flagged = task, dataset.subject_index, flagged
        events_time, last = dataset.time_type, dataset.spans.last
        self._events_have_hours = not is_midnight(last[last != NO_TIME], events_time).all()
        # MEDS has microseconds, and a label keeps its time even where the events' are coarser.
        self.time_type = pa.timestamp("ns" if events_time.unit == "ns" else "us", events_time.tz)
        self._numbering = self._read_numbering(meds_ids)
        self._read_as_utc = self._ambiguous_ids = self._values = self._times = self._midnights = 0
        self._file_of = np.full(len(self._subjects), -1, np.int32)  # where each was last seen
        self._sharing_files: set[int] = set()
        self._files = task.checked_files()
        self._unused_columns: dict[str, None] = {}

    def predictions(self) -> Iterator[Predictions]:
        for index, path in enumerate(self._files):
            with parquet.opened(path) as file:
                names = file.schema_arrow.names
                columns = _find_columns(path, names)
                self._unused_columns |= {
                    name: None for name in names if name not in columns.values()
                }
                ours = parquet_version(file.metadata.metadata) is not None
                for batch in file.iter_batches(_BATCH_ROWS, columns=list(columns.values())):
                    own = {name: _decoded(batch[column]) for name, column in columns.items()}
                    found = self._convert(path, own, ours)
                    earlier = set(np.unique(self._file_of[found.subjects]).tolist()) - {-1, index}
                    self._sharing_files |= earlier and {index, *earlier}
                    self._file_of[found.subjects] = index
                    yield found

    def notices(self) -> list[Notice]:
        """Warn of what reading had to assume. Call it once all predictions were taken."""
        notices = []
        if count := self._read_as_utc:
            message = (
                f"Read the prediction_time of {plural(count, 'label')} as UTC, as export-meds "
                f"writes times, since it has no zone and the events are in {self.time_type.tz}. "
                "Store the column with its zone, whichever that is."
            )
            notices.append(Notice("label_times_as_utc", count, message))
        if count := self._ambiguous_ids:
            message = (
                "Read subject_id as the numbers that export-meds gives this dataset's subjects, "
                f"but for {plural(count, 'label')} it is also another subject's own id. If own ids "
                "are meant, store the column as text."
            )
            notices.append(Notice("ambiguous_label_ids", count, message))
        if sharing := [self._files[index] for index in sorted(self._sharing_files)]:
            names = first_few([str(relative(path, self._task.path)) for path in sharing])
            message = (
                f"These files have subjects in common, unlike the shards of one task: {names}. "
                "They were read as one task. If they are several, name the file of one."
            )
            notices.append(Notice("label_files_share_subjects", len(sharing), message))
        if self._events_have_hours and self._midnights == self._times >= ENOUGH_MIDNIGHTS:
            message = (
                f"The prediction_time of {plural(self._midnights, 'label')} has no time of day, so "
                "a model sees nothing of that day after 00:00. If it should, give the time."
            )
            notices.append(Notice("label_dates", self._midnights, message))
        unused = list(self._unused_columns)
        if unused and not self._values:
            message = (
                f"The labels have no values, and ignored columns: {first_few(unused)}. If one "
                f"holds the label, rename it to one of {', '.join(VALUE_COLUMNS)}."
            )
            return [*notices, Notice("labels_without_values", len(unused), message)]
        return notices + misnamed_columns(VALUE_COLUMNS, unused)

    def _convert(self, path: SourcePath, columns: dict[str, pa.Array], ours: bool) -> Predictions:
        ids = parquet.as_ids(path, "subject_id", columns.pop("subject_id"))
        subjects = self._find_subjects(ids)
        ticks, timed = self._read_times(path, columns.pop("prediction_time"), ours)
        known = subjects != UNLISTED
        flags = {"labels_of_unknown_subjects": ~known, "labels_without_time": known & ~timed}
        self._flagged.add(flagged_rows(ids, pa.array(ticks, self.time_type, mask=~timed), flags))
        kept = known & timed
        values = {
            name: _read_values(path, name, column).filter(kept)
            for name, column in columns.items()
            if column.null_count < len(column)
        }
        self._values += len(values)
        return Predictions(subjects[kept], ticks[kept], values)

    def _read_numbering(self, meds_ids: MedsIds) -> tuple[Ints, Ints] | None:
        """Give the rising integers that stand for text ids, and the subject of each, if any do."""
        if self._subjects.sorted_ids.type != pa.string():
            return None
        # Numbers shift as a dataset grows, so a record of them is better than numbering anew.
        if path := self._task.numbering():
            table = parquet.read_whole(path)
            columns = find_columns(path, table.column_names, ("subject_id", ORIGINAL_ID))
            ids, originals = (table[name].combine_chunks() for name in columns.values())
            if not pa.types.is_integer(ids.type) or ids.null_count:
                raise parquet.wrong_type(path, "subject_id", ids.type, "integers, with no gaps")
            numbers, subjects = ids.to_numpy(), self._by_own_id(originals.cast(pa.string()))
        elif meds_ids.originals is not None:
            numbers, subjects = meds_ids.of_timeline, np.arange(len(self._subjects))
        else:
            return None
        order = np.argsort(numbers)
        return np.append(numbers[order], np.iinfo(np.int64).max), np.append(
            subjects[order], UNLISTED
        )

    def _find_subjects(self, ids: pa.Array) -> Ints:
        """Give each id's subject, or UNLISTED. Text is always a subject's own id."""
        own = self._by_own_id(ids)
        if self._numbering is None or ids.type == pa.string():
            return own
        (numbers, subjects), given = self._numbering, filled(ids, np.iinfo(np.int64).max)
        rows = numbers.searchsorted(given)
        numbered = np.where(numbers[rows] == given, subjects[rows], UNLISTED)
        self._ambiguous_ids += int(((own != UNLISTED) & (own != numbered)).sum())
        return numbered

    def _by_own_id(self, ids: pa.Array) -> Ints:
        """Match ids as they are written, so that 7 is "7" but not "007"."""
        kind = self._subjects.sorted_ids.type
        if ids.type == pa.string() and kind == pa.int64():
            ids = pc.if_else(spells_int64(ids), ids, None)
        found = np.full(len(ids), UNLISTED)
        found[ids.is_valid().to_numpy(False)] = self._subjects.numbers(ids.drop_null().cast(kind))
        return found

    def _read_times(self, path: SourcePath, times: pa.Array, ours: bool) -> tuple[Ints, Mask]:
        """Convert times to ticks of `time_type`, and flag those that are there and fit."""
        kind = parquet.time_type(path, "prediction_time", times.type)
        if kind.tz and not self.time_type.tz:
            raise TokenloomError(
                f'{path}, column "prediction_time" has the time zone {kind.tz}, and the events '
                "have none. Store it without a zone, as the events' clock shows it."
            )
        if not (kind.tz or ours or self.time_type.tz in (None, "UTC")):
            self._read_as_utc += len(times)
        ticks = filled(times.cast(kind).view(pa.int64()), 0)
        self._times += len(times) - times.null_count
        self._midnights += int(is_midnight(ticks[times.is_valid().to_numpy(False)], kind).sum())
        theirs, wanted = ticks_per_second(kind), ticks_per_second(self.time_type)
        factor = max(wanted // theirs, 1)
        fits = times.is_valid().to_numpy(False) & (np.abs(ticks) < LATEST_TIME // factor)
        return np.where(fits, ticks, 0) * factor // max(theirs // wanted, 1), fits


def _find_columns(path: SourcePath, names: list[str]) -> dict[str, str]:
    """Map the schema's names to the file's own. Before its version 0.3, MEDS had `patient_id`."""
    if {"outcome", "value", "in_past"} <= set(names):
        raise TokenloomError(
            f"{path} is laid out as our {LABELS_FILE}, which is indexed already: give it to "
            f"TimelineDataset as labels. Its MEDS label files are in {MEDS_FOLDER}/ beside it."
        )
    header = Header(path, names)
    key = "patient_id" if header.find("patient_id") and not header.find("subject_id") else None
    found = find_columns(path, names, (key or "subject_id", "prediction_time"), list(VALUE_COLUMNS))
    return {"subject_id" if name == key else name: own for name, own in found.items()}


def _decoded(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _read_values(path: SourcePath, name: str, values: pa.Array) -> pa.Array:
    """Cast a column of values to the schema's type, and refuse one that would change."""
    kind, given = VALUE_COLUMNS[name], values.type
    if pa.types.is_floating(given):  # as pandas stores any numbers with gaps
        values = pc.if_else(pc.is_nan(values), None, values)
    is_numeric = parquet.is_number(given) or given == pa.bool_()
    if is_numeric or (kind == pa.string() and parquet.is_text(given)):
        try:
            cast = values.cast(kind, safe=kind != pa.float32())
            if kind != pa.bool_() or cast.cast(given).equals(values):
                return cast
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            pass  # its message would show a value
    raise parquet.wrong_type(path, name, given, _WANTED[name])
