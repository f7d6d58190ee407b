"""The event tokenizer's settings, and how a file, keywords and overrides combine into them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice, pairwise, takewhile
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    field_serializer,
    field_validator,
    model_validator,
)

from tokenloom.config.overrides import apply_overrides, merge, override_keys
from tokenloom.config.settings import Integer, Number, Settings, parse_settings, read_config
from tokenloom.events.patterns import has_wildcard, rules_for
from tokenloom.events.words import (
    AGE_PREFIX,
    AGE_WORDS,
    BEGIN,
    CLOCK_PREFIX,
    END,
    PREFIX_END,
    SPACER_PREFIX,
    UNKNOWN,
    clock_word,
    spacer_word,
)
from tokenloom.support.errors import TokenloomError

MAX_BINS = 1000
MAX_PARTS = 8
MAX_WILDCARDS = 1000
_FLOAT32 = Annotated[Number, Field(ge=-3.4e38, le=3.4e38)]
_OWN_WORDS = (BEGIN, END, UNKNOWN)
_OWN_PREFIXES = (CLOCK_PREFIX + PREFIX_END, SPACER_PREFIX + PREFIX_END)
_AGES = frozenset(AGE_WORDS)


def _rising(values: tuple[float, ...]) -> tuple[float, ...]:
    if any(low >= high for low, high in pairwise(values)):
        raise ValueError("these must rise from first to last")
    return values


def _low_then_high(bounds: tuple[float | None, float | None]) -> tuple[float | None, float | None]:
    low, high = bounds
    if low is not None and high is not None and low > high:
        raise ValueError("give the low end first, as in [0, 300]")
    return bounds


def _two_ends(bounds: object) -> object:
    if not (isinstance(bounds, list | tuple) and len(bounds) == 2):
        raise ValueError("give two ends, as in [0, 300], with null for an open one")
    return bounds


def _some_cuts(cuts: object) -> object:
    if not (isinstance(cuts, str | list | tuple) and 1 <= len(cuts) <= MAX_PARTS):
        raise ValueError(f"give a short separator, or up to {MAX_PARTS} lengths such as [1, 3]")
    return cuts


def _some_edges(rule: object) -> object:
    if isinstance(rule, list | tuple) and not 1 <= len(rule) < MAX_BINS:
        raise ValueError(f"give a number of bins, or 1 to {MAX_BINS - 1} edges such as [3.5, 5]")
    return rule


BinCount = Annotated[Integer, Field(ge=1, le=MAX_BINS)]
_Edges = Annotated[tuple[_FLOAT32, ...], AfterValidator(_rising)]
BinRule = Annotated[BinCount | _Edges, BeforeValidator(_some_edges)]
ValueRange = Annotated[
    tuple[_FLOAT32 | None, _FLOAT32 | None],
    BeforeValidator(_two_ends),
    AfterValidator(_low_then_high),
]
_Lengths = Annotated[tuple[Annotated[Integer, Field(ge=1)], ...], AfterValidator(_rising)]
Cuts = Annotated[_Lengths | str, BeforeValidator(_some_cuts)]


Config = Path | str | Mapping[str, Any] | None

PRESETS = ("whole_patient",)

MAX_CLOCKS = MAX_SPACERS = 1_000_000  # tokens per subject

_ORDERING = (
    "BOS", "TIME", "CLCK", "AGE", "SEX", "RACE", "ETHN", "ADMN", "XFR-OUT", "XFR-IN", "MED-CTS",
    "MED-INT", "LAB-ORD", "LAB-RES", "CODE", "VTL", "ASMT", "RESP", "POSN", "CRRT", "SOFA", "DSCG",
    "LABEL", "EOS",
)  # fmt: skip

_HOUR = 60
_DAY = 24 * _HOUR
_HALF_YEAR = 262_980  # of 365.25 days
_SPACERS: dict[str, float] = {
    "5m-15m": 5,
    "15m-1h": 15,
    "1h-2h": _HOUR,
    "2h-6h": 2 * _HOUR,
    "6h-12h": 6 * _HOUR,
    "12h-1d": 12 * _HOUR,
    "1d-3d": _DAY,
    "3d-1w": 3 * _DAY,
    "1w-2w": 7 * _DAY,
    "2w-1mt": 14 * _DAY,
    "1mt-3mt": 30 * _DAY,
    "3mt-6mt": _HALF_YEAR // 2,
    "6mt+": _HALF_YEAR,
}

_PARTS_FROM = "code_parts_from"
_BY_PATTERN = ("bins_by_code", "value_ranges", "code_parts")
# Always saved. Any other is left out at its default, so that older releases can read the file.
_COCOA_SETTINGS = (
    "n_bins", "fused", "ordering", "insert_clocks", "clocks", "insert_spacers", "spacers",
    "min_training_ct", "include_numeric_values", "include_hours_to_end_time", "shuffle_rows",
)  # fmt: skip


def _check_hour(hour: int) -> int:
    if not 0 <= hour <= 23:
        raise ValueError(f"{hour} is not an hour from 0 to 23. Midnight is 0.")
    return hour


class TokenizerSettings(Settings):
    """Everything, apart from the training data, that decides a subject's tokens."""

    n_bins: BinCount = 10
    fused: bool = True
    ordering: tuple[str, ...] = _ORDERING
    insert_clocks: bool = False
    clocks: tuple[Annotated[Integer, AfterValidator(_check_hour)], ...] = (0, 4, 8, 12, 16, 20)
    insert_spacers: bool = False
    spacers: dict[str, Annotated[Number, Field(ge=0)]] = _SPACERS  # label -> least gap in minutes
    min_training_ct: Integer = Field(default=0, ge=0)
    include_numeric_values: bool = False
    include_hours_to_end_time: bool = False
    shuffle_rows: bool = False

    tie_aware_bins: bool = False
    bins_by_code: dict[str, BinRule] = Field(default_factory=dict)
    value_ranges: dict[str, ValueRange] = Field(default_factory=dict)
    min_training_subjects: Integer = Field(default=0, ge=0)
    bin_codes_without_breaks: bool = True
    fall_back_to_code: bool = False
    code_parts: dict[str, Cuts] = Field(default_factory=dict)
    code_parts_from: Literal["first", "last"] = "last"

    insert_age: bool = False
    repeat_spacers: bool = False
    complete_vocabulary: bool = False
    max_vocab_size: Annotated[Integer, Field(ge=1)] | None = None
    fall_back_to_parents: bool = False

    @property
    def clock_words(self) -> list[str]:
        return list(map(clock_word, self.clocks)) if self.insert_clocks else []

    @property
    def spacer_words(self) -> list[str]:
        return list(map(spacer_word, self.spacers)) if self.insert_spacers else []

    @property
    def fixed_words(self) -> list[str]:
        """The words that the lookup has whatever training sees."""
        times = [*self.clock_words, *self.spacer_words] if self.complete_vocabulary else []
        return [*_OWN_WORDS, *(AGE_WORDS if self.insert_age else ()), *times]

    @property
    def prefix_order(self) -> list[str]:
        """Complete `ordering`: spacers come first, and ages after them and clocks."""
        order = list(self.ordering)
        if SPACER_PREFIX not in order:
            order.insert(0, SPACER_PREFIX)
        if self.insert_age and AGE_PREFIX not in order:
            leading = takewhile((BEGIN, SPACER_PREFIX, CLOCK_PREFIX).__contains__, order)
            order.insert(len(list(leading)), AGE_PREFIX)
        return order

    @property
    def falls_back(self) -> bool:
        """Whether an event may take another word's token."""
        return self.fall_back_to_code or self.fall_back_to_parents

    def inserts(self, word: str) -> bool:
        """Whether the word is the tokenizer's own: UNK, an end, a clock, a spacer or an age."""
        is_age = self.insert_age and word in _AGES
        return is_age or word in _OWN_WORDS or word.startswith(_OWN_PREFIXES)

    @field_validator(*_BY_PATTERN)
    @classmethod
    def _few_wildcards(cls, rules: dict[str, Any]) -> dict[str, Any]:
        if sum(map(has_wildcard, rules)) > MAX_WILDCARDS:
            raise ValueError(
                f"more than the limit of {MAX_WILDCARDS:,} patterns with * or ?. "
                "Broaden them, or give whole codes"
            )
        return rules

    @field_validator("min_training_ct", mode="before")
    @classmethod
    def _null_is_off(cls, least: object) -> object:
        """Read null as 0, since tokenizers saved by cocoa may hold it."""
        return 0 if least is None else least

    @field_validator("ordering")
    @classmethod
    def _each_prefix_once(cls, ordering: tuple[str, ...]) -> tuple[str, ...]:
        for prefix, count in Counter(ordering).items():
            if count > 1:
                raise ValueError(f'"{prefix}" is listed {count} times. Keep one.')
        return ordering

    @field_validator("clocks")
    @classmethod
    def _sort_clocks(cls, clocks: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted(set(clocks)))

    @field_validator("spacers")
    @classmethod
    def _sort_spacers(cls, spacers: dict[str, float]) -> dict[str, float]:
        ranked = sorted(spacers.items(), key=lambda spacer: spacer[1])
        for (first, bound), (second, next_bound) in pairwise(ranked):
            if bound == next_bound:
                raise ValueError(
                    f'"{first}" and "{second}" both start at {bound:g} minutes. Give each its own '
                    "bound. Keywords and overrides add to the spacers; a config replaces them."
                )
        return {label: int(bound) if bound.is_integer() else bound for label, bound in ranked}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.insert_spacers and not self.spacers:
            raise ValueError("insert_spacers is on, but spacers is empty. List at least one.")
        if self.fall_back_to_code and not self.fused:
            raise ValueError(
                "fall_back_to_code needs fused words. Unfused, a code is a word anyway."
            )
        if self.repeat_spacers and not self.insert_spacers:
            raise ValueError("repeat_spacers needs insert_spacers. Turn both on, or both off.")
        if self.repeat_spacers and ((bound := max(self.spacers.values())) < 1 or bound % 1):
            raise ValueError(
                f"repeat_spacers repeats the last spacer, whose bound is {bound:g}. "
                "Give it a whole number of minutes, 1 or more."
            )
        if self.max_vocab_size and self.max_vocab_size < len(self.fixed_words):
            raise ValueError(too_small_a_vocabulary(self.max_vocab_size, len(self.fixed_words)))
        return self

    @field_serializer("clocks", when_used="json")
    def _two_digits(self, clocks: tuple[int, ...]) -> list[str]:
        return [f"{hour:02d}" for hour in clocks]

    @field_serializer("spacers")
    def _keep_whole_minutes(self, spacers: dict[str, float]) -> dict[str, Any]:
        return dict(spacers)


