"""Choosing which of a MEDS folder's texts to keep, and noticing free text among them."""

from collections import Counter

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.collated.free_text import MANY_TEXTS, SHORT_TEXT_CHARACTERS
from tokenloom.ingest.accounting import Ledger
from tokenloom.ingest.meds.rows import count, with_column
from tokenloom.ingest.meds.text_use import TextUse
from tokenloom.support.notices import Notice, plural, worst_codes

TEXT_IGNORED = "text_value_ignored"


class TextChooser:
    """Applies the `text_value` setting. Each text that it keeps can become a tokenizer's word."""

    def __init__(self, use: TextUse) -> None:
        self._use = use
        self._long = Counter[str]()  # rows, by code
        # No longer added to once there are too many, so that memory stays flat.
        self._distinct = pl.DataFrame(schema={"code": pl.String, "text_value": pl.UInt64})

    def apply(self, table: pa.Table, ledger: Ledger) -> pa.Table:
        """Blank the texts of a batch that the setting leaves out, and count them in `ledger`."""
        texts = table["text_value"]
        if texts.null_count == len(texts):
            return table
        is_long = pc.greater(pc.utf8_length(texts), SHORT_TEXT_CHARACTERS).fill_null(False)
        if self._use is not TextUse.ALWAYS:
            ignored = texts.is_valid()
            if self._use is not TextUse.NEVER:
                unwanted = pc.invert(table["numeric_value"].is_null(nan_is_null=True))
                if self._use is TextUse.SHORT:
                    unwanted = pc.or_(unwanted, is_long)
                ignored = pc.and_(ignored, unwanted)
            ledger.noted[TEXT_IGNORED] += count(ignored)
            table = with_column(table, "text_value", pc.if_else(ignored, None, texts))
        kept = table["text_value"].is_valid()
        long_codes = table["code"].filter(pc.and_(kept, is_long))
        self._long.update(dict(pl.Series("code", long_codes).value_counts().iter_rows()))
        if not self._has_many:
            short = table.select(["code", "text_value"]).filter(pc.and_not(kept, is_long))
            hashed = pl.DataFrame(short).with_columns(pl.col("text_value").hash())
            self._distinct = pl.concat([self._distinct, hashed]).unique()
        return table

    @property
    def _has_many(self) -> bool:
        return self._distinct["text_value"].n_unique() > MANY_TEXTS

    def notices(self, totals: Ledger) -> list[Notice]:
        notices = []
        if (rows := totals.noted[TEXT_IGNORED]) and self._use is not TextUse.NEVER:
            message = f"Ignored the text_value of {plural(rows, 'row')} with a numeric value"
            if self._use is TextUse.SHORT:
                message += f" or over {SHORT_TEXT_CHARACTERS} characters."
            else:
                message += '. To keep both, set text_value to "always".'
            notices.append(Notice(TEXT_IGNORED, rows, message, needs_action=False))
        harm = "Each would become a word, and be written out in full in the tokenizer's files."
        if rows := self._long.total():
            message = (
                f"The text_value of {plural(rows, 'row')} has over {SHORT_TEXT_CHARACTERS} "
                f"characters, as notes do: {worst_codes(self._long)}. {harm} To keep short texts "
                "only, set `text_value: short`, or pass --text-value short."
            )
            notices.append(Notice("free_text", rows, message))
        if self._has_many:
            by_code = Counter(dict(self._distinct["code"].value_counts().iter_rows()))
            message = (
                f"The column text_value has over {MANY_TEXTS:,} distinct texts. Of the first "
                f"found, most are under: {worst_codes(by_code)}. {harm} Empty it for those codes, "
                "set `text_value: never`, or pass --text-value never."
            )
            notices.append(Notice("free_text", MANY_TEXTS, message))
        return notices
