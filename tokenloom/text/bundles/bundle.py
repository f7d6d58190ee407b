"""The classes of a text bundle: the bundle, its levels, and the maps between them."""

from collections import UserDict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenloom.io.collated import TRAINING_SPLIT
from tokenloom.support.arrays import Ints, Mask
from tokenloom.support.errors import TokenloomError, suggest
from tokenloom.text.bundles.corpus import Corpus, Units, find_raw_spans, find_units
from tokenloom.text.config import (
    PreprocessConfiguration,
    config_as_json,
    main_level,
    with_tokenizer_paths,
)
from tokenloom.text.encoded import Encoded
from tokenloom.text.vocabulary import Vocabulary

Key = TypeVar("Key")
Value = TypeVar("Value")

SCHEMA_VERSION = 1
Pair = tuple[str, str]
_DEFAULTS = PreprocessConfiguration()

_LEVEL_ADVICE = (
    "ensure_lower_levels(bundle) adds byte and character, and the settings record_<level>_offsets "
    "add sentence, paragraph and document. build_ensure_alignments(bundle) adds words to subwords."
)
_ALIGNMENT_ADVICE = (
    "A map runs from a finer level to a coarser one. Build it with build_alignments(bundle, "
    "[{!r}]), or all of them with build_ensure_alignments(bundle)."
)


class LazyMapping(UserDict[Key, Value]):
    """A mapping whose values may be computed at first use. `advice` explains a missing key.

    The byte and character levels, and their maps, take many times the text's own memory. Until a
    value is needed, `data` holds the `partial` that computes it.
    """

    data: dict[Key, Any]

    def __init__(self, items: Mapping[Key, Value], advice: str = "") -> None:
        self.data = dict(items.data if isinstance(items, LazyMapping) else items)
        self._advice = advice

    def __getitem__(self, key: Key) -> Value:
        if key not in self.data:
            raise KeyError(f"{key!r} is not among {list(self)}. {self._advice.format(key)}")
        if isinstance(make := self.data[key], partial):
            self.data[key] = make()
        return cast(Value, self.data[key])

    def __repr__(self) -> str:
        return "{" + ", ".join(f"{key!r}: ..." for key in self) + "}"

    @property
    def loaded(self) -> dict[Key, Value]:
        """The items whose values exist already."""
        return {key: value for key, value in self.data.items() if not isinstance(value, partial)}


@dataclass(frozen=True, eq=False)
class Origin:
    """The tables that a level was made from, which give its spans in any bundle that holds it."""

    source: Encoded
    level: str

    @cached_property
    def units(self) -> Units:
        return find_units(self.source, self.level)

    @cached_property
    def index_of_id(self) -> dict[str, int]:
        ids = self.source.documents.table["document_id"].to_pylist()
        return {name: index for index, name in enumerate(ids)}

    @cached_property
    def raw_spans(self) -> NDArray[np.int32]:
        spans = find_raw_spans(self.source, self.level)
        spans.flags.writeable = False  # every caller gets this one array
        return spans


@dataclass(frozen=True)
class LevelBundle:
    """One level of a bundle: its token ids in `corpus`, and their strings in `vocabulary`."""

    corpus: Corpus
    vocabulary: Vocabulary
    _origin: Origin | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, eq=False)
class CrossMap:
    """A map from the finer `source_level` to the coarser `destination_level`.

    `alignment[i]` is the coarse unit that holds fine unit i, or -1.
    """

    source_level: str
    destination_level: str
    alignment: Ints

    def __len__(self) -> int:
        return len(self.alignment)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, CrossMap)
            and self.source_level == other.source_level
            and self.destination_level == other.destination_level
            and np.array_equal(self.alignment, other.alignment)
        )


@dataclass(frozen=True, eq=False)
class PipelineMetadata:
    """The `configuration` that a bundle was made with."""

    configuration: PreprocessConfiguration
    schema_version: int = SCHEMA_VERSION

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, PipelineMetadata)
            and self.schema_version == other.schema_version
            and _as_saved(self.configuration) == _as_saved(other.configuration)
        )


