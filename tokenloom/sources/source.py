"""The protocol that every kind of source follows.

To add a kind, subclass `Source` in a file of its own, and add the class to `SOURCES` in
`project/file/config.py`. Its keys in the project file and in the JSON schema follow from the class.
"""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import ConfigDict
from pydantic.fields import FieldInfo

from tokenloom.config.settings import Settings
from tokenloom.io.object_storage import SourcePath, relative
from tokenloom.io.publishing import Staging
from tokenloom.sources.accounting import Report
from tokenloom.support.compute import Compute
from tokenloom.support.notices import Notice


@dataclass(frozen=True)
class WrittenEvents:
    """What a source says about the events that it wrote."""

    counts: Mapping[str, float]  # "events", and any others worth showing
    notices: Sequence[Notice] = ()
    report: Report | None = None  # if the source accounts for its rows

    @classmethod
    def from_report(cls, report: Report) -> Self:
        totals = report.totals
        counts = {
            "events": totals.kept,
            "rows_read": totals.read,
            "rows_added_by_joins": totals.added_by_joins,
            "rows_merged": totals.merged,
            "rows_dropped": totals.dropped.total(),
        }
        return cls(counts, report.notices, report)


class Source(Settings):
    """A folder of input that can be written as collated events and splits.

    The fields of a subclass are its options: keys beside `key` in a dataset of the project file.
    Each needs a default and a description. Events and splits have separate files and settings, so
    that each is rebuilt only when its own change.
    """

    key: ClassVar[str]  # the key of the project file that gives the folder
    description: ClassVar[str]  # what an editor says about that key

    model_config = ConfigDict(arbitrary_types_allowed=True)

    folder: SourcePath

    @classmethod
    def options(cls) -> dict[str, FieldInfo]:
        return {name: field for name, field in cls.model_fields.items() if name != "folder"}

    def check_options(self) -> None:
        """Raise ValueError if an option is missing, or some do not fit together."""

    @abstractmethod
    def event_files(self) -> dict[str, SourcePath]:
        """List the files that the events come from, by their names in the manifest."""

    @abstractmethod
    def split_files(self) -> dict[str, SourcePath]:
        """List the files that the splits come from, by their names in the manifest."""

    def event_settings(self) -> dict[str, Any]:
        """Return the options that the events depend on, as JSON values."""
        return {}

    def split_settings(self) -> dict[str, Any]:
        """Return the options that the splits depend on, as JSON values."""
        return {}

    @abstractmethod
    def write_events(self, staging: Staging, compute: Compute) -> WrittenEvents:
        """Stage `meds.parquet`, and any report or descriptions of codes that go with it."""

    @abstractmethod
    def write_splits(self, target: Path, previous: Path, compute: Compute) -> Sequence[Notice]:
        """Write the splits to `target`, which will replace `previous` if that exists."""

    def manifest_names(self, files: Iterable[SourcePath]) -> dict[str, SourcePath]:
        """Name files by their paths within the folder, so that the folder can move."""
        return {f"source {relative(path, self.folder)}": path for path in files}
