"""Follows missing cells of the data through the graph, so that a fault can name the row.

NaN alone would not do: `age == 2` turns a missing age into an innocent False. So each node
may carry `missing`, an array of its shape that holds the number of a missing cell on which
that element depends, or 0.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any, Protocol

import numpy as np

from tilewalk_engine.common.array_types import AnyArray, Shape
from tilewalk_engine.graph.operation import ELEMENTWISE, STRUCTURAL


class Operand(Protocol):
    @property
    def shape(self) -> Shape: ...

    @property
    def value(self) -> AnyArray | None: ...

    @property
    def missing(self) -> AnyArray | None: ...


def follow_missing(
    operation: str, detail: Any, arguments: Sequence[Operand], shape: Shape
) -> AnyArray | None:
    """Return the `missing` array of a new node."""
    if operation == "isnan" or all(argument.missing is None for argument in arguments):
        return None
    marks = [np.broadcast_to(0 if a.missing is None else a.missing, a.shape) for a in arguments]
    if operation in ELEMENTWISE:
        result = _elementwise(operation, arguments, marks)
    elif reach := STRUCTURAL[operation].reach:
        result = reach(detail, marks, [argument.value for argument in arguments])
    else:
        result = np.max([mark.max() for mark in marks])
    return np.broadcast_to(result, shape) if result.any() else None


def _elementwise(operation: str, arguments: Sequence[Operand], marks: list[AnyArray]) -> AnyArray:
    if operation == "where" and arguments[0].value is not None:
        marks = [marks[0], np.where(arguments[0].value, marks[1], marks[2])]
    result: AnyArray = reduce(np.maximum, marks)
    if operation in ("and", "or"):
        for argument, mark in zip(arguments, marks, strict=True):
            if argument.value is not None:
                decides_alone = (argument.value == (operation == "or")) & (mark == 0)
                result = np.where(decides_alone, 0, result)
    return result
