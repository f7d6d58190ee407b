"""Loading a subword tokenizer from any kind of source. Files are only ever read as data.

Each library is imported where it is needed: they are slow to load, and two are optional.
"""

import warnings
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tokenloom.config.settings import parse_settings
from tokenloom.support.errors import (
    TokenloomError,
    TokenloomWarning,
    ignoring_bad_input,
    install_command,
    nearest,
)
from tokenloom.text.subword_options import (
    BUILT_IN,
    FORMATS,
    FilesSpec,
    expanded,
    format_named,
    is_local,
)
from tokenloom.text.subwords.files import format_of, local_files, main_file_in
from tokenloom.text.subwords.tokenizer import SubwordTokenizer

_SETTINGS_OF = {
    "merges": ("bpe_gpt2",),
    "lowercase": ("wordpiece",),
    "pattern": ("tiktoken",),
    "special_tokens": ("hf_tokenizer_json", "bpe_gpt2", "wordpiece", "tiktoken"),
}


def load_tokenizer(source: Any, format: str | None = None) -> SubwordTokenizer:
    """Load a subword tokenizer.

    Args:
        source: A built-in key such as "core_bpe_en", a model's name on the Hugging Face hub with
            an optional "@revision", a file or folder, a `FilesSpec` or its mapping, or a tokenizer
            object of tokenizers, transformers, sentencepiece or tiktoken.
        format: The format to require, such as "wordpiece". By default it is told from the files.
    """
    try:
        format = None if format is None else format_named(format)
    except ValueError as error:
        raise TokenloomError(f"The tokenizer's format: {error}") from None
    if isinstance(source, Mapping):
        source = parse_settings(FilesSpec, dict(source), "The tokenizer's files")
    if isinstance(source, FilesSpec):
        return _from_files(source, format)
    if isinstance(source, str | Path) and is_local(source):
        return _from_files(FilesSpec(path=source), format)
    if isinstance(source, str):
        return _from_name(source, format)
    loaded = _from_object(source)
    _require_format(loaded.source, loaded.format, format)
    return loaded


def tokenizer_files(source: object, format: str | None = None) -> list[Path]:
    """List the files that decide a source's ids. A hub model's are downloaded if need be."""
    if not isinstance(source, str) or is_local(source) or source in BUILT_IN:
        return local_files(source)
    with ignoring_bad_input():  # what is wrong with the name is for loading to say
        return local_files(_hub_file(source, format))
    return []


def _from_name(name: str, format: str | None) -> SubwordTokenizer:
    if name in BUILT_IN:
        _require_format(name, "hf_tokenizer_json", format)
        return _read(Path(__file__).parent / "builtin" / f"{name}.json", FilesSpec(), None, name)
    return _read(_hub_file(name, format), FilesSpec(), format, name, of_model=True)


def _hub_file(name: str, format: str | None) -> Path:
    if "/" not in name and (key := nearest(name, BUILT_IN)):
        raise TokenloomError(f'There is no built-in tokenizer "{name}". Did you mean "{key}"?')

    from tokenloom.text.subwords.hub import main_file_of

    return main_file_of(name, format)


def _from_files(spec: FilesSpec, format: str | None) -> SubwordTokenizer:
    given = spec.path or spec.vocab
    if given is None or (spec.path and spec.vocab):
        raise TokenloomError("The tokenizer's files: give either path or vocab.")
    if spec.format:
        _require_format(given, spec.format, format)
    format, path = spec.format or format, expanded(given)
    name = path.absolute().name  # bundles store it, and are shared
    if path.is_dir():
        return _read(main_file_in(path, format), spec, format, name, of_model=True)
    return _read(path, spec, format, name)


def _read(
    path: Path, spec: FilesSpec, asked: str | None, source: str, of_model: bool = False
) -> SubwordTokenizer:
    if not (format := format_of(path) or asked):
        raise TokenloomError(
            f"{path} is in none of the formats {', '.join(FORMATS)}. Name the model's folder, or "
            "its tokenizer.json, vocab.json, vocab.txt, .model or .tiktoken file."
        )
    _require_format(path, format, asked)
    for name, formats in _SETTINGS_OF.items():
        if getattr(spec, name) not in (None, {}) and format not in formats:
            raise TokenloomError(f"{path} is {format}, which has no setting {name}. Leave it out.")
    if format in ("sentencepiece", "tiktoken") and not find_spec(format):
        raise TokenloomError(f"{path} needs the {format} library. Run: {install_command(format)}")

    if format == "tiktoken":
        from tokenloom.text.subwords.tiktoken_encoding import read_tiktoken

        return read_tiktoken(path, spec.pattern, spec.special_tokens, source)
    if format == "sentencepiece":
        from tokenloom.text.subwords.sentence_piece import read_sentencepiece

        if of_model and not asked:
            warnings.warn(
                f"{source} has no tokenizer.json, so the ids are SentencePiece's own for "
                f"{path.name}. Some models renumber them or add tokens. Set format to "
                '"sentencepiece" if these are the ids that you want.',
                TokenloomWarning,
                stacklevel=4,
            )
        return read_sentencepiece(path, source)

    from tokenloom.text.subwords.hugging_face import HuggingFaceTokenizer
    from tokenloom.text.subwords.vocabulary_files import read_hugging_face

    return HuggingFaceTokenizer(read_hugging_face(path, spec, format), source, format)


def _from_object(source: Any) -> SubwordTokenizer:
    if isinstance(source, SubwordTokenizer):
        return source
    name = f"loaded {type(source).__name__}"
    # By name, so that a library that is not installed is not imported.
    kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(source).__mro__}
    if ("sentencepiece", "SentencePieceProcessor") in kinds:
        from tokenloom.text.subwords.sentence_piece import SentencePieceTokenizer

        return SentencePieceTokenizer(source, name)
    if ("tiktoken", "Encoding") in kinds:
        from tokenloom.text.subwords.tiktoken_encoding import TiktokenTokenizer

        return TiktokenTokenizer(source, name)

    from tokenizers import Tokenizer

    from tokenloom.text.subwords.hugging_face import HuggingFaceTokenizer

    if ("tokenizers", "BaseTokenizer") in kinds:
        source = Tokenizer.from_str(source.to_str())
    if isinstance(backend := getattr(source, "backend_tokenizer", source), Tokenizer):
        return HuggingFaceTokenizer(backend, name, "hf_tokenizer_json")
    raise TokenloomError(
        f"A tokenizer cannot be loaded from a value of type {type(source).__name__}. Give a "
        "built-in key, a model name, a path, a mapping of files, or a tokenizer of tokenizers, "
        "transformers (a fast one), sentencepiece or tiktoken."
    )


def _require_format(name: object, found: str, asked: str | None) -> None:
    if asked not in (None, found):
        raise TokenloomError(
            f"{name} is in the format {found}, not {asked}. Correct format, or leave it out."
        )
