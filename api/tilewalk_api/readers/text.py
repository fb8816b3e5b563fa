"""CSV, TSV and tables set out with spaces.

`csv` reads quotes and polars reads cells, but the separator is chosen here, by the numbers that it
gives. The sniffers of `csv`, CleverCSV and DuckDB go by the rows' shape: each fails on some tables
with decimal commas, and accepts some whose rows do not fit their header.
"""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import IO, NamedTuple

from tilewalk_engine.common.faults import Fault

from tilewalk_api.readers.doubts import is_like_row
from tilewalk_api.readers.layout import Layout, Row, Sample
from tilewalk_api.readers.reading import Reading, fault
from tilewalk_api.readers.table import JOINT, Rows, read_table

OPTIONS = ("columns", "name", "skip_rows", "decimal")

_SPACES, _NONE = " ", JOINT
_SEPARATORS = ("\t", ";", ",", "|", "&")  # where two fit, the earlier is meant
_COMMENT = re.compile(r"\s*(#(?!N/A|[A-Z/0]+[!?])|%|//)+")  # `#DIV/0!` is a spreadsheet's cell
_COMMENT_STARTS = "#%/"
_MAX_LINE_CHARACTERS = 2**20
_SAMPLE_ROWS, _SAMPLE_CHARACTERS, _SAMPLE_COMMENTS = 400, 2**17, 100

Lines = Iterator[tuple[int, str]]


class _Choice(NamedTuple):
    separator: str
    sample: Sample
    layout: Layout | Fault


def read(file: IO[bytes], reading: Reading) -> None:
    # Bytes that are not UTF-8 become surrogates, so that the message can give their line.
    with io.TextIOWrapper(file, "utf-8-sig", "surrogateescape") as text:
        lines = partial(_lines, text, reading.options.skip_rows or 0)
        separator, layout = _choose(top := _top(lines()), reading)
        _warn_of_row_names(top[-1][1], layout, separator, reading)
        left_out = _LeftOut(layout, separator)

        def rows() -> Rows:
            return _rows(lines(), separator, left_out.note, left_out.note_joined)

        read_table(rows, layout, separator, reading)
    for code, message in left_out.warnings.items():
        reading.warn(code, message)


def _warn_of_row_names(row: str, layout: Layout, separator: str, reading: Reading) -> None:
    """Where a header that is one cell short can be read in two ways."""
    if layout.has_row_names and not row.startswith('"'):
        reading.warn(
            "row_names",
            "The header is one cell short, so the first column is taken for row numbers, as R "
            "writes them. If the last column lacks its name, add it.",
        )
    elif re.match(r'"\d+".*[,;\t]$', row) and row.count(separator) == len(layout.headings):
        reading.warn(
            "row_names",
            "The rows have one cell more than the header, and the empty last one is left out. If "
            "the first column holds row numbers, as R writes them, give it a heading.",
        )


def _lines(text: IO[str], skipped: int) -> Lines:
    text.seek(0)
    read_line = partial(text.readline, _MAX_LINE_CHARACTERS)
    for number, line in enumerate(iter(read_line, ""), 1):
        if len(line) == _MAX_LINE_CHARACTERS:
            message = f"Line {number} is over the limit of {_MAX_LINE_CHARACTERS:,} characters."
            raise fault(f"{message} Put one row on each line, or save the array as .npy.", "limit")
        if number > skipped:
            if "\0" in line or (not line.isascii() and re.search("[\udc80-\udcff]", line)):
                raise fault(f"Line {number} is not UTF-8 text. Save the file as CSV in UTF-8.")
            yield number, line


def _top(lines: Lines) -> list[tuple[int, str]]:
    """Enough of the first rows to show the layout, with the comments nearest above each."""
    top: list[tuple[int, str]] = []
    comments: list[tuple[int, str]] = []
    rows = size = 0
    for number, line in lines:
        if _COMMENT.match(line):
            comments = [*comments[-_SAMPLE_COMMENTS:], (number, line)] if rows < 10 else []
        elif line.strip():
            top += [*comments, (number, line)]
            comments, rows, size = [], rows + 1, size + len(line)
            if rows == _SAMPLE_ROWS or (size > _SAMPLE_CHARACTERS and rows > 3):
                break
    return top


def _rows(
    lines: Lines,
    separator: str,
    on_other: Callable[[int, str], None],
    on_joined: Callable[[int, str], None] = lambda *_: None,
) -> Rows:
    """`on_other` gets comments and blank lines, and `on_joined` lines that end inside quotes."""
    blank = f"{JOINT} \t\n\u00a0"
    for number, line in lines:
        if line.lstrip()[:1] in _COMMENT_STARTS and (line.isspace() or _COMMENT.match(line)):
            on_other(number, line)
            continue
        if '"' in line:
            text = _unquoted(number, line, lines, separator)
            if "\n" in text:
                on_joined(number, line)
                text = text.replace("\n", " ")
            if not text:  # one column, and its cell is missing
                yield number, text
        elif separator == _SPACES:
            text = JOINT.join(line.partition(" # ")[0].split())
        elif separator == "&":
            text = line.rstrip().removesuffix("\\\\").replace(separator, JOINT)
        else:
            text = line.rstrip("\n").replace(separator, JOINT)
        if text.lstrip(blank):
            yield number, text