class PreprocessBundle:
    """A corpus at several levels, with the maps between them.

    Args:
        levels: Each level by its name, such as "word".
        metadata: The settings that made it. By default, those of the levels.
        alignments: A map for each (fine, coarse) pair of level names.
        extras: The user's own values, which are saved with the bundle.
    """

    def __init__(
        self,
        levels: Mapping[str, LevelBundle],
        metadata: PipelineMetadata | None = None,
        alignments: Mapping[Pair, CrossMap] | None = None,
        extras: Any = None,
    ) -> None:
        self.levels = LazyMapping(levels, _LEVEL_ADVICE)
        sources = [each._origin.source for each in self.levels.loaded.values() if each._origin]
        if not all(each.documents.same_as(sources[0].documents) for each in sources):
            raise TokenloomError("The levels of a bundle must come from the same documents.")
        self.metadata = metadata or PipelineMetadata(sources[0].config if sources else _DEFAULTS)
        self.alignments = LazyMapping(alignments or {}, _ALIGNMENT_ADVICE)
        self.extras = extras

    @property
    def document_ids(self) -> list[str]:
        ids: list[str] = encoded_of(self).documents.table["document_id"].to_pylist()
        return ids

    @property
    def splits(self) -> list[str | None]:
        """Each document's split, or None. Without a `split_column`, all are "train"."""
        source = encoded_of(self)
        splits: list[str | None] = splits_of(source.config, source.documents.table).to_pylist()
        return splits

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, PreprocessBundle)
            and self.metadata == other.metadata
            and self.levels == other.levels
            and self.alignments == other.alignments
            and all(_same_origin(level, other.levels[name]) for name, level in self.levels.items())
            and _equal_extras(self.extras, other.extras)
        )

    def __repr__(self) -> str:
        return f"PreprocessBundle(levels={list(self.levels)}, alignments={list(self.alignments)})"


def _equal_extras(one: Any, other: Any) -> bool:
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return one.keys() == other.keys() and all(
            _equal_extras(v, other[k]) for k, v in one.items()
        )
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(_equal_extras, one, other))
    floats = all(np.asarray(side).dtype.kind in "fcmM" for side in (one, other))
    return one is other or np.array_equal(one, other, equal_nan=floats)


def _as_saved(config: PreprocessConfiguration) -> dict[str, Any]:
    """Give the settings to compare: a callable and a tokenizer's files count by name alone."""
    return config_as_json(with_tokenizer_paths(config, lambda path: Path(path.absolute().name)))


def level_of(bundle: PreprocessBundle, name: str) -> LevelBundle:
    if name not in bundle.levels:
        advice = suggest(name, bundle.levels)
        raise TokenloomError(f'The bundle has no level "{name}". {advice} {_LEVEL_ADVICE}')
    return bundle.levels[name]


def subword_name(bundle: PreprocessBundle) -> str | None:
    """Return the name of the bundle's subword level, if it has one."""
    levels = bundle.levels.loaded.items()
    return next(
        (name for name, each in levels if each._origin and each._origin.level == "subword"), None
    )


def main_level_of(bundle: PreprocessBundle) -> LevelBundle:
    """Return the level whose tokens a model reads: subwords, or else the tokenizer's own."""
    if not isinstance(bundle, PreprocessBundle):
        raise TokenloomError(
            f"This needs a bundle, and got {type(bundle).__name__}. "
            "Make one with preprocess_corpus, or open one with load_bundle."
        )
    return level_of(bundle, subword_name(bundle) or main_level(bundle.metadata.configuration))


def splits_of(config: PreprocessConfiguration, documents: pa.Table) -> pa.Array:
    """Give each document's split. Without a split column, all are learned from."""
    if config.split_column is None:
        return pa.repeat(TRAINING_SPLIT, len(documents))
    return documents["split"].combine_chunks()


def in_split(source: Encoded, split: str | None) -> Mask:
    """Flag the documents of a split, or all for None. A split that has none is refused."""
    if split is None:
        return np.ones(len(source), np.bool_)
    if source.config.split_column is None:
        raise TokenloomError(
            f"The bundle has no splits to choose {split!r} from. Build it with a split_column."
        )
    splits = splits_of(source.config, source.documents.table)
    if split not in (names := pc.unique(splits).drop_null().to_pylist()):
        raise TokenloomError(f"The bundle has no split {split!r}. {suggest(str(split), names)}")
    return np.asarray(pc.equal(splits, split).fill_null(False), np.bool_)


def origin_of(level: LevelBundle) -> Origin:
    if level._origin is None:
        raise TokenloomError(
            "This needs the text, which a level built from token ids alone does not have. "
            "Use the levels that preprocess_corpus makes."
        )
    return level._origin


def encoded_of(bundle: PreprocessBundle) -> Encoded:
    """Return the tables behind a bundle. Its levels share documents, so the fullest one's do."""
    levels = bundle.levels.loaded.values() or bundle.levels.values()
    if not levels:
        raise TokenloomError("The bundle has no levels.")
    with_text = [level for level in levels if level._origin] or levels
    return max((origin_of(level).source for level in with_text), key=lambda each: len(each.tokens))


def _same_origin(one: LevelBundle, other: LevelBundle) -> bool:
    if one._origin is None or other._origin is None:
        return one._origin is other._origin
    ours, theirs = one._origin, other._origin
    name = ours.level
    return bool(
        ours.source.documents.same_as(theirs.source.documents)
        and (
            name not in ours.source.tokens
            or ours.source.tokens[name].equals(theirs.source.tokens[name])
        )
    )
