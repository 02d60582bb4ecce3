"""The values in a spreadsheet, one row to a line."""

import io
import re
import zipfile
from collections.abc import Iterator

from python_calamine import CalamineWorkbook, PasswordError, SheetVisibleEnum

from hermes_gateway.tools.documents.formats import ZIP
from hermes_gateway.tools.documents.text import Text, Unreadable, joined_lines, table_row

_NO_RESULT = re.compile(rb"</f>(?:<v ?/>|<v></v>)?</c>")
_UNCALCULATED = (
    "Some formulas have no saved result, and show as empty. "
    "If they should have one, open the file in a spreadsheet program and save it."
)


def read_workbook(body: bytes) -> Text:
    try:
        text = joined_lines(_lines(CalamineWorkbook.from_filelike(io.BytesIO(body))))
    except PasswordError:
        raise Unreadable("It is protected by a password. Save a copy without one.") from None
    if body.startswith(ZIP) and _has_formulas_without_results(body):
        return Text(text.content, note=f"{text.note} {_UNCALCULATED}".strip())
    return text


def _lines(workbook: CalamineWorkbook) -> Iterator[str]:
    if len(names := workbook.sheet_names) > 1:
        yield f"Sheets: {', '.join(names)}"
    for about in workbook.sheets_metadata:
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


def _has_formulas_without_results(body: bytes) -> bool:
    """Libraries write such files, since only a spreadsheet program can calculate."""
    archive = zipfile.ZipFile(io.BytesIO(body))
    for name in archive.namelist():
        if name.startswith("xl/worksheets/"):
            with archive.open(name) as part:
                if _NO_RESULT.search(part.read(4 << 20)):
                    return True
    return False
