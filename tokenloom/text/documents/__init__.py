"""Streaming documents from strings, text files, JSON Lines, CSV, workbooks and Parquet."""

from tokenloom.text.documents.finding import source_files
from tokenloom.text.documents.reading import Documents, Source, notices_of, read_documents
from tokenloom.text.documents.rows import MAX_DOCUMENT_CHARACTERS

__all__ = [
    "MAX_DOCUMENT_CHARACTERS",
    "Documents",
    "Source",
    "notices_of",
    "read_documents",
    "source_files",
]
