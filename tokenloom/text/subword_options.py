"""The settings of a subword level, and of the files that a tokenizer is read from."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator

from tokenloom.config.settings import Integer, Settings, choose, one_of, parse_settings

BUILT_IN = ("core_bpe_en",)
FORMATS = ("hf_tokenizer_json", "bpe_gpt2", "wordpiece", "sentencepiece", "tiktoken")
_FORMAT_ALIASES = {"gpt2": "bpe_gpt2", "wordpiece_vocab": "wordpiece", "spm": "sentencepiece"}
FILE_SUFFIXES = (".json", ".txt", ".model", ".tiktoken", ".bpe", ".spm")
LEVELS = ("byte", "character", "word", "sentence", "paragraph", "document")  # fine to coarse


def format_named(text: Any) -> str:
    """Return the format that a name or alias stands for, or raise ValueError."""
    return choose(text, FORMATS, _FORMAT_ALIASES)


def is_local(source: str | Path) -> bool:
    """Tell whether a tokenizer's source is a path, rather than a name on the hub."""
    return (
        isinstance(source, Path)
        or source.startswith((".", "/", "~"))
        or source.lower().endswith(FILE_SUFFIXES)
        or Path(source).is_absolute()
    )


def _check_level_name(name: str) -> str:
    if name in LEVELS:
        raise ValueError(f'"{name}" is the name of another level. Choose one of your own')
    return name


Format = Annotated[str, BeforeValidator(format_named)]
Mode = Literal["tokenizer_native", "bundle_reindexed"]
_MODE_ALIASES = dict.fromkeys(("native", "tokenizer"), "tokenizer_native")
_MODE_ALIASES |= dict.fromkeys(("corpus", "bundle"), "bundle_reindexed")


class _FilesFields(Settings):
    format: Format | None = None
    path: Path | None = None
    vocab: Path | None = None
    merges: Path | None = None
    lowercase: bool | None = None
    pattern: str | None = None
    special_tokens: dict[str, Integer] = Field(default_factory=dict)


class FilesSpec(_FilesFields):
    """A tokenizer's files, and the settings that they do not state themselves.

    Args:
        format: One of `FORMATS`. By default it is told from the content.
        path, vocab: The main file or its folder. Give one of the two.
        merges: The merges of a GPT-2 vocabulary, if they are not beside it.
        lowercase: Whether a WordPiece model lower-cases its text.
        pattern: The expression that splits text for tiktoken, or a published encoding's name.
        special_tokens: Further special tokens, with their ids.
    """

    def __init__(self, **settings: Any) -> None:
        parse_settings(_FilesFields, settings, "FilesSpec")
        super().__init__(**settings)

    # Nested in other settings, it is checked with them, so that errors name the file and line.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]


class _SubwordFields(Settings):
    source: Any = None
    format: Format | None = None
    mode: Annotated[Mode, one_of(*get_args(Mode), **_MODE_ALIASES)] = "tokenizer_native"
    level_name: Annotated[str, Field(min_length=1), AfterValidator(_check_level_name)] = "subword"
    add_special_tokens: bool = True
    split_special_tokens: bool = False
    return_offsets: bool = True
    return_masks: bool = True
    apply_tokenization_view: bool = True

    @field_validator("source", mode="before")
    @classmethod
    def _read_source(cls, source: Any, info: ValidationInfo) -> Any:
        if isinstance(source, Mapping):
            return FilesSpec.model_validate(source, context=info.context)
        if isinstance(source, bool | int | float | list | tuple) or source == "":
            raise ValueError("expected a built-in key, a model name, a path or a mapping of files")
        return source


class SubwordOptions(_SubwordFields):
    """Which tokenizer a subword level uses, and how. A mistake raises `TokenloomError`.

    Args:
        source, format: As in `load_tokenizer`.
        mode: "tokenizer_native" keeps the tokenizer's ids. "bundle_reindexed" learns new ones.
        level_name: The level's name in the bundle.
        add_special_tokens: Put the tokenizer's opening and closing tokens around each document.
        split_special_tokens: Treat a special token that the text spells out as ordinary text.
        return_offsets, return_masks: If false, the `get_subword_*` functions give None for these.
        apply_tokenization_view: Give offsets in the text as the tokenizer normalises it.
    """

    def __init__(self, source: Any = None, **settings: Any) -> None:
        parse_settings(_SubwordFields, settings | {"source": source}, "SubwordOptions")
        super().__init__(source=source, **settings)

    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]


def paths_of(spec: FilesSpec) -> dict[str, Path]:
    given = {"path": spec.path, "vocab": spec.vocab, "merges": spec.merges}
    return {name: path for name, path in given.items() if path is not None}


def options_as_json(options: SubwordOptions) -> dict[str, Any]:
    """Return the options as JSON values. Of a loaded tokenizer, only a description is kept."""
    source = options.source
    if isinstance(source, FilesSpec):
        paths = {name: path.as_posix() for name, path in paths_of(source).items()}
        source = source.model_dump(mode="json", exclude_defaults=True) | paths
    elif isinstance(source, Path):
        # Without the dot, the name of a folder would be read back as that of a model.
        source = source.as_posix() if is_local(str(source)) else f"./{source.as_posix()}"
    elif not isinstance(source, str | None):
        source = f"loaded {type(source).__name__}"
    return options.model_dump(mode="json", exclude={"source"}) | {"source": source}


def with_paths(options: SubwordOptions, change: Callable[[Path], Path]) -> SubwordOptions:
    """Return the options with `change` applied to each local path."""
    source = options.source
    if isinstance(source, FilesSpec):
        paths = {name: change(expanded(path)) for name, path in paths_of(source).items()}
        source = source.model_copy(update=paths)
    elif isinstance(source, str | Path) and is_local(source):
        source = change(expanded(source))
    return options.model_copy(update={"source": source})


def with_paths_from(options: SubwordOptions, folder: Path) -> SubwordOptions:
    return with_paths(options, folder.joinpath)


def expanded(path: str | Path) -> Path:
    # Path.expanduser raises for an unknown user, where we report a missing file.
    return Path(os.path.expanduser(path))  # noqa: PTH111
