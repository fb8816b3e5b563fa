"""A table's rows as variables, read a block at a time."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.model.data import Variable

from tilewalk_api.readers.cells import FALSE, MISSING, TRUE, Notation, find_notation
from tilewalk_api.readers.doubts import warn_of_merged_labels, warn_of_placeholder, warn_of_rounding
from tilewalk_api.readers.layout import RULE, Layout
from tilewalk_api.readers.reading import Reading, counted, fault, identifier, quoted

JOINT = "\x1f"  # between the cells of a row, whatever the file has there
Rows = Iterator[tuple[int, str]]  # each with its line; blank ones and comments are left out

_BLOCK_CHARACTERS, _BLOCK_ROWS = 2**24, 200_000
_COMPARED_LABELS = 10_000
_EXACT_INTEGERS = 2.0**53
_INTEGER = re.compile(r"[-+]?[0-9]{1,29}")
_TOTAL = re.compile(r"(?i)((grand |sub)?totals?|sum|mean|average):?")


@dataclass
class _Column:
    heading: str
    numbers: list[Array] = field(default_factory=list)
    texts: list[pl.Series] = field(default_factory=list)
    number_count: int = 0
    text_count: int = 0
    first_text: str = ""  # with its line
    is_text: bool = False  # known from the start, so all its cells are kept
    long_integer: str = ""
    padded: Counter[str] = field(default_factory=Counter)  # whole numbers such as 007

    def add(self, cells: pl.Series, lines: list[int], notation: Notation, is_first: bool) -> None:
        numbers = notation.numbers(cells)
        values = numbers.to_numpy()
        self.number_count += int(np.count_nonzero(values == values))
        if numbers.null_count():
            self.text_count += numbers.null_count()
            place = numbers.is_null().arg_true()[0]
            self.first_text = self.first_text or f"{quoted(cells[place])} on line {lines[place]}"
            self.is_text |= is_first
        if self.is_text:
            self.texts.append(cells)
            return
        self.numbers.append(values)
        if not (np.floor(values) < values).any():
            padded = cells.filter(cells.str.contains("^0[0-9]+$"))
            self.padded.update(dict(padded.value_counts().iter_rows()))
        if not self.long_integer and (large := np.abs(values) > _EXACT_INTEGERS).any():
            some = cells.filter(large).head(100).to_list()
            exact = (not _INTEGER.fullmatch(c) or int(c) == float(c) for c in some)
            self.long_integer = next((c for c, ok in zip(some, exact, strict=True) if not ok), "")


def read_table(rows: Callable[[], Rows], layout: Layout, separator: str, reading: Reading) -> None:
    """`rows` reads the file from its top. It is called again if text first shows far down."""
    if not layout.headings:
        raise fault("The file holds no data.")
    reading.check_variables(len(layout.headings))
    columns = [_Column(heading) for heading in layout.headings]
    _fill(columns, rows(), layout, separator, reading)
    if reading.options.name and len(named := [c for c in columns if c.heading]) > 1:
        _add_matrix(reading.options.name, named, reading)
        return
    if any(column.first_text and not column.is_text for column in columns):
        columns = [_Column(c.heading, is_text=bool(c.first_text)) for c in columns]
        _fill(columns, rows(), layout, separator, reading)
    if layout.skipped_numbers:
        message = f"Line {layout.skipped_numbers} has numbers but is above the header"
        reading.warn("skipped_line", f"{message}, so it is left out.")
    for place, column in enumerate(columns, 1):
        if column.heading or column.number_count or column.text_count:
            name = identifier(column.heading) or f"column_{place}"
            reading.add(column.heading, _variable(column, name, reading), place)
        column.numbers, column.texts = [], []


def _fill(
    columns: list[_Column], rows: Rows, layout: Layout, separator: str, reading: Reading
) -> None:
    given = reading.options.decimal
    notation = Notation(given, is_given=True) if given else None
    count = 0
    for lines, texts in _blocks(rows, layout):
        cells = _split(texts)
        if not notation and separator != ";" and not any("," in text for text in texts):
            notation = Notation(".")
        notation = notation or find_notation(cells, lines, separator, reading)
        for column, some in zip(columns, cells, strict=True):
            column.add(some, lines, notation, is_first=not count)
        count += len(lines)
        reading.check_elements(count * (len(columns) if reading.options.name else 1), "a variable")
        text_bytes = sum(int(part.estimated_size()) for column in columns for part in column.texts)
        reading.check_size(8 * count * len(columns) + text_bytes)


def _blocks(rows: Rows, layout: Layout) -> Iterator[tuple[list[int], list[str]]]:
    width, first_line = len(layout.headings), layout.first_line
    lines: list[int] = []
    texts: list[str] = []
    size = 0
    for line, text in rows:
        if line < first_line:
            continue
        if text.count(JOINT) != width - 1:
            if RULE.fullmatch(text):
                continue
            text = _without_spare_cells(line, text, width)
        lines.append(line)
        texts.append(text)
        size += len(text)
        if size > _BLOCK_CHARACTERS or len(lines) == _BLOCK_ROWS:
            yield lines, texts
            lines, texts, size = [], [], 0
    if lines:
        yield lines, texts


def _without_spare_cells(line: int, text: str, width: int) -> str:
    *cells, spare = text.split(JOINT, width)
    if len(cells) == width and not spare.replace(JOINT, "").strip():
        return JOINT.join(cells)
    count = text.count(JOINT) + 1
    raise fault(
        f"Line {line} ({quoted(text.replace(JOINT, ' | ', 20), 50)}) has {counted(count, 'cell')}, "
        f"but the table has {counted(width, 'column')}. Write NA for a missing cell, put quotes "
        "round a cell that holds the separator, or start a line that is no row with #.",
        "ragged",
    )


def _split(texts: list[str]) -> list[pl.Series]:
    # An empty cell is put before each row, so that no row is taken for a blank line.
    block = (JOINT + f"\n{JOINT}".join(texts)).encode()
    table = pl.read_csv(
        block, has_header=False, separator=JOINT, quote_char=None, infer_schema=False
    )
    # One call for all columns: each call waits for a thread of polars, and that adds up.
    cells = pl.all().fill_null("")
    if not block.isascii() or any(space in block for space in b" \t\v\f"):
        cells = cells.str.strip_chars()
    return table.select(cells).get_columns()[1:]


def _add_matrix(name: str, columns: list[_Column], reading: Reading) -> None:
    for column in columns:
        if column.first_text:
            message = f"`name` reads a matrix of numbers, but {column.first_text} is not one."
            raise fault(f"{message} Write NA for a missing cell, or set `skip_rows`.")
    values = np.stack([np.concatenate(column.numbers) for column in columns], axis=1)
    warn_of_placeholder(name, values, reading)
    reading.add(name, Variable(values))


def _variable(column: _Column, name: str, reading: Reading) -> Variable:
    if not column.is_text:
        if column.long_integer:
            warn_of_rounding(name, column.long_integer, reading)
        numbers = np.concatenate(column.numbers)
        warn_of_placeholder(name, numbers, reading)
        warn_of_merged_labels(name, numbers, column.padded, reading)
        return Variable(numbers)
    cells = pl.concat(column.texts)
    is_missing = cells.is_in(MISSING)
    if (cells.is_in(TRUE + FALSE) | is_missing).all():
        values = np.where(is_missing.to_numpy(), np.nan, cells.is_in(TRUE).to_numpy())
        return Variable(values, boolean=True)
    where = f"{column.first_text} of {reading.options.filename}"
    if column.number_count:
        reading.warn(
            "text_among_numbers",
            f"`{name}` is read as text, since {where} is not a number"
            f" ({column.number_count:,} of its {len(cells):,} cells are). For a gap, write NA.",
        )
    if _TOTAL.fullmatch(cells[-1]) and (cells == cells[-1]).sum() == 1:
        message = f"The last row has {quoted(cells[-1])} in `{name}`, and is read as data."
        reading.warn("total_row", f"{message} If it sums up the others, remove it.")
    cells = cells.str.normalize("NFC").set(is_missing, None)
    labels = cells.drop_nulls().unique().sort()
    if not column.number_count:
        _warn_of_near_labels(labels.head(_COMPARED_LABELS).to_list(), name, reading)
    codes = cells.cast(pl.Enum(labels)).to_physical().cast(pl.Float64).to_numpy()
    return Variable(codes, tuple(labels), f"`{name}` has {where}")


def _warn_of_near_labels(labels: list[str], name: str, reading: Reading) -> None:
    """A slip in typing a label would give its row a group of its own."""
    seen: dict[str, str] = {}
    for label in labels:
        key = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        if len(key) > 2 and key in seen:  # short ones, such as the bands `r` and `R`, may differ
            message = f"`{name}` has both {quoted(seen[key])} and {quoted(label)}, as two labels."
            reading.warn("near_labels", f"{message} If they are one, spell them alike.")
            return
        seen[key] = label