def too_small_a_vocabulary(size: int, needed: int) -> str:
    return (
        f"max_vocab_size is {size:,}, but UNK, BOS, EOS and any ages, clocks and spacers alone "
        f"take {needed:,} words. Raise it well above that, to leave room for events."
    )


def parts_of(codes: Sequence[str], settings: TokenizerSettings) -> list[list[str]]:
    """List for each code the words that go before an event's own, if the code is hierarchical.

    >>> parts_of(["DX//10//E1165", "HR"], TokenizerSettings(code_parts={"DX//*": (1, 3)}))
    [['DX//10//E', 'DX//10//E11'], []]
    """
    cuts = zip(codes, rules_for(codes, settings.code_parts), strict=True)
    return [_broader_codes(code, cut_at, settings) if cut_at else [] for code, cut_at in cuts]


def _broader_codes(
    code: str, cut_at: tuple[int, ...] | str, settings: TokenizerSettings
) -> list[str]:
    """List the broader codes that a hierarchical code belongs to, the broadest first."""
    if settings.inserts(code):
        return []
    from_last = settings.code_parts_from == "last" and not isinstance(cut_at, str)
    found = code.rfind(PREFIX_END) if from_last else code.find(PREFIX_END)
    start = found + len(PREFIX_END) if found >= 0 else 0
    if isinstance(cut_at, str):
        ends = (at for at in range(start + 1, len(code)) if code.startswith(cut_at, at))
    else:
        ends = (start + length for length in cut_at if start + length < len(code))
    # The first three letters of EOSINOPHILS must not end a timeline, nor AGE//45y be an age.
    return [code[:end] for end in islice(ends, MAX_PARTS) if not settings.inserts(code[:end])]


