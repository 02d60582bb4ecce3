"""The values in a spreadsheet, one row to a line."""

import re
import zipfile
from collections.abc import Iterator
from typing import BinaryIO

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from hermes_gateway.tools.documents.text import Text, Unreadable, joined_lines, table_row

_NO_RESULT = re.compile(rb"</f>(?:<v ?/>|<v></v>)?</c>")
_UNCALCULATED = (
    "Some formulas have no saved result, and show as empty. "
    "If they should have one, open the file in a spreadsheet program and save it."
)


def read_workbook(file: BinaryIO, is_zip: bool) -> Text:
    file.seek(0)
    try:
        workbook = CalamineWorkbook.from_filelike(file)
    except CalamineError:
        # Given no file name, the library does not tell the two apart.
        raise Unreadable("It has a password, or is damaged. Save a new copy with no password.") from None
    text = joined_lines(_lines(workbook))
    if is_zip and _has_formulas_without_results(file):
        return Text(text.content, note=f"{text.note} {_UNCALCULATED}".strip())
    return text


def _lines(workbook: CalamineWorkbook) -> Iterator[str]:
    if len(names := workbook.sheet_names) > 1:
        yield f"Sheets: {', '.join(names)}"
    for about in workbook.sheets_metadata:
        if about.typ == SheetTypeEnum.ChartSheet:
            yield f"## {about.name} (a chart)"
            continue
        sheet = workbook.get_sheet_by_name(about.name, load_merged_cells=False)
        hidden = "" if about.visible == SheetVisibleEnum.Visible else ", hidden"
        if not (sheet.start and sheet.end):
            yield f"## {about.name} (empty{hidden})"
            continue
        yield f"## {about.name} ({_cell_name(*sheet.start)}:{_cell_name(*sheet.end)}{hidden})"
        for number, row in enumerate(sheet.iter_rows(), 1):
            cells = list(map(_shown, row))
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield f"{number}: {table_row(cells)}"


def _cell_name(row: int, column: int) -> str:
    letters = ""
    while column >= 0:
        column, place = divmod(column, 26)
        letters, column = chr(ord("A") + place) + letters, column - 1
    return f"{letters}{row + 1}"


def _shown(value: object) -> str:
    # Spreadsheets show 15 digits, which hides the noise of binary fractions.
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def _has_formulas_without_results(file: BinaryIO) -> bool:
    """Libraries write such files, since only a spreadsheet program can calculate."""
    archive = zipfile.ZipFile(file)
    for name in archive.namelist():
        if name.startswith("xl/worksheets/"):
            with archive.open(name) as part:
                if _NO_RESULT.search(part.read(4 << 20)):
                    return True
    return False
