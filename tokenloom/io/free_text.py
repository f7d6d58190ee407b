"""Telling free text in `text_value` from the choices of pick lists, and when to use it."""

from enum import StrEnum

# Charting systems' pick lists hold whole sentences, of up to some 130 characters in MIMIC-IV.
SHORT_TEXT_CHARACTERS = 200
MANY_TEXTS = 50_000  # distinct ones


class TextUse(StrEnum):
    """When a MEDS row's text is used. Real exports repeat numbers and free text there."""

    WITHOUT_NUMBER = "without_number"
    SHORT = "short"
    ALWAYS = "always"
    NEVER = "never"
