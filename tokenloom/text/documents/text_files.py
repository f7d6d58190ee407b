"""A plain text file as one document."""

import re
from collections import Counter

from tokenloom.support.errors import TokenloomError
from tokenloom.tables.lines import open_text, wrong_encoding
from tokenloom.text.documents.finding import SourceFile
from tokenloom.text.documents.rows import MAX_DOCUMENT_CHARACTERS, Columns, Place, Row, as_document

_LONGEST_HEADER = 1000


def text_row(file: SourceFile, columns: Columns, encoding: str, notices: Counter[str]) -> Row:
    path = file.path
    with open_text(path, encoding) as stream:
        text = stream.read(MAX_DOCUMENT_CHARACTERS + 2).removeprefix("\ufeff")
    is_binary = "\0" in text and ".txt" not in path.name.lower()
    # PDF and RTF can decode without a fault, and their markup would then pass for a note.
    if is_binary or text.startswith(("%PDF-", "{\\rtf")):
        raise TokenloomError(
            f"{path} is not plain {encoding} text. Save it as such, set encoding, or leave it out "
            'with a glob such as "notes/**/*.txt".'
        )
    if "\0" in text[:2]:  # UTF-16 with no byte-order mark
        raise wrong_encoding(path, encoding, 1)
    # Spreadsheets and databases save tables as .txt too.
    first_line = text[:_LONGEST_HEADER].partition("\n")[0].rstrip().casefold()
    names = re.split(r"[,;]| *[\t|] *", first_line.replace('"', ""))
    if len(names) > 1 and columns.text.casefold() in names and not re.search("[,;] ", first_line):
        notices["tables_as_text"] += 1
    place = Place(file, 1)
    return Row(place, file.name, as_document(place, text))
