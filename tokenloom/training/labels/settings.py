"""What to predict, from when, and how far ahead."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from tokenloom.config.overrides import apply_overrides
from tokenloom.config.settings import Number, Settings, parse_settings, read_config
from tokenloom.io.collated import MAX_SPLITS, split_name

MAX_SECONDS = 200 * 365 * 86_400  # a span that fits 64 bits in nanoseconds
MAX_OUTCOMES = 1_000
DEFAULT_OUTCOMES = ("MEDS_DEATH", "DSCG//expired", "LABEL//*", "RESP//imv", "XFR-IN//icu")

Seconds = Annotated[Number, Field(ge=0, le=MAX_SECONDS)]
Word = Annotated[str, Field(min_length=1)]


class Threshold(Settings):
    """Where a timeline is cut."""

    duration_s: Seconds | None = None
    after_start_time_s: Seconds | None = None
    first_occurrence: Word | None = None

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        given = [key for key, value in self if value is not None]
        if not given:
            raise ValueError(f"give one of {', '.join(type(self).model_fields)}")
        if len(given) > 1:
            raise ValueError(
                f"{' and '.join(given)} are given at once, but a timeline has one cut. Keep one. "
                f'The override "~threshold.{given[0]}" removes that one.'
            )
        return self


class Winnowing(Settings):
    """The settings of a labelling task. "Winnowing" is cocoa's name for labelling."""

    outcome_tokens: tuple[Word, ...] = DEFAULT_OUTCOMES
    threshold: Threshold = Threshold(duration_s=86_400)
    horizon_after_threshold_s: Seconds | None = None
    splits: tuple[str, ...] = ("train", "tuning", "held_out")

    @model_validator(mode="before")
    @classmethod
    def _refuse_aces(cls, data: Any) -> Any:
        if (
            isinstance(data, Mapping)
            and "trigger" in data
            and data.keys() & {"predicates", "windows"}
        ):
            raise ValueError(
                "this is an ACES task. Give its file to `tokenloom label --aces`, or in a project "
                "under aces, in place of config"
            )
        return data

    @field_validator("outcome_tokens")
    @classmethod
    def _few_patterns(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        if len(patterns) > MAX_OUTCOMES:
            raise ValueError(f"more than the limit of {MAX_OUTCOMES:,}. Label them in several runs")
        return patterns

    @field_validator("splits")
    @classmethod
    def _fit_to_name_files(cls, splits: tuple[str, ...]) -> tuple[str, ...]:
        if not splits:
            raise ValueError("list at least one split, such as held_out")
        if len(splits) > MAX_SPLITS:
            raise ValueError(f"more than the limit of {MAX_SPLITS}. Label them in several runs")
        names = list(map(split_name, splits))
        for name in names:
            if not re.fullmatch(r"\w[\w .-]{0,99}", name):
                raise ValueError(f'"{name}" cannot name a file. Use letters, digits, _ and -.')
        return tuple(dict.fromkeys(names))


def load_winnowing(
    config: Path | Mapping[str, Any] | None = None, overrides: Sequence[str] = ()
) -> Winnowing:
    """Apply a config, then overrides, to the defaults. A config's threshold replaces ours."""
    configured, origin, source = read_config(
        config, "winnowing settings", "splits: [train]", bool(overrides)
    )
    data = apply_overrides({**Winnowing().model_dump(exclude_none=True), **configured}, overrides)
    return parse_settings(Winnowing, data, origin, source)
