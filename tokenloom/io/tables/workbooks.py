"""Turning a workbook's one sheet into CSV text, so that the rules for CSV hold for it too."""

import csv
import io

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum

from tokenloom.io.object_storage import SourcePath
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import first_few

_EXACT_BELOW = 10**15  # a spreadsheet keeps 15 digits
_MAX_MIB, _MAX_CELLS = 100, 20_000_000  # a workbook is held whole, and read cell by cell


def sheet_as_csv(path: SourcePath, decimal_mark: str) -> tuple[str, dict[int, int]]:
    """Write each row of the sheet as a row of CSV, with dates and times in ISO 8601.

    Also gives the position of each column that has a rounded number, with its first such row.
    """
    rounded: dict[int, int] = {}
    text = io.StringIO()
    writer = csv.writer(text)
    for number, cells in enumerate(_rows(path), 1):
        for position, cell in enumerate(cells):
            if isinstance(cell, int | float) and abs(cell) >= _EXACT_BELOW:
                rounded.setdefault(position, number)
        writer.writerow(_cell_text(cell, decimal_mark) for cell in cells)
    return text.getvalue(), rounded


def _rows(path: SourcePath) -> list[list[object]]:
    filled: dict[str, CalamineSheet] = {}
    try:
        if path.stat().st_size > _MAX_MIB * 2**20:
            raise _too_large(path, f"{_MAX_MIB} MiB")
        with CalamineWorkbook.from_filelike(io.BytesIO(path.read_bytes())) as workbook:
            for about in workbook.sheets_metadata:
                is_grid = about.typ == SheetTypeEnum.WorkSheet
                if is_grid and (sheet := workbook.get_sheet_by_name(about.name)).height:
                    filled[about.name] = sheet
    except (CalamineError, OSError) as error:
        raise TokenloomError(
            f"{path} cannot be read as a workbook: it is damaged, has a password or is in another "
            'format. Open it, and save it as "CSV UTF-8".',
            private=str(error),
        ) from error
    if len(filled) > 1:
        raise TokenloomError(
            f"{path} has {len(filled)} sheets with data, hidden ones included. Save each table as "
            'a workbook of its own, or as "CSV UTF-8".',
            private=f"The sheets are {first_few(list(filled))}.",
        )
    if any(
        end and (end[0] + 1) * (end[1] + 1) > _MAX_CELLS for end in (s.end for s in filled.values())
    ):
        raise _too_large(path, f"{_MAX_CELLS:,} cells")
    return [[*row] for sheet in filled.values() for row in sheet.to_python(skip_empty_area=False)]


def _too_large(path: SourcePath, limit: str) -> TokenloomError:
    return TokenloomError(
        f'{path} is over the limit of {limit} for a workbook. Save it as "CSV UTF-8".'
    )


def _cell_text(cell: object, decimal_mark: str) -> str:
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):  # every number is one, and the code 5081 must not gain ".0"
        return str(int(cell)) if cell.is_integer() else repr(cell).replace(".", decimal_mark)
    return str(cell)
