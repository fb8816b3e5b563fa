"""Warnings about what reads without a fault, but may not be what the file's author meant."""

from collections.abc import Mapping

import numpy as np
from tilewalk_engine.common.array_types import Array

from tilewalk_api.readers.cells import is_number
from tilewalk_api.readers.reading import Reading, quoted

# What catalogues and loggers write for no value.
_PLACEHOLDERS = {
    sign * value
    for sign in (-1, 1)
    for value in (99.9, 99.99, 99.999, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999999)
} | {-99}


def warn_of_placeholder(name: str, values: Array, reading: Reading) -> None:
    """Only where it stands far from all the other numbers, so not among counts up to 999."""
    if values.size < 2:
        return
    ends = {float(end.reduce(values, axis=None)) for end in (np.fmin, np.fmax)}
    for value in sorted(ends & _PLACEHOLDERS):
        others = values[np.isfinite(values) & (values != value)]
        if others.size and (others / value).max() < 0.5:
            reading.warn(
                "placeholder",
                f"`{name}` holds {value:g}, far from its other values, and it is read as a "
                "number. If it marks a gap, write NA, or leave it out with a mask.",
            )


def warn_of_rounding(name: str, integer: str, reading: Reading) -> None:
    message = f"`{name}` holds {integer}, which has more digits than a float."
    reading.warn("rounded", f"{message} If it is a label, put a letter before it.")


def warn_of_merged_labels(
    name: str, values: Array, padded: Mapping[str, int], reading: Reading
) -> None:
    """`padded` counts each spelling with a leading zero. Zeros alone merge nothing."""
    if not padded:
        return
    distinct, counts = np.unique(values, return_counts=True)
    totals = dict(zip(distinct.tolist(), counts.tolist(), strict=True))
    for spelling in sorted(padded):
        if totals.get(number := float(spelling), 0) > padded[spelling]:
            other = next((s for s in padded if s != spelling and float(s) == number), None)
            reading.warn(
                "merged_labels",
                f"`{name}` has both {quoted(spelling)} and {quoted(other or f'{number:.0f}')}, "
                "which are read as one number. If they are two labels, put a letter before each.",
            )
            return


def is_like_row(cells: list[str], width: int, is_prose: bool = False) -> bool:
    """Of a comment's cells. Where spaces separate them, any sentence may have as many."""
    if len(cells) < width or any(cells[width:]):
        return False
    numbers = [is_number(cell) for cell in cells[:width]]
    return numbers[-1] or 2 * sum(numbers) >= width if is_prose else any(numbers)
