"""The project file with the library's configs in it. Each is a mapping, or else a path."""

from collections.abc import Mapping
from typing import Annotated

from tokenloom.config.settings import ANY_CASE, Settings
from tokenloom.events.settings import TokenizerSettings
from tokenloom.events.transfer.report import Thresholds
from tokenloom.io.free_text import TextUse
from tokenloom.project.file import entries
from tokenloom.project.file.compute import ComputeEntry
from tokenloom.project.file.entries import Location
from tokenloom.project.file.schedule import Schedule
from tokenloom.sources.config import CollationConfig
from tokenloom.text.config import PreprocessConfiguration
from tokenloom.text.training import TrainingSettings
from tokenloom.training.labels.settings import Winnowing


class InlineTextConfig(PreprocessConfiguration):
    """With the plain constructor, so that a mistake is reported at its line of the project file."""

    __init__ = Settings.__init__


class Dataset(entries.DatasetEntry):
    collation: CollationConfig | Location | None = None
    text_value: Annotated[TextUse, ANY_CASE] | None = None


class Tokenizer(entries.TokenizerEntry):
    config: TokenizerSettings | Location | None = None
    transfer: Thresholds | None = None


class Corpus(entries.CorpusEntry):
    config: InlineTextConfig | Location | None = None
    train_tokenizer: TrainingSettings | None = None


class Task(entries.TaskEntry):
    config: Winnowing | Location | None = None


class ConfiguredFile(entries.ProjectFile):
    datasets: Mapping[str, Dataset] | None = None
    tokenizers: Mapping[str, Tokenizer] | None = None
    corpora: Mapping[str, Corpus] | None = None
    tasks: Mapping[str, Task] | None = None
    compute: ComputeEntry | None = None
    schedule: Schedule | None = None