def bins_of(settings: TokenizerSettings, codes: Iterable[str]) -> list[int | tuple[float, ...]]:
    """Give each code its number of bins, or its fixed edges."""
    return [rule or settings.n_bins for rule in rules_for(codes, settings.bins_by_code)]


def unmatched_patterns(settings: TokenizerSettings, codes: Sequence[str]) -> list[str]:
    """List the patterns that decide no code: they match none, or an earlier one always does."""
    unmatched = []
    for key in _BY_PATTERN:
        if patterns := {pattern: pattern for pattern in getattr(settings, key)}:
            used = set(rules_for(codes, patterns))
            unmatched += [f"{pattern} in {key}" for pattern in patterns if pattern not in used]
    return unmatched


def as_saved(settings: TokenizerSettings) -> dict[str, Any]:
    """Give the settings that `tokenizer.yaml` holds: cocoa's, and those of ours that are in use."""
    changed = settings.model_dump(mode="json", exclude_defaults=True)
    kept = {*changed, *_COCOA_SETTINGS, *([_PARTS_FROM] if _cuts_by_length(settings) else [])}
    return {key: value for key, value in settings.model_dump(mode="json").items() if key in kept}


def as_loaded(settings: TokenizerSettings) -> TokenizerSettings:
    """Complete a saved tokenizer's settings: a file with no `code_parts_from` means "first"."""
    if _cuts_by_length(settings) and _PARTS_FROM not in settings.model_fields_set:
        return settings.model_copy(update={_PARTS_FROM: "first"})
    return settings


