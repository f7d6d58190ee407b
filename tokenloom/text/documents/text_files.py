"""A plain text file as one document."""

from collections import Counter

from tokenloom.support.errors import TokenloomError
from tokenloom.tables.lines import WRONG_BYTE, open_text, wrong_encoding
from tokenloom.text.documents.finding import SourceFile
from tokenloom.text.documents.rows import MAX_DOCUMENT_CHARACTERS, Columns, Place, Row, as_document

_LONGEST_HEADER = 1000


def text_row(file: SourceFile, columns: Columns, encoding: str, notices: Counter[str]) -> Row:
    path = file.path
    with open_text(path, encoding) as stream:
        text = stream.read(MAX_DOCUMENT_CHARACTERS + 2).removeprefix("\ufeff")
    is_binary = "\0" in text and ".txt" not in path.name.lower()
    if is_binary or text.startswith(("%PDF-", "{\\rtf", "PK\x03\x04", "PAR1\x15")):
        raise TokenloomError(
            f"{path} is not plain {encoding} text. Save it as such, set encoding, or leave it out "
            'with a glob such as "notes/**/*.txt".'
        )
    if "\0" in text[:2]:  # UTF-16 with no byte-order mark
        raise wrong_encoding(path, encoding, 1)
    if (at := text.find(WRONG_BYTE)) >= 0:
        ends = text.count("\n", 0, at) + text.count("\r", 0, at) - text.count("\r\n", 0, at)
        raise wrong_encoding(path, encoding, ends + 1)
    # Spreadsheets save a table with tabs as .txt.
    first_line = text[:_LONGEST_HEADER].partition("\n")[0].rstrip().casefold()
    if "\t" in first_line and columns.text.casefold() in first_line.split("\t"):
        notices["tables_as_text"] += 1
    place = Place(file, 1)
    return Row(place, file.name, as_document(place, text))
