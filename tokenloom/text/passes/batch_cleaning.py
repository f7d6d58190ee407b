"""Cleaning a batch of documents, with the search for sentences done now or put off.

That search is a quarter of the time of a subword bundle, which may never need it. Until then the
documents keep their raw text, in which the breaks are found.
"""

import pyarrow as pa

from tokenloom.text.cleaned import Cleaned
from tokenloom.text.cleaning import clean
from tokenloom.text.config import PreprocessConfiguration
from tokenloom.text.documents import Documents
from tokenloom.text.encoded import DOCUMENTS_SCHEMA

_RAW = "raw"
_NO_BREAKS = {"record_sentence_offsets": False, "record_paragraph_offsets": False}


def clean_batch(
    config: PreprocessConfiguration, batch: Documents, breaks_later: bool = False
) -> Cleaned:
    splits = batch.splits or [None] * len(batch.ids)
    columns = [pa.array(batch.ids, pa.string()), pa.array(splits, pa.string())]
    cleaned = clean(batch.texts, without_breaks(config) if breaks_later else config)
    table = pa.table([*columns, *cleaned.columns], schema=DOCUMENTS_SCHEMA)
    if breaks_later:
        table = table.append_column(_RAW, pa.array(batch.texts, pa.large_string()))
    return Cleaned(table)


def without_breaks(config: PreprocessConfiguration) -> PreprocessConfiguration:
    return config.model_copy(update=_NO_BREAKS)


def with_breaks(documents: Cleaned, config: PreprocessConfiguration) -> Cleaned:
    table = documents.table
    if _RAW not in table.column_names:
        return documents
    ids, splits, texts = (table[name].to_pylist() for name in ("document_id", "split", _RAW))
    return clean_batch(config, Documents(ids, texts, splits))
