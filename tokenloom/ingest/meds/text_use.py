"""When a MEDS row's `text_value` is used. Real exports repeat numbers and free text there."""

from enum import StrEnum


class TextUse(StrEnum):
    WITHOUT_NUMBER = "without_number"
    SHORT = "short"
    ALWAYS = "always"
    NEVER = "never"