def _unquoted(number: int, line: str, more: Lines, separator: str) -> str:
    """The cells of a row that has quotes, and so may go on over further lines."""
    if separator == _SPACES:
        line = line.replace("\t", " ").strip() + "\n"
    ran_out = iter([""])
    following = chain([line], (text for _, text in islice(more, 1000)), ran_out)
    try:
        cells = next(csv.reader(following, delimiter=separator, skipinitialspace=True))
    except csv.Error:
        cells = []
    if not cells or next(ran_out, None) is None:
        raise fault(f"A quote that opens on line {number} does not close. Close it, or remove it.")
    return JOINT.join(cells)


def _sample(top: list[tuple[int, str]], separator: str) -> Sample:
    def cells(text: str) -> list[str]:
        return [cell.strip() for cell in text.split(JOINT)]

    comments: list[Row] = []

    def note(number: int, line: str) -> None:
        # A header after `#` need not have the separator of its rows.
        bare = _COMMENT.sub("", line, count=1)
        own = next((mark for mark in (separator, ",") if mark in bare.strip(" ")), _SPACES)
        own = "," if own == _SPACES and "," in bare and " " not in bare.strip() else own
        if not bare.count('"') % 2:
            found = _rows(iter([(number, bare)]), own, lambda *_: None)
            comments.extend(Row(number, cells(text)) for _, text in found)

    rows: list[Row] = []
    try:
        for number, text in _rows(iter(top), separator, note):
            rows.append(Row(number, cells(text)))
    except Fault:  # the sample may end inside quotes; a real fault is met again with the whole file
        if len(rows) < 2:
            raise
    has_row_names = _has_row_names(top, rows, separator)
    return Sample(rows, comments, has_row_names)


def _has_row_names(top: list[tuple[int, str]], rows: list[Row], separator: str) -> bool:
    """As R writes them: in quotes, or else counting from 1 where no decimal comma could do that."""
    if top and top[-1][1].startswith('"'):
        return True
    firsts = [row.cells[0] for row in rows[1:]]
    is_clear = separator != "," or not all(
        c.lstrip("-").isdigit() for r in rows[1:] for c in r.cells
    )
    return is_clear and len(firsts) > 2 and firsts == [str(n + 1) for n in range(len(firsts))]


def _choices(top: list[tuple[int, str]], reading: Reading) -> Iterable[_Choice]:
    present = [mark for mark in _SEPARATORS if any(mark in line for _, line in top)]
    if reading.options.decimal == "," and not any('"' in line for _, line in top):
        present = [mark for mark in present if mark != ","]
    splitting: list[str] = []
    for separator in (*present, _SPACES, _NONE):
        layout: Layout | Fault
        try:
            sample = _sample(top, separator)
        except Fault as problem:
            yield _Choice(separator, Sample([], []), problem)
            continue
        if separator in present and sample.width < 2:
            continue
        try:
            layout = sample.layout(reading.options)
            if sample.width == 1 and any(mark in layout.headings[0] for mark in splitting):
                continue  # `x,y,z` is no name for one column with decimal commas
        except Fault as problem:
            layout = problem
        splitting += [separator] * (separator in present)
        yield _Choice(separator, sample, layout)


def _choose(top: list[tuple[int, str]], reading: Reading) -> tuple[str, Layout]:
    """The first separator that gives a regular table, or else the one that finds most numbers."""
    choices = list(_choices(top, reading))
    best = max(choices, key=lambda choice: choice.sample.weight)
    for separator, sample, layout in choices:
        if isinstance(layout, Fault) or not sample.is_regular(layout):
            continue
        has_numbers = separator in _SEPARATORS and sample.weight
        if reading.options.name and sample.width > 1:
            has_numbers = has_numbers and sample.is_all_numbers
        if has_numbers or sample.weight == best.sample.weight:
            return separator, layout
    if isinstance(best.layout, Fault):
        raise best.layout
    return best.separator, best.layout


class _LeftOut:
    """Watches for lines that may have been meant as rows of their own."""

    def __init__(self, layout: Layout, separator: str) -> None:
        self._layout, self._separator = layout, None if separator == _SPACES else separator
        self.warnings: dict[str, str] = {}

    def note(self, number: int, line: str) -> None:
        if "commented_row" in self.warnings or line.isspace():
            return
        if self._is_like_row(line.lstrip(" #%/")):
            self.warnings["commented_row"] = (
                f"Line {number} looks like a row, but starts as a comment does, so it is left out, "
                "with any others like it. To keep it, put its first cell in quotes."
            )

    def note_joined(self, number: int, line: str) -> None:
        """Two ditto marks, or two quotes left open, make one cell of all the rows between."""
        if "joined_rows" not in self.warnings and self._is_like_row(line):
            self.warnings["joined_rows"] = (
                f"A quote that opens on line {number} closes on a later line, so those lines are "
                "read as one row. If they are rows of their own, remove the quotes."
            )

    def _is_like_row(self, line: str) -> bool:
        cells = [cell.strip() for cell in line.split(self._separator)]
        return is_like_row(cells, len(self._layout.headings), is_prose=not self._separator)
