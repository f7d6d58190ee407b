"""Normalizing the ids, codes and text values of events."""

import numpy as np
import polars as pl

from tokenloom.io.tables.values import is_rounded, text_series
from tokenloom.io.time_checks import BIRTH, DEATH
from tokenloom.support.errors import TokenloomError

STANDARD_CODES = {code.lower(): code for code in (BIRTH, DEATH)}

# Polars loads NumPy on first use, and fails if two threads get there at once. So use it now.
pl.Series(np.empty(0))


class TextNormalizer:
    """Lowers the case of text and joins its words with underscores, unless `keep_case` is set.

    Each distinct value is worked on once, and the result is an Enum. `compose` joins accents to
    their letters, so that values which look alike are one.

    >>> TextNormalizer(True, False).normalize(pl.Series(["Room Air", None])).to_list()
    ['room_air', None]
    """

    _separators = r"\s+"

    def __init__(self, compose: bool, keep_case: bool) -> None:
        self._compose, self._keep_case = compose, keep_case
        # The last batch's distinct values, and their results. The next seldom has another value.
        self._cache: tuple[pl.Enum, pl.Series] | None = None

    def normalize(self, values: pl.Series) -> pl.Series:
        _, results, indices = self._look_up(text_series(values))
        return results.gather(indices)

    def _rewrite(self, distinct: pl.Series) -> pl.Series:
        text = distinct.str.normalize("NFC") if self._compose else distinct
        if self._keep_case:
            return text
        return text.str.to_lowercase().str.replace_all(self._separators, "_")

    def _look_up(self, text: pl.Series) -> tuple[pl.Enum, pl.Series, pl.Series]:
        """Give the distinct values, the result for each, and each row's index among them."""
        distinct, results = self._cache = self._cache or self._rewrite_distinct(text)
        indices = text.cast(distinct, strict=False)
        if indices.null_count() > text.null_count():
            distinct, results = self._cache = self._rewrite_distinct(text)
            indices = text.cast(distinct)
        return distinct, results, indices.to_physical()

    def _rewrite_distinct(self, text: pl.Series) -> tuple[pl.Enum, pl.Series]:
        distinct = text.unique(maintain_order=True).drop_nulls()
        results = self._rewrite(distinct)
        return pl.Enum(distinct), results.cast(pl.Enum(results.unique(maintain_order=True)))


class CodeNormalizer(TextNormalizer):
    """Makes codes of the form `prefix//value`. MEDS_BIRTH and MEDS_DEATH always stand alone.

    >>> values = pl.Series(["Sodium, serum", "meds_death"])
    >>> CodeNormalizer(True, False, "LAB").normalize(values).to_list()
    ['LAB//sodium_serum', 'MEDS_DEATH']
    """

    _separators = r"[\s,_]+"

    def __init__(self, compose: bool, keep_case: bool, prefix: str | None) -> None:
        super().__init__(compose, keep_case)
        self._prefix = prefix or ""

    def normalize_and_count(self, values: pl.Series) -> tuple[pl.Series, pl.DataFrame]:
        """Give the codes, and each distinct `text` with its `code` and its number of `rows`."""
        distinct, codes, indices = self._look_up(exact_text(values))
        rows = np.bincount(indices.drop_nulls().to_numpy(), minlength=len(codes))
        seen = {"text": distinct.categories, "code": codes.cast(pl.String), "rows": rows}
        return codes.gather(indices), pl.DataFrame(seen)

    def _rewrite(self, distinct: pl.Series) -> pl.Series:
        words = super()._rewrite(distinct)
        codes = f"{self._prefix}//" + words if self._prefix else words
        named = ("meds_" + words if self._prefix.lower() == "meds" else words).str.to_lowercase()
        standard = named.replace_strict(STANDARD_CODES, default=None, return_dtype=pl.String)
        return standard.zip_with(standard.is_not_null(), codes)


def exact_text(values: pl.Series) -> pl.Series:
    """Convert ids, keys or codes to text. Floats that may have lost digits are refused."""
    if is_rounded(values):
        raise _RoundedError(
            f'The column "{values.name}" holds ids or codes as floats, some too large to be exact, '
            "so that different ones may have become one. Export it as text or whole numbers."
        )
    return text_series(values)


def run_length_encode(values: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Give the value of each run of equal rows, and the index of each row's run.

    >>> [each.to_list() for each in run_length_encode(pl.Series(["a", "a", "b", "a"]))]
    [['a', 'b', 'a'], [0, 0, 1, 2]]
    """
    lengths, firsts = values.rle().struct.unnest()
    numbers = np.repeat(np.arange(len(firsts), dtype=np.uint32), lengths.to_numpy())
    return firsts.alias(values.name), pl.Series(numbers)


class _RoundedError(TokenloomError, ValueError):
    """Also a ValueError, so that `evaluating` adds the entry's name."""