def _cuts_by_length(settings: TokenizerSettings) -> bool:
    return not all(isinstance(cuts, str) for cuts in settings.code_parts.values())


def identity(settings: TokenizerSettings) -> dict[str, Any]:
    """Give the settings for a fingerprint. Its words already show where codes were cut."""
    return {key: value for key, value in in_use(settings).items() if key != _PARTS_FROM}


def in_use(settings: TokenizerSettings) -> dict[str, Any]:
    """Give the settings that differ from their defaults, as JSON values to compare or hash.

    So a release that adds a setting moves no fingerprint. Patterns keep their order, since the
    first that matches holds.
    """
    changed = settings.model_dump(mode="json", exclude_defaults=True)
    return changed | {key: list(changed[key].items()) for key in _BY_PATTERN if key in changed}


def load_settings(
    config: Config = None, overrides: Sequence[str] = (), /, **settings: Any
) -> TokenizerSettings:
    """Load the settings: the defaults, changed by a config, then by keywords, then by overrides.

    The config is a YAML file, a mapping or a preset's name.
    As in cocoa, the `spacers` of a config replace the default ones, while those of a keyword or
    an override are added to them.
    """
    return _combine(TokenizerSettings(), config, overrides, settings)[0]


def ignored_settings(
    frozen: TokenizerSettings, config: Config, overrides: Sequence[str], /, **settings: Any
) -> list[str]:
    """List the keys that were given a value other than the frozen one."""
    wanted, given = _combine(frozen, config, overrides, settings)
    return [key for key, value in wanted if key in given and value != getattr(frozen, key)]


def _combine(
    base: TokenizerSettings, config: Config, overrides: Sequence[str], keywords: Mapping[str, Any]
) -> tuple[TokenizerSettings, set[str]]:
    """Apply the changes to `base`. Give the settings, and the keys that the user gave."""
    changed, preset = bool(overrides or keywords), _preset_named(config)
    if preset:
        config = Path(__file__).with_name("presets") / f"{preset}.yaml"
    configured, origin, source = read_config(config, "tokenizer settings", "n_bins: 10", changed)
    if preset:
        origin, source = f"preset {preset}" + " with overrides" * changed, None
    data = apply_overrides(merge({**base.model_dump(), **configured}, keywords), overrides)
    given = {*configured, *keywords, *(override_keys(override)[0] for override in overrides)}
    return parse_settings(TokenizerSettings, data, origin, source), given


def _preset_named(config: Config) -> str | None:
    """Give the name of the preset that `config` stands for, or None."""
    if not isinstance(config, str | Path):
        return None
    if (name := str(config).lower()) in PRESETS:
        return name
    if not (path := Path(config).expanduser()).suffix and not path.exists():
        raise TokenloomError(f"{path}: no such file or preset. The preset is {PRESETS[0]}.")
    return None
