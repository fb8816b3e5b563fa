"""One sheet of an Excel workbook. A formula gives the value that was saved with it."""

import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import IO, Any
from zipfile import ZipFile

import openpyxl
from tilewalk_engine.common.faults import Fault, listing

from tilewalk_api.readers.doubts import is_like_row
from tilewalk_api.readers.layout import Row, Sample
from tilewalk_api.readers.reading import Reading, fault, quoted
from tilewalk_api.readers.table import JOINT, Rows, read_table

OPTIONS = ("columns", "name", "skip_rows", "decimal", "sheet")

_SAMPLE_ROWS = 400
_LAST_ROW = 2**20  # of any sheet

warnings.filterwarnings("ignore", module="openpyxl")  # about styles and charts that it leaves out


@contextmanager
def _as_workbook() -> Iterator[None]:
    try:
        yield
    except (Fault, MemoryError):
        raise
    except Exception:  # openpyxl meets a damaged file with errors of every kind
        message = "The file is not an .xlsx workbook, or is damaged or locked with a password."
        raise fault(f"{message} Save it again, or as .csv.") from None


def read(file: IO[bytes], reading: Reading) -> None:
    with _as_workbook():
        # Its XML becomes Python objects, as a JSON body does, so the same limit holds.
        reading.check_expansion(ZipFile(file), "max_body_bytes")
        workbook = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    with closing(workbook):
        sheet = _sheet(workbook.worksheets, reading)
        top = list(islice(_cells(sheet, reading), _SAMPLE_ROWS))
        width = max((len(row.cells) for row in top), default=0)
        reading.check_variables(width)
        rows = [_padded(row, width) for row in top if not _is_comment(row)]
        comments = [_padded(_uncommented(row), width) for row in top if _is_comment(row)]
        layout = Sample(rows, comments).layout(reading.options)

        left_out: list[int] = []

        def joined() -> Rows:
            count = len(layout.headings)
            for row in _cells(sheet, reading):
                if not _is_comment(row):
                    yield row.line, JOINT.join(_padded(row, count).cells)
                elif not left_out and is_like_row(_padded(_uncommented(row), count).cells, count):
                    left_out.append(row.line)

        read_table(joined, layout, JOINT, reading)
    for line in left_out:
        message = f"Row {line} has numbers, but starts with # as a comment does, so it is left out"
        reading.warn("commented_row", f"{message}, with any others like it.")


def _sheet(sheets: list[Any], reading: Reading) -> Any:
    if (wanted := reading.options.sheet) is not None:
        for sheet in sheets:
            if sheet.title == wanted:
                return sheet
        titles = listing(quoted(sheet.title) for sheet in sheets)
        raise fault(f"There is no sheet {quoted(wanted)}. The workbook has {titles}.")
    filled = [s for s in sheets if s.sheet_state == "visible" and next(_cells(s, reading), None)]
    if not filled:
        raise fault("No sheet of the workbook has any rows.")
    if others := listing(quoted(sheet.title) for sheet in filled[1:]):
        message = f"Only the sheet {quoted(filled[0].title)} is read, and not {others}."
        reading.warn("other_sheets", f"{message} Choose one with `sheet`.")
    return filled[0]


def _cells(sheet: Any, reading: Reading) -> Iterator[Row]:
    sheet.reset_dimensions()  # the size that a file claims is often wrong
    count = 0
    with _as_workbook():
        for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
            if line > _LAST_ROW:
                raise ValueError
            count += len(values)  # empty cells take no room in the file, but take time here
            reading.check_elements(count, "the sheet")
            if line > (reading.options.skip_rows or 0) and values.count(None) < len(values):
                cells = [_text(value, reading.options.decimal) for value in values]
                while cells and not cells[-1]:
                    cells.pop()
                if cells:
                    yield Row(line, cells)


def _text(value: Any, decimal: str | None) -> str:
    if isinstance(value, float):
        return repr(value).replace(".", decimal or ".")
    return "" if value is None else " ".join(str(value).split())


def _is_comment(row: Row) -> bool:
    return row.cells[0] == "#" or row.cells[0].startswith("# ")


def _uncommented(row: Row) -> Row:
    return Row(row.line, [row.cells[0].lstrip("# "), *row.cells[1:]])


def _padded(row: Row, width: int) -> Row:
    return Row(row.line, row.cells + [""] * (width - len(row.cells)))
