"""The keys of the project file.

Those typed `Any` hold a config of the library. `configs.py` gives them their types, so that reading
a project's outputs does not import all that builds them.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tokenloom.config.settings import Integer, Settings
from tokenloom.project.location import check_location

MAX_NOTE_TOKENS = 1_000_000


def _as_text(value: Any) -> Any:
    """YAML reads the name or folder 2024 as a number."""
    return str(value) if type(value) is int else value


def _listed(value: Any) -> Any:
    """No name holds a comma, so "a, b" is a list whose brackets were left out."""
    if isinstance(value, str):
        return [name.strip() for name in value.split(",")]
    return [] if value is None else [value] if isinstance(value, int) else value


Text = Annotated[str, Field(min_length=1), BeforeValidator(_as_text)]
Location = Annotated[Text, AfterValidator(check_location)]
Names = Annotated[tuple[Text, ...], BeforeValidator(_listed)]


class DatasetEntry(Settings):
    tables: Location | None = None
    collation: Any = None
    meds: Location | None = None
    text_value: Any = None
    code_modifiers: Names = ()
    collated: Location | None = None
    code_map: Location | None = None

    @property
    def locations(self) -> dict[str, str]:
        given = {"tables": self.tables, "meds": self.meds, "collated": self.collated}
        return {kind: location for kind, location in given.items() if location}

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if len(self.locations) != 1:
            raise ValueError("give exactly one of tables, meds and collated")
        if self.tables and self.collation is None:
            raise ValueError(
                "tables needs a collation: a mapping, the path of a YAML file, "
                "or a preset (clif, eicu)"
            )
        if self.collation is not None and not self.tables:
            raise ValueError("collation goes with tables only. Remove it")
        for key in ("text_value", "code_modifiers"):
            if getattr(self, key) and not self.meds:
                raise ValueError(f"{key} goes with meds only. Remove it")
        return self


class NotesEntry(Settings):
    corpora: Annotated[Names, Field(min_length=1)]
    max_tokens: Annotated[Integer, Field(ge=1, le=MAX_NOTE_TOKENS)] | None = None


class TokenizerEntry(Settings):
    train_on: Names = ()
    apply_to: Names = ()
    config: Any = None
    frozen: Location | None = None
    extends: Text | None = None
    pinned: bool = False
    transfer: Any = None
    notes: NotesEntry | None = None

    @property
    def applies_to(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.train_on + self.apply_to))

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if self.frozen and (self.train_on or self.extends):
            raise ValueError(
                f"frozen cannot go with {'extends' if self.extends else 'train_on'}, as a frozen "
                "tokenizer learns nothing. List datasets to tokenize under apply_to. To add words "
                "to it, declare a second tokenizer that extends this one"
            )
        if self.frozen and self.pinned:
            raise ValueError("pinned cannot go with frozen, which never learns. Remove pinned")
        if self.config is not None and (self.frozen or self.extends):
            kept = "a frozen tokenizer keeps its own" if self.frozen else "extends keeps the base's"
            raise ValueError(f"config cannot be used here: {kept} settings. Remove it")
        if not self.frozen and not self.train_on:
            other = "" if self.extends else ", or a saved tokenizer.yaml under frozen"
            raise ValueError(f"name at least one dataset to learn from under train_on{other}")
        return self


class CorpusEntry(Settings):
    source: Location
    text_column: Text | None = None
    id_column: Text | None = None
    split_column: Text | None = None
    dataset: Text | None = None
    subject_column: Text | None = None
    time_column: Text | None = None
    time_format: Text | None = None
    config: Any = None
    train_tokenizer: Any = None

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if self.dataset and not self.subject_column:
            raise ValueError("dataset needs subject_column, the column with its subjects' ids")
        if self.time_format and not self.time_column:
            raise ValueError("time_format goes with time_column. Name that column, or remove it")
        return self


class TaskEntry(Settings):
    config: Any = None
    timelines: Names | None = None


class ProjectFile(Settings):
    output: Location = "out"
    datasets: Mapping[str, DatasetEntry] | None = None
    tokenizers: Mapping[str, TokenizerEntry] | None = None
    corpora: Mapping[str, CorpusEntry] | None = None
    tasks: Mapping[str, TaskEntry] | None = None
    compute: Any = None
    schedule: Any = None
