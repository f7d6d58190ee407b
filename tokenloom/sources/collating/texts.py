"""Normalizing the ids, codes and text values of events."""

import numpy as np
import polars as pl

from tokenloom.io.tables.dictionaries import Dictionary
from tokenloom.io.tables.values import is_rounded, text_series
from tokenloom.io.time_checks import BIRTH, DEATH
from tokenloom.support.errors import TokenloomError

STANDARD_CODES = {code.lower(): code for code in (BIRTH, DEATH)}


class TextNormalizer:
    """Lowers the case of text and joins its words with underscores, unless `keep_case` is set.

    Each distinct value is worked on once, and the result is an Enum. `compose` joins accents to
    their letters, so that values which look alike are one.

    >>> TextNormalizer(True, False).normalize(encode_text(pl.Series(["Room Air", None]))).to_list()
    ['room_air', None]
    """

    _separators = r"\s+"

    def __init__(self, compose: bool, keep_case: bool) -> None:
        self._compose, self._keep_case = compose, keep_case

    def normalize(self, column: Dictionary) -> pl.Series:
        return self.normalize_and_count(column)[0]

    def normalize_and_count(self, column: Dictionary) -> tuple[pl.Series, pl.DataFrame]:
        """Also give each distinct `text`, with its result as `code`, and its number of `rows`."""
        rows = column.counts()
        # Values that are in no row must not reach the output's dictionary.
        used = rows > 0
        text = column.values.filter(pl.Series(used))
        results = self._rewrite(text)
        encoded = results.cast(pl.Enum(results.unique(maintain_order=True)))
        if len(text):
            by_row = encoded.gather(np.maximum(used.cumsum() - 1, 0)).gather(column.indices)
        else:
            by_row = encoded.clear(len(column.indices))
        return by_row, pl.DataFrame({"text": text, "code": results, "rows": rows[used]})

    def _rewrite(self, distinct: pl.Series) -> pl.Series:
        text = distinct.str.normalize("NFC") if self._compose else distinct
        if self._keep_case:
            return text
        return text.str.to_lowercase().str.replace_all(self._separators, "_")


class CodeNormalizer(TextNormalizer):
    """Makes codes of the form `prefix//value`. MEDS_BIRTH and MEDS_DEATH always stand alone.

    >>> values = encode_text(pl.Series(["Sodium, serum", "meds_death"]))
    >>> CodeNormalizer(True, False, "LAB").normalize(values).to_list()
    ['LAB//sodium_serum', 'MEDS_DEATH']
    """

    _separators = r"[\s,_]+"

    def __init__(self, compose: bool, keep_case: bool, prefix: str | None) -> None:
        super().__init__(compose, keep_case)
        self._prefix = prefix or ""

    def _rewrite(self, distinct: pl.Series) -> pl.Series:
        words = super()._rewrite(distinct)
        codes = f"{self._prefix}//" + words if self._prefix else words
        named = words.str.to_lowercase()
        if self._prefix.lower() == "meds":
            named = "meds_" + named
        for lower, standard in STANDARD_CODES.items():
            if (is_standard := named == lower).any():
                codes = codes.set(is_standard, standard)
        return codes


def encode_text(values: pl.Series) -> Dictionary:
    """Encode a column of any type as `text_series` would spell it."""
    is_plain = values.dtype in (pl.Int32, pl.Int64)
    return Dictionary.encode(values if is_plain else text_series(values))


def exact_text(values: pl.Series) -> pl.Series:
    """Convert ids, keys or codes to text."""
    return text_series(exact(values))


def exact(values: pl.Series) -> pl.Series:
    """Pass on ids, keys or codes, but refuse floats that may have lost digits."""
    if is_rounded(values):
        raise _RoundedError(
            f'The column "{values.name}" holds ids or codes as floats, some too large to be exact, '
            "so that different ones may have become one. Export it as text or whole numbers."
        )
    return values


class _RoundedError(TokenloomError, ValueError):
    """Also a ValueError, so that `evaluating` adds the entry's name."""
