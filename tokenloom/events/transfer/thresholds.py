"""The limits past which a transfer fails its checks."""

from pydantic import Field

from tokenloom.support.settings import Integer, Number, Settings


class Thresholds(Settings):
    max_unknown_rate: Number = Field(default=0.02, ge=0, le=1)
    max_flagged: Integer = Field(default=0, ge=0)
    min_subjects: Integer = Field(default=5, ge=1)  # that a flag rests on, on each side
    fail: bool = False
