"""What a table's cells spell: numbers with either decimal mark, missing values, or text."""

import re
from dataclasses import dataclass

import polars as pl

from tilewalk_api.readers.reading import Reading, fault, quoted

MISSING = ["", "NA", "NaN", "nan", "NAN", "null", "NULL", "N/A", "n/a", "#N/A", "<NA>"]
TRUE, FALSE = ["true", "True", "TRUE"], ["false", "False", "FALSE"]

_SIGN, _EXPONENT = "[-+\u2212]?", "([eEdD][-+\u2212]?[0-9]+)?"
_GROUP_MARKS = "'\u2019\u00a0\u202f\u2009"
_GROUPED = f"{_SIGN}[1-9][0-9]{{0,2}}([.,][0-9]{{3}})+"  # whole, if the mark is for thousands


def _pattern(mark: str, thousands: str, fraction: str = "?") -> str:
    whole = f"([0-9]+|[1-9][0-9]{{0,2}}([{thousands}{_GROUP_MARKS}][0-9]{{3}})+)"
    return f"{_SIGN}({whole}([{mark}][0-9]*){fraction}|[{mark}][0-9]+){_EXPONENT}"


_OTHER = {".": ",", ",": "."}
_ANY_NUMBER = re.compile(f"{_pattern('.', ',')}|{_pattern(',', '.')}|(?i:{_SIGN}inf(inity)?)")


def is_number(cell: str) -> bool:
    return bool(_ANY_NUMBER.fullmatch(cell))


def _spelling(cells: pl.Series, pattern: str) -> pl.Series:
    return cells.str.contains(f"^({pattern})$")


@dataclass(frozen=True)
class Notation:
    mark: str
    is_given: bool = False  # only then is the other mark, alone in a cell, taken for thousands

    def numbers(self, cells: pl.Series) -> pl.Series:
        """Each cell's number, NaN if it is missing, or null if it is text."""
        plain = cells
        if self.mark == ",":
            plain = cells.str.replace_many([",", "."], [".", "!"])
        numbers = plain.cast(pl.Float64, strict=False)
        if not numbers.null_count():
            return numbers
        places = numbers.is_null().arg_true()
        rest, other = cells.gather(places), _OTHER[self.mark]
        grouped = _pattern(self.mark, other, "?" if self.is_given else "")
        changes = dict.fromkeys(other + _GROUP_MARKS, "") | {self.mark: ".", "\u2212": "-"}
        mended = (
            rest.str.replace_many(changes | {"d": "e", "D": "e"})
            .cast(pl.Float64, strict=False)
            .set(~_spelling(rest, f"{_pattern(self.mark, '')}|{grouped}"), None)
            .set(rest.is_in(MISSING), float("nan"))
        )
        return numbers.scatter(places, mended)


def find_notation(
    columns: list[pl.Series], lines: list[int], separator: str, reading: Reading
) -> Notation:
    """From the first rows. A later cell that does not follow them is text, which is reported."""
    cells = pl.concat(columns)

    def first(pattern: str, mark: str, unless: str = "$.") -> str | None:
        marked = cells.str.contains(mark, literal=True).arg_true()
        some = cells.gather(marked)
        places = marked.filter(_spelling(some, pattern) & ~_spelling(some, unless))
        if places.is_empty():
            return None
        return f"{quoted(cells[places[0]])} on line {lines[places[0] % len(lines)]}"

    choose = "Set `decimal` to `,` or `.`: the other mark then separates thousands."
    comma = first(f"{_pattern(',', '.')}|{_GROUPED}", ",")
    if not comma:
        # Semicolons mostly come from places where 1.234 is a whole number.
        point = separator == ";" and first(_GROUPED, ".")
        if point and not first(_pattern(".", ","), ".", unless=_GROUPED):
            reading.warn("thousands", f"The point of {point} is read as a decimal point. {choose}")
        return Notation(".")
    if point := first(_pattern(".", ",", "") + f"|{_GROUPED}", "."):
        raise fault(f"{comma} has a comma, but {point} has a point. {choose}", "ambiguous")
    if separator != ";" and not first(_pattern(",", "."), ",", unless=_GROUPED):
        raise fault(f"The comma of {comma} may mark decimals or thousands. {choose}", "ambiguous")
    return Notation(",")
