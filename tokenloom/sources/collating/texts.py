"""Normalizing the ids, codes and text values of events, and looking up ids."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from tokenloom.io.tables.dictionaries import Dictionary, distinct_rows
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


class TextIndex:
    """Finds the rows of distinct ids by binary search. A join would hash them all for every batch.

    >>> TextIndex(pl.Series(["b", "a"])).rows_of(pl.Series(["a", "z", "b"])).to_list()
    [1, None, 0]
    """

    def __init__(self, ids: pl.Series) -> None:
        self._ids, self._order = ids.rechunk(), ids.arg_sort()
        self._sorted = ids.gather(self._order)
        self._hash_order = (hashes := ids.hash().to_numpy()).argsort().astype(np.uint32)
        self._hashes = hashes[self._hash_order]

    def rows_of(self, ids: pl.Series) -> pl.Series:
        if self._ids.is_empty():
            return self._order.clear(len(ids))
        # Hashes are faster to search than text, but two ids may share one.
        found = self._hashes.searchsorted(ids.hash().to_numpy())
        rows = pl.Series(self._hash_order.take(found, mode="clip"))
        if (others := self._ids.gather(rows).ne_missing(ids).arg_true()).is_empty():
            return rows
        ids = ids.gather(others)
        nearest = self._sorted.search_sorted(ids).clip(upper_bound=len(self._sorted) - 1)
        is_unknown = self._sorted.gather(nearest).ne_missing(ids)
        return rows.scatter(others, self._order.gather(nearest).set(is_unknown, None))


def as_dictionary(column: pl.Series | Dictionary) -> Dictionary:
    """Encode a column of ids, keys or codes, unless it is encoded."""
    return column if isinstance(column, Dictionary) else encode_text(exact(column))


def joined_parts(parts: Sequence[Dictionary]) -> Dictionary:
    """Join each row's values with `//`, as MEDS does. A missing one is spelled UNK.

    >>> parts = pl.Series([50912, 51237]), pl.Series(["mg/dL", None])
    >>> joined_parts([encode_text(part) for part in parts]).decode().to_list()
    ['50912//mg/dL', '51237//UNK']
    """
    chosen, indices = distinct_rows(parts, len(parts[0].indices))
    texts = (part.gather(chosen).decode().fill_null("").replace("", "UNK") for part in parts)
    joined = pl.select(pl.concat_str(texts, separator="//")).to_series()
    return Dictionary.encode(joined).gather(indices)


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
