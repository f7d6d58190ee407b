"""When a MEDS row's `text_value` is used. Real exports repeat numbers and free text there."""

from enum import StrEnum

# Charting systems' pick lists hold whole sentences, of up to some 130 characters in MIMIC-IV.
SHORT_TEXT_CHARACTERS = 200


class TextUse(StrEnum):
    WITHOUT_NUMBER = "without_number"
    SHORT = "short"
    ALWAYS = "always"
    NEVER = "never"
