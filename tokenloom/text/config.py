"""The settings of a text bundle: how documents are read, cleaned, split and counted."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, Field, field_validator

from tokenloom.config.settings import Integer, Settings, one_of, parse_settings, read_config
from tokenloom.support.errors import TokenloomWarning, suggest
from tokenloom.text.subword_options import SubwordOptions, options_as_json, with_paths

MAX_SENTINEL_CHARACTERS = 64
TOKENIZER_NAMES = ("whitespace", "unicode", "clinical", "byte", "char")
# Those with sentence rules. For any other, sentencex would silently take another's.
_LANGUAGES = """
    am ar bg bn ca da de el en es fi fr gu hi hy it ja kk kn ko ml mr my nl pa pl pt ru sk ta te
    uk zh
"""
LANGUAGES = tuple(_LANGUAGES.split())
# For each profile, the steps that it turns off whatever the settings say.
_TURNED_OFF = {
    "classic": (),
    "clinical": ("remove_punctuation",),
    "subword_cooperative": (
        "lowercase",
        "strip_accents",
        "remove_punctuation",
        "replace_urls",
        "replace_emails",
        "replace_numbers",
    ),
}
_CLINICAL_DEFAULTS = {"lowercase": False, "strip_accents": False, "tokenizer_name": "clinical"}

MASKED_NAME = r"\[\*\*[^\[\]\n]{0,100}\*\*\]|<[A-Z][A-Z0-9_]{1,40}>|_{3,}"
"""A pattern for what de-identification leaves, such as `[**Name**]`, `<PERSON>` and `___`."""


def _check_sentinel(sentinel: str) -> str:
    if not (0 < len(sentinel) <= MAX_SENTINEL_CHARACTERS and sentinel.isprintable()) or (
        " " in sentinel
    ):
        raise ValueError(
            f"a sentinel is 1 to {MAX_SENTINEL_CHARACTERS} visible characters with no space, "
            "such as <URL>"
        )
    return sentinel


def _check_language(language: str) -> str:
    if language.lower() not in LANGUAGES:
        raise ValueError(
            f'there are no sentence rules for "{language}". Choose from: {", ".join(LANGUAGES)}. '
            'The rules of "en" know the full stops of other scripts too'
        )
    return language.lower()


Profile = Literal["classic", "subword_cooperative", "clinical"]
_PROFILE_ALIASES = {"subword_safe": "subword_cooperative", "cooperative": "subword_cooperative"}
NormalForm = Literal["none", "NFC", "NFD", "NFKC", "NFKD"]
EmojiHandling = Literal["keep", "remove", "sentinel"]
Sentinel = Annotated[str, AfterValidator(_check_sentinel)]
Name = Annotated[str, Field(min_length=1)]
Count = Annotated[Integer, Field(ge=1, lt=2**31)]


class _CleaningSettings(Settings):
    """The settings of cleaning, in the order of its steps."""

    cleaning_profile: Annotated[Profile, one_of(*get_args(Profile), **_PROFILE_ALIASES)] = "classic"
    unicode_normalisation_form: Annotated[NormalForm, one_of(*get_args(NormalForm))] = "none"
    strip_html_tags: bool = False
    html_entity_decode: bool = True
    strip_markdown: bool = False
    preserve_md_code: bool = True
    squeeze_repeat_chars: bool = False
    max_char_run: Count = 3
    map_confusables: bool = False
    emoji_handling: Annotated[EmojiHandling, one_of(*get_args(EmojiHandling))] = "keep"
    emoji_sentinel: Sentinel = "<EMOJI>"
    replace_numbers: bool = False
    number_sentinel: Sentinel = "<NUM>"
    keep_number_decimal: bool = False
    keep_number_sign: bool = False
    keep_number_commas: bool = False
    map_unicode_punctuation: bool = False
    replace_emails: bool = True
    mail_sentinel: Sentinel = "<EMAIL>"
    replace_urls: bool = True
    url_sentinel: Sentinel = "<URL>"
    keep_url_scheme: bool = False
    lowercase: bool = True
    strip_accents: bool = True
    remove_control_characters: bool = True
    remove_zero_width_chars: bool = True
    normalise_whitespace: bool = True
    collapse_spaces: bool = True
    trim_edges: bool = True
    preserve_newlines: bool = True
    remove_punctuation: bool = True

    # Breaks are found while cleaning, before the capitals and stops that show them are gone.
    record_sentence_offsets: bool = True
    record_paragraph_offsets: bool = False
    sentence_language: Annotated[str, AfterValidator(_check_language)] = "en"
    sentence_short_forms: tuple[Name, ...] = ()


CLEANING_KEYS = tuple(_CleaningSettings.model_fields)
"""The settings that change what `clean` returns."""


class _AllSettings(_CleaningSettings):
    tokenizer_name: str | Callable[[str], Iterable[str]] = "whitespace"
    subword: SubwordOptions | None = None
    preserve_empty_tokens: bool = False
    record_byte_offsets: bool = False
    record_character_offsets: bool = False
    record_word_offsets: bool = True
    record_document_offsets: bool = True
    minimum_token_frequency: Count = 1
    special_tokens: dict[str, Name] = Field(
        default_factory=lambda: {"unk": "<UNK>", "pad": "<PAD>"}
    )

    text_column: Name = "text"
    id_column: Name | None = None
    split_column: Name | None = None
    encoding: str = "utf-8"

    @field_validator("tokenizer_name", mode="before")
    @classmethod
    def _check_tokenizer(cls, name: Any) -> Any:
        if callable(name):
            return name
        if str(name).lower() not in TOKENIZER_NAMES:
            raise ValueError(f'no tokenizer "{name}". {suggest(str(name), TOKENIZER_NAMES)}')
        return str(name).lower()

    @field_validator("special_tokens")
    @classmethod
    def _check_special_tokens(cls, tokens: dict[str, str]) -> dict[str, str]:
        if "unk" not in tokens:
            raise ValueError('"unk" is needed, for unknown words. Add it, as in unk: <UNK>')
        if len(set(tokens.values())) < len(tokens):
            raise ValueError("two names have the same string. Give each its own")
        return tokens

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except (LookupError, ValueError):
            raise ValueError(
                f'no text encoding "{encoding}". Common ones are utf-8, utf-16, cp1252 and latin-1'
            ) from None
        return encoding


class PreprocessConfiguration(_AllSettings):
    """Every setting of a text bundle, as keywords. A mistake raises `TokenloomError`.

    docs/reference/settings.md lists the settings.
    """

    def __init__(self, **settings: Any) -> None:
        parse_settings(_AllSettings, settings, "PreprocessConfiguration")
        super().__init__(**settings)


Config = PreprocessConfiguration | Mapping[str, Any] | Path | str | None


def main_level(config: PreprocessConfiguration) -> str:
    """Name the level that a supplied vocabulary, the minimum frequency and chunk sizes apply to."""
    if config.subword:
        return "subword"
    name = config.tokenizer_name
    return "byte" if name == "byte" else "character" if name == "char" else "word"


def records(config: PreprocessConfiguration, level: str) -> bool:
    """Tell whether the offsets of a level, such as "sentence", are recorded."""
    return bool(getattr(config, f"record_{level}_offsets"))


def sentinels_of(config: PreprocessConfiguration) -> list[str]:
    """List the placeholders, such as <URL>. The longest is first, as a pattern must try them."""
    kinds = ("url", "mail", "number", "emoji")
    return sorted((getattr(config, f"{kind}_sentinel") for kind in kinds), key=len, reverse=True)


def apply_profile(
    config: PreprocessConfiguration, *, with_subwords: bool = False
) -> PreprocessConfiguration:
    """Return the settings that `cleaning_profile` stands for. Warn of any that it overrides."""
    profile, given = config.cleaning_profile, config.model_fields_set
    if profile == "subword_cooperative" and not (with_subwords or config.subword):
        warnings.warn(
            "The cleaning profile subword_cooperative needs a subword tokenizer, and there is "
            "none. Cleaning with the classic profile. To keep numbers and signs, choose clinical.",
            TokenloomWarning,
            stacklevel=2,
        )
        return config.model_copy(update={"cleaning_profile": "classic"})
    if overridden := [key for key in _TURNED_OFF[profile] if key in given and getattr(config, key)]:
        warnings.warn(
            f"The cleaning profile {profile} overrides {', '.join(overridden)}: true, so that is "
            "not done. Leave the setting out, or choose a profile that follows it: "
            f"{'classic' if 'remove_punctuation' in overridden else 'clinical or classic'}.",
            TokenloomWarning,
            stacklevel=2,
        )
    changes: dict[str, Any] = dict.fromkeys(_TURNED_OFF[profile], False)
    if profile == "clinical":
        changes |= {key: value for key, value in _CLINICAL_DEFAULTS.items() if key not in given}
    return config.model_copy(update=changes) if changes else config


def runs_by_default(config: PreprocessConfiguration, step: str) -> bool:
    """Tell whether a step is on though the user chose neither it nor a profile."""
    return bool(getattr(config, step)) and not config.model_fields_set & {"cleaning_profile", step}


def with_tokenizer_paths(
    config: PreprocessConfiguration, change: Callable[[Path], Path]
) -> PreprocessConfiguration:
    """Return the settings with `change` applied to each local path of the subword tokenizer."""
    if config.subword is None:
        return config
    return config.model_copy(update={"subword": with_paths(config.subword, change)})


def config_as_json(config: PreprocessConfiguration) -> dict[str, Any]:
    """Return the settings as JSON values. Of a callable tokenizer, only the name is kept."""
    values = config.model_dump(mode="json", exclude={"tokenizer_name", "subword"})
    values["subword"] = config.subword and options_as_json(config.subword)
    tokenizer = config.tokenizer_name
    if isinstance(tokenizer, str):
        return values | {"tokenizer_name": tokenizer}
    name = getattr(tokenizer, "__qualname__", type(tokenizer).__qualname__)
    return values | {"tokenizer_callable": name}


def load_text_config(config: Config) -> PreprocessConfiguration:
    """Load the settings from a YAML file or a mapping. None gives the defaults."""
    if isinstance(config, PreprocessConfiguration):
        return config
    data, origin, source = read_config(config, "text configuration", "lowercase: false")
    checked = parse_settings(_AllSettings, dict(data), origin, source)
    given = {key: getattr(checked, key) for key in checked.model_fields_set}
    loaded = PreprocessConfiguration(**given)
    return with_tokenizer_paths(loaded, source.absolute().parent.joinpath) if source else loaded
