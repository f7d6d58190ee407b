"""The `tokenizers` section of the project file: learned, frozen and extended ones."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from tokenloom.events.settings import TokenizerSettings, load_settings
from tokenloom.events.transfer.thresholds import Thresholds
from tokenloom.project.location import locate
from tokenloom.support.errors import suggest
from tokenloom.support.settings import Settings

Names = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda names: [names] if isinstance(names, str) else names or []),
]
Text = Annotated[str, Field(min_length=1)]


class NotesEntry(Settings):
    corpora: Annotated[Names, Field(min_length=1)]
    max_tokens: Annotated[int, Field(ge=1, le=1_000_000)] | None = None  # subwords of one note


class TokenizerEntry(Settings):
    train_on: Names = ()
    apply_to: Names = ()
    config: TokenizerSettings | Text | None = None
    frozen: Text | None = None
    extends: Text | None = None
    pinned: bool = False
    transfer: Thresholds | None = None
    notes: NotesEntry | None = None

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


@dataclass(frozen=True)
class Extends:
    base: str


@dataclass(frozen=True)
class TokenizerPlan:
    origin: TokenizerSettings | Extends | Path  # learned anew, added to another, or frozen
    train_on: tuple[str, ...]
    applies_to: tuple[str, ...]  # includes train_on
    thresholds: Thresholds
    pinned: bool
    notes: NotesEntry | None = None


def tokenizer_problems(entries: Mapping[str, TokenizerEntry], datasets: list[str]) -> Iterable[str]:
    for name, entry in entries.items():
        for key, listed in (("train_on", entry.train_on), ("apply_to", entry.apply_to)):
            for dataset in listed:
                if dataset not in datasets:
                    yield (
                        f'tokenizers.{name}.{key}: there is no dataset "{dataset}". '
                        + suggest(dataset, datasets)
                    )
        if entry.extends and entry.extends not in entries:
            yield (
                f'tokenizers.{name}.extends: there is no tokenizer "{entry.extends}". '
                "To extend a file, first declare it as a frozen tokenizer. "
                + suggest(entry.extends, sorted(entries.keys() - {name}))
            )
    try:
        TopologicalSorter({name: [entry.extends] for name, entry in entries.items()}).prepare()
    except CycleError as error:
        circle = error.args[1][::-1]
        yield (
            f"tokenizers.{circle[0]}.extends: {' extends '.join(circle)}, which is a circle. "
            "Start from a tokenizer that is frozen or has only train_on."
        )


def plan_tokenizers(
    entries: Mapping[str, TokenizerEntry], folder: Path
) -> dict[str, TokenizerPlan]:
    """In the file's order, except that a base comes before those that extend it."""

    def depth(name: str) -> int:
        base = entries[name].extends
        return depth(base) + 1 if base else 0

    return {name: _plan(entries[name], folder) for name in sorted(entries, key=depth)}


def _plan(entry: TokenizerEntry, folder: Path) -> TokenizerPlan:
    return TokenizerPlan(
        origin=_origin(entry, folder),
        train_on=tuple(sorted(set(entry.train_on))),
        applies_to=tuple(dict.fromkeys(entry.train_on + entry.apply_to)),
        thresholds=entry.transfer or Thresholds(),
        pinned=entry.pinned,
        notes=entry.notes,
    )


def _origin(entry: TokenizerEntry, folder: Path) -> TokenizerSettings | Extends | Path:
    if entry.frozen:
        return locate(folder, entry.frozen)
    if entry.extends:
        return Extends(entry.extends)
    if isinstance(entry.config, str):
        return load_settings(locate(folder, entry.config))
    return entry.config or TokenizerSettings()
