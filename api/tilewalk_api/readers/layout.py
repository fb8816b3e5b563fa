"""Finds a table's header and its first row of data, from the rows at the top of a file.

The sniffers of `csv` and DuckDB miss a header that has a title above it or units below it.
"""

import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

from tilewalk_engine.common.faults import Fault

from tilewalk_api.readers.cells import MISSING, is_number
from tilewalk_api.readers.reading import ReadOptions, counted, fault, quoted

RULE = re.compile(r"[-=+|:\s\x1f]*(---|===)[-=+|:\s\x1f]*|\\(hline|(top|mid|bottom)rule)\s*")
_UNIT = re.compile(r"\[.*\]|\(.*\)|-*")
_NAME = re.compile(r"(?![<>~\\\u2264\u2265]).*[^\W\d_]")  # so not `<0.3`, `\nodata` or `--`


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Layout:
    headings: list[str]  # one for each cell of a row; empty where a column has none
    first_line: int  # of the data
    skipped_numbers: int | None = None  # a line above the table that looks like data
    has_row_names: bool = False  # in a first column, for which the header has no cell


def _filled(cells: list[str]) -> int:
    """The number of cells, up to the last that is not empty."""
    return next((place for place in range(len(cells), 0, -1) if cells[place - 1]), 0)


class Sample:
    """The first rows of a file, and the shape that most of its numbers have."""

    def __init__(self, rows: list[Row], comments: list[Row], has_row_names: bool = False) -> None:
        self._rows = [row for row in rows if not RULE.fullmatch(" ".join(row.cells))]
        self._comments, self._has_row_names = comments, has_row_names
        weights: Counter[int] = Counter()
        counts = Counter(len(row.cells) for row in self._rows)
        for row in self._rows:
            weights[len(row.cells)] += sum(len(cell) + 1 for cell in row.cells if is_number(cell))
        self._length = max(counts, key=lambda length: (weights[length], counts[length]), default=0)
        self.weight = weights[self._length]  # the characters that are read as numbers
        regular = [row.cells for row in self._rows if len(row.cells) == self._length]
        lower = regular[len(regular) // 2 :]  # surely data
        self.width = max(map(_filled, lower), default=0)
        columns = list(zip(*lower, strict=True))[: self.width]
        self._first = next((place for place, column in enumerate(columns) if any(column)), 0)
        self._numeric = [
            place
            for place, column in enumerate(columns)
            if 0 < 2 * sum(map(is_number, column)) >= sum(cell not in MISSING for cell in column)
        ]

    @property
    def is_all_numbers(self) -> bool:
        return len(self._numeric) == self.width - self._first

    def is_regular(self, layout: Layout) -> bool:
        width = len(layout.headings)
        below = [row.cells for row in self._rows if row.line >= layout.first_line]
        return all(_filled(cells) <= width <= len(cells) for cells in below)

    def layout(self, options: ReadOptions) -> Layout:
        if not self._rows:
            raise fault(
                "The file has no rows" + " after `skip_rows`" * bool(options.skip_rows) + "."
            )
        start = next((p for p, row in enumerate(self._rows) if self._is_data(row.cells)), None)
        if options.columns or options.name:
            return self._without_header(options, start)
        if start is None:  # text alone
            header = next((r for r in self._rows if self._is_header(r.cells)), self._rows[0])
            return self._under(header, self._rows[self._rows.index(header) + 1 :])
        above, first = self._rows[:start], self._rows[start]
        if not (header_row := self._header(above, first, options)):
            raise self._headerless(above, first)
        between = [row for row in above if row.line > header_row.line]
        while (
            between and all(map(_UNIT.fullmatch, between[0].cells)) and self._is_units(between[0])
        ):
            between.pop(0)
        if not all(self._fits(row.cells) for row in between):
            raise self._headerless([row for row in between if not self._fits(row.cells)], first)
        is_short = header_row not in (*above, *self._comments)
        return replace(self._under(header_row, [*between, first]), has_row_names=is_short)

    def _fits(self, cells: list[str]) -> bool:
        return len(cells) >= self.width and _filled(cells) <= self._length

    def _is_data(self, cells: list[str]) -> bool:
        if not self._fits(cells):
            return False
        present = [cells[place] for place in self._numeric if cells[place] not in MISSING]
        return bool(present) and all(map(is_number, present))

    @staticmethod
    def _is_units(row: Row) -> bool:
        return any(cell.startswith(("[", "(")) for cell in row.cells)

    def _is_header(self, cells: list[str]) -> bool:
        if not self._fits(cells) or all(map(_UNIT.fullmatch, cells)):
            return False
        if any(is_number(cells[place]) for place in self._numeric):
            return False
        # The first column may be an index, with no name. A title has nothing but a first cell.
        others = range(self._first + 1, self.width) or [self._first]
        if 2 * sum(bool(cells[place]) for place in others) <= len(others):
            return False
        named = [cells[place] for place in self._numeric or others]
        return any(_NAME.match(cell) and cell not in MISSING for cell in named)

    def _header(self, above: list[Row], first: Row, options: ReadOptions) -> Row | None:
        is_full = self.width == self._length  # and not longer by a separator at each row's end
        if above and self._has_row_names and is_full and len(above[-1].cells) == self.width - 1:
            return Row(above[-1].line, ["", *above[-1].cells])  # as R's `write.table` has it
        found = [row for row in above if self._is_header(row.cells)]
        if not found:
            # A comment is the header only if no other line could be meant as one.
            last = above[-1].line if above and not self._fits(above[-1].cells) else 0
            comments = [row for row in self._comments if last < row.line < first.line]
            return next((row for row in reversed(comments) if self._is_header(row.cells)), None)
        if options.skip_rows is not None and found[0] is above[0]:
            return found[0]
        if len(found) > 1 and found[-2].line == found[-1].line - 1:
            upper, lower = found[-2:]
            if sum(map(bool, upper.cells)) >= sum(map(bool, lower.cells)):
                raise fault(
                    f"Lines {upper.line} ({_shown(upper)}) and {lower.line} ({_shown(lower)}) "
                    f"could each be the header. Set `skip_rows` to {upper.line - 1} for the first, "
                    f"or {lower.line - 1} for the second. If that one holds units, set it to "
                    f"{lower.line}, and give the names in `columns`.",
                    "ambiguous",
                )
        return found[-1]

    def _under(self, header: Row, below: list[Row]) -> Layout:
        if not below:
            raise fault(f"There are no rows under the header on line {header.line}.")
        headings = header.cells[: max(self.width, _filled(header.cells))]
        titles = [row for row in self._rows if row.line < header.line]
        numbers = (r.line for r in titles if 2 * sum(map(is_number, r.cells)) > _filled(r.cells))
        return Layout(headings, below[0].line, next(numbers, None))

    def _headerless(self, above: list[Row], first: Row) -> Fault:
        count = self.width - self._first
        shape = counted(count, "column")
        start = f"The numbers start on line {first.line} ({_shown(first)}), in {shape}"
        fix = f"Give their names in order in `columns`, as in `{','.join('abcdef'[:count])}`"
        if not above:
            message = f"{start}, with no header. {fix}, or read them as one array with `name`."
            return fault(f"{message} If that line is the header, `skip_rows` leaves it out.")
        last = above[-1]
        cause = (
            "is no header"
            if self._fits(last.cells)
            else f"has {counted(_filled(last.cells), 'cell')}"
        )
        hint = " If the first column holds row names, as R writes them, give it a heading."
        return fault(
            f"{start}, but line {last.line} ({_shown(last)}) {cause}. "
            f"{fix}, and set `skip_rows` to {first.line - 1}; or mend that line."
            + hint
            * (_filled(last.cells) == self.width - 1 > 0)
        )

    def _without_header(self, options: ReadOptions, start: int | None) -> Layout:
        if start and options.skip_rows is None:
            above = [row.cells for row in self._rows[:start]]
            if any(self._is_header(cells) or not self._fits(cells) for cells in above):
                top, first = self._rows[0], self._rows[start]
                raise fault(
                    f"The numbers start on line {first.line}, and line {top.line} "
                    f"({_shown(top)}) does not look like data. Set `skip_rows` to {first.line - 1}."
                )
        names = options.column_names
        if options.name:
            names = [options.name] * (self.width - self._first)
        if len(names) == self.width - self._first:
            names = [""] * self._first + names
        if not self.width <= len(names) <= self._length:
            row = self._rows[start or 0]
            raise fault(
                f"`columns` names {counted(len(names), 'column')}, but line {row.line} "
                f"({_shown(row)}) has {self.width}. Give a name for each."
            )
        return Layout(names, self._rows[0].line)


def _shown(row: Row) -> str:
    return quoted(" | ".join(row.cells[:20]), 50)
