"""Reading label files as a task's predictions: finding the files, and each row's subject."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.events.engine.chunks import UNLISTED, SubjectIndex, spells_int64
from tokenloom.events.engine.scan import ScannedDataset
from tokenloom.io import parquet_input as parquet
from tokenloom.io.columns import find_columns, misnamed_columns
from tokenloom.io.object_storage import SourcePath, relative
from tokenloom.io.tables.finding import is_table_file, walk
from tokenloom.sources.meds.layout import ORIGINAL_IDS
from tokenloom.sources.meds.metadata import ORIGINAL_ID
from tokenloom.support.arrays import NO_TIME, Ints, Mask, filled
from tokenloom.support.errors import StorageError, TokenloomError
from tokenloom.support.notices import Notice, first_few, plural
from tokenloom.training.labels.bounds import ENOUGH_MIDNIGHTS, as_ticks, is_midnight
from tokenloom.training.labels.files import LABELS_FILE, MEDS_FOLDER
from tokenloom.training.labels.meds import IDS_FILE, MedsIds
from tokenloom.training.tasks.flagged import FlaggedLabels, flagged_rows
from tokenloom.training.tasks.label_tables import (
    Columns,
    ParquetLabels,
    TextLabels,
    is_text_file,
    open_labels,
)
from tokenloom.training.tasks.predictions import VALUE_COLUMNS, Predictions

_FOLDERS_ABOVE = 3  # from labels/<task>/train.parquet to the MEDS folder that holds it
_NO_NUMBER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class LabelFiles:
    """A task whose labels were made elsewhere: a MEDS label file, or a folder of them."""

    path: SourcePath

    def files(self) -> list[SourcePath]:
        """List the tables at `path`, in any format, so that none is ignored in silence."""
        if not self.path.is_dir():
            return [self.path]
        found = walk(self._root())
        return sorted(path for path in found if is_table_file(path) and path.name != IDS_FILE)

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

    def check(self) -> None:
        """Refuse what cannot be one task's labels, going by the files' names and headers."""
        if not self.path.exists():
            raise TokenloomError(
                f"{self.path} does not exist. Name a MEDS label file, or a folder of them."
            )
        if self.path.suffix.lower() in (".yaml", ".yml"):
            raise TokenloomError(
                f"{self.path} is YAML, and labels are a table. Give an ACES task with --aces, "
                "or as aces in a project."
            )
        if not (files := self.files()):
            raise TokenloomError(
                f"{self.path} has no Parquet files, CSV files or workbooks. Name the labels' own "
                "folder."
            )
        if 0 < len(text := [path.name for path in files if is_text_file(path)]) < len(files):
            raise TokenloomError(
                f"{self.path} holds both Parquet files and {first_few(text)}, which may repeat "
                "their labels. Keep one format in the labels' folder, or name one file."
            )
        if len(outcomes := {open_labels(path).outcome for path in files} - {""}) > 1:
            raise TokenloomError(
                f"{self.path} holds the labels of several outcomes. "
                "A task has one, so name the folder of one.",
                private=f"They are {first_few(sorted(outcomes))}.",
            )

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
        self._task, self._flagged = task, flagged
        self._matcher = _SubjectMatcher(dataset.subject_index, meds_ids, task.numbering)
        events_time, last = dataset.time_type, dataset.spans.last
        self._events_have_hours = not is_midnight(last[last != NO_TIME], events_time).all()
        # MEDS has microseconds, and a label keeps its time even where the events' are coarser.
        self.time_type = pa.timestamp("ns" if events_time.unit == "ns" else "us", events_time.tz)
        self._read_as_utc = self._values = self._times = self._midnights = 0
        self._file_of = np.full(len(dataset.subject_index), -1, np.int32)  # each one's last file
        self._sharing_files: set[int] = set()
        self._files = task.files()
        self._unused_columns: dict[str, None] = {}

    def predictions(self) -> Iterator[Predictions]:
        for index, path in enumerate(self._files):
            file = open_labels(path)
            unused = (name for name in file.names if name not in file.columns.values())
            self._unused_columns |= dict.fromkeys(unused)
            numbered = isinstance(file, TextLabels) and self._matcher.has_numbers(file)
            for columns in file.batches(self.time_type.unit):
                found = self._convert(file, columns, numbered)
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
                "Store the column with its zone, or in CSV with offsets, as in 08:00-06:00."
            )
            notices.append(Notice("label_times_as_utc", count, message))
        if count := self._matcher.ambiguous:
            message = (
                "Read subject_id as the numbers that export-meds gives this dataset's subjects, "
                f"but for {plural(count, 'label')} it is also another subject's own id, or that "
                "without its leading zeros. If own ids are meant, store the column as text."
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

    def _convert(
        self, file: ParquetLabels | TextLabels, columns: Columns, numbered: bool
    ) -> Predictions:
        """Keep the rows that have a subject and a time. `numbered` is for ids that are text."""
        ids = columns.pop("subject_id")
        if isinstance(file, TextLabels):
            subjects = self._matcher.find_text(ids, numbered)
        else:
            subjects = self._matcher.find(ids)
        ticks, timed = self._read_times(file, columns.pop("prediction_time"))
        known = subjects != UNLISTED
        if not (kept := known & timed).all():
            flags = {"labels_of_unknown_subjects": ~known, "labels_without_time": known & ~timed}
            times = pa.array(ticks, self.time_type, mask=~timed)
            self._flagged.add(flagged_rows(ids, times, flags))
        values = {
            name: column.filter(kept)
            for name, column in columns.items()
            if column.null_count < len(column)
        }
        self._values += len(values)
        return Predictions(subjects[kept], ticks[kept], values)

    def _read_times(self, file: ParquetLabels | TextLabels, times: pa.Array) -> tuple[Ints, Mask]:
        """Convert times to ticks of `time_type`, and flag those that are there and fit."""
        if times.type.tz and not self.time_type.tz:
            raise TokenloomError(
                f'{file.path}, column "prediction_time" has a time zone, and the events have none. '
                "Store it without a zone, as the events' clock shows it."
            )
        given = times.drop_null().view(pa.int64()).to_numpy()
        if not (times.type.tz or file.is_ours or self.time_type.tz in (None, "UTC")):
            self._read_as_utc += len(given)
        self._times += len(given)
        self._midnights += int(is_midnight(given, times.type).sum())
        return as_ticks(times, self.time_type)


class _SubjectMatcher:
    """Finds the subject of each id in a label file, as its index among `subjects`, or UNLISTED.

    MEDS ids are integers, so `export-meds` numbers the subjects of a dataset whose ids are not.
    For such a dataset an integer is one of those numbers. Text is always a subject's own id.

    Args:
        find_record: Looks for the file in which an export recorded its numbers.
    """

    def __init__(
        self,
        subjects: SubjectIndex,
        meds_ids: MedsIds,
        find_record: Callable[[], SourcePath | None],
    ) -> None:
        self._subjects = subjects
        self.ambiguous = 0  # the numbers that `find` took, which could be another's own id
        self._numbered: _IntegerLookup | None = None
        if subjects.sorted_ids.type != pa.string():
            return
        # Numbers shift as a dataset grows, so a record of them is better than numbering anew.
        if path := find_record():
            table = parquet.read_whole(path)
            columns = find_columns(path, table.column_names, ("subject_id", ORIGINAL_ID))
            ids, originals = (table[name].combine_chunks() for name in columns.values())
            if not pa.types.is_integer(ids.type) or ids.null_count:
                raise parquet.wrong_type(path, "subject_id", ids.type, "integers, with no gaps")
            self._numbered = _IntegerLookup(ids, self._by_own_id(originals.cast(pa.string())))
        elif meds_ids.originals is not None:
            self._numbered = _IntegerLookup(
                pa.array(meds_ids.of_timeline), np.arange(len(subjects))
            )

    def find(self, ids: pa.Array) -> Ints:
        """Match ids from Parquet, whose type tells whether they are numbers."""
        if self._numbered is None or ids.type == pa.string():
            return self._by_own_id(ids)
        numbered, alike = self._numbered.find(ids), self._by_digits(ids)
        self.ambiguous += int(((alike != UNLISTED) & (alike != numbered)).sum())
        return numbered

    def find_text(self, ids: pa.Array, numbered: bool) -> Ints:
        """Match ids from CSV, where pandas writes 7 as 7.0 if the column has a gap."""
        if numbered and self._numbered:
            return self._numbered.find(_as_integers(ids))
        found = self._by_own_id(ids)
        unknown = found == UNLISTED
        found[unknown] = self._by_own_id(_as_integers(ids.filter(unknown)))
        return found

    def has_numbers(self, file: TextLabels) -> bool:
        """Tell whether a CSV file has an export's numbers or own ids. Refuse one that fits both."""
        if self._numbered is None:
            return False
        doubtful = None
        for ids in file.ids():
            integers = _as_integers(ids)
            numbered, alike = self._numbered.find(integers), self._by_digits(integers)
            if ((self.find_text(ids, numbered=False) != UNLISTED) & (numbered == UNLISTED)).any():
                return False
            clashes = (numbered != UNLISTED) & (alike != UNLISTED) & (alike != numbered)
            doubtful = doubtful or next(iter(ids.filter(clashes)[:1].to_pylist()), None)
        if doubtful:
            raise TokenloomError(
                f'{file.path}, column "subject_id" could hold the numbers that export-meds gives '
                "this dataset's subjects, or their own ids, perhaps without leading zeros. Save it "
                "as Parquet, with integers for those numbers, or with own ids in full as text.",
                private=f"{doubtful} would be one subject or another.",
            )
        return True

    def _by_own_id(self, ids: pa.Array) -> Ints:
        """Match ids as they are written, so that 7 is "7" but not "007"."""
        kind = self._subjects.sorted_ids.type
        if ids.type == pa.string() and kind == pa.int64():
            ids = pc.if_else(spells_int64(ids), ids, None)
        found = np.full(len(ids), UNLISTED)
        found[ids.is_valid().to_numpy(False)] = self._subjects.numbers(ids.drop_null().cast(kind))
        return found

    def _by_digits(self, integers: pa.Array) -> Ints:
        """Match 7 with the own id "7" or else "007", whose zeros a spreadsheet would drop."""
        own = self._by_own_id(integers)
        return np.where(own == UNLISTED, self._padded.find(integers), own)

    @cached_property
    def _padded(self) -> "_IntegerLookup":
        ids = self._subjects.sorted_ids
        padded = ids.filter(pc.match_substring_regex(ids, "^0+[0-9]{1,18}$"))
        return _IntegerLookup(padded.cast(pa.int64()), self._subjects.numbers(padded))


class _IntegerLookup:
    """Finds the subject that each integer stands for, or UNLISTED."""

    def __init__(self, integers: pa.Array, subjects: Ints) -> None:
        order = np.argsort(keys := integers.to_numpy())
        self._keys = np.append(keys[order], _NO_NUMBER)
        self._subjects = np.append(subjects[order], UNLISTED)

    def find(self, integers: pa.Array) -> Ints:
        rows = self._keys.searchsorted(wanted := filled(integers, _NO_NUMBER))
        return np.where(self._keys[rows] == wanted, self._subjects[rows], UNLISTED)


def _as_integers(ids: pa.Array) -> pa.Array:
    """Parse the ids that spell an integer. A float of over 15 digits may have been rounded.

    >>> _as_integers(pa.array(["7", "7.0", "007", "a"])).to_pylist()
    [7, 7, None, None]
    """
    ids = pc.replace_substring_regex(ids, r"^(-?[0-9]{1,15})[.,]0+$", r"\1")
    return pc.if_else(spells_int64(ids), ids, None).cast(pa.int64())
