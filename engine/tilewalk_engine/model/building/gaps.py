"""The missing cells of the data that a model reads, and what it is told of them."""

import math

import numpy as np

from tilewalk_engine.common.array_types import AnyArray, Array, Shape
from tilewalk_engine.common.faults import Fault, Notice, listing
from tilewalk_engine.model.data import element_name


class Gaps:
    """Each cell has a number, from 1, with which `graph/missing.py` marks what rests on it."""

    def __init__(self) -> None:
        self._variables: dict[str, tuple[int, Shape]] = {}  # with the number of the first cell
        self._count = 0
        self._left_out: list[tuple[int, AnyArray]] = []  # by a mask on this line
        self._expected: list[AnyArray] = []

    def marks(self, name: str, values: Array) -> AnyArray | None:
        first, self._count = self._count + 1, self._count + values.size
        self._variables[name] = first, values.shape
        if not (gaps := np.isnan(values)).any():
            return None
        return np.where(gaps, first + np.arange(gaps.size).reshape(gaps.shape), 0)

    def refuse(self, missing: AnyArray | None) -> None:
        """Raise a fault if anything is marked as depending on a missing cell."""
        if missing is None or not missing.any():
            return
        cell = int(missing[missing > 0].min())
        name, (first, shape) = [item for item in self._variables.items() if item[1][0] <= cell][-1]
        row = f" (row {(cell - first) // math.prod(shape[1:])}, counting from 0)" if shape else ""
        raise Fault(
            "missing_data",
            f"`{element_name(name, shape, cell - first)}` is missing or NaN{row}, and this line "
            f"would use it. Leave it out with a mask such as `[~isnan({name})]`, or set "
            "`drop_missing`.",
        )

    def leave_out(self, line: int, missing: AnyArray) -> None:
        """A mask is false for these, only because it cannot be known."""
        self._left_out.append((line, missing))

    def expect(self, missing: AnyArray | None) -> None:
        """The model tests for these, so its author knows of them."""
        if missing is not None:
            self._expected.append(missing.ravel())

    def warnings(self) -> list[Notice]:
        """One for each variable whose gaps have taken rows out of a mask."""
        expected, found = np.concatenate([[0], *self._expected]), []
        left_out = [(line, np.setdiff1d(cells, expected)) for line, cells in self._left_out]
        for name, (first, shape) in self._variables.items():
            own = [(n, c[(first <= c) & (c < first + math.prod(shape))]) for n, c in left_out]
            if not (lines := [line for line, cells in own if cells.size]):
                continue
            places = np.concatenate([cells for _, cells in own]) - first
            rows = np.unique(places // math.prod(shape[1:]))
            message = (
                f"Line {lines[0]}: `{name}` is missing in {len(rows):,} of {(*shape, 1)[0]:,} rows "
                f"({listing(rows)}, counting from 0), so masks made of it leave those rows out. "
                f"Fill them in, or if that is meant, add `& ~isnan({name})` to the mask."
            )
            found.append(Notice("masked_rows", message))
        return found
