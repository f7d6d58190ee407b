"""Putting off the search for sentences, a quarter of the time of a subword bundle that needs none.

Until then the documents keep their raw text, in which the breaks are found.
"""

import pyarrow as pa

from tokenloom.text.cleaned import Cleaned
from tokenloom.text.cleaning import clean
from tokenloom.text.config import PreprocessConfiguration
from tokenloom.text.documents import Documents
from tokenloom.text.encoded import DOCUMENTS_SCHEMA

_RAW = "raw"
_NO_BREAKS = {"record_sentence_offsets": False, "record_paragraph_offsets": False}


def without_breaks(config: PreprocessConfiguration) -> PreprocessConfiguration:
    return config.model_copy(update=_NO_BREAKS)


def with_raw_text(documents: Cleaned, batch: Documents) -> Cleaned:
    return Cleaned(documents.table.append_column(_RAW, pa.array(batch.texts, pa.large_string())))


def with_breaks(documents: Cleaned, config: PreprocessConfiguration) -> Cleaned:
    table = documents.table
    if _RAW not in table.column_names:
        return documents
    cleaned = clean(table[_RAW].to_pylist(), config)
    columns = [table["document_id"], table["split"], *cleaned.columns]
    return Cleaned(pa.table(columns, schema=DOCUMENTS_SCHEMA))
