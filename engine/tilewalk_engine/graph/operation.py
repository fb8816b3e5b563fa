"""The record of an operation: all that the graph and its passes know of it.

A back end adds one row for each primitive. A meaning's operands are NumPy arrays with one more
axis than their nodes, the last, which runs over walkers.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from tilewalk_engine.common.allowance import spend
from tilewalk_engine.common.array_types import AnyArray, Shape

Rule = Callable[..., Any]  # of nodes, which are defined in terms of these records

_PIECE_ELEMENTS = 2**14


def never(*_: Any) -> bool:
    return False


@dataclass(frozen=True)
class Elementwise:
    """Its shape is that of its arguments, broadcast."""

    meaning: Callable[..., AnyArray]
    # For each argument, the partial derivative from the result and the arguments. None is 0, and a
    # boolean node selects. A composite with no partials is differentiated through its formula.
    partials: tuple[Rule | None, ...] = ()
    cost: int = 1  # in additions
    is_boolean: Callable[..., bool] = never  # of the arguments
    takes_booleans: bool = False  # as they are, and not as 0 and 1
    strict: tuple[int, ...] = ()  # the arguments that are finite wherever the result is
    singular: bool = False  # a partial may be infinite where the result is finite
    formula: Rule | None = None  # of a composite: what it is lowered to
    nodes: int = 1  # in that formula


@dataclass(frozen=True)
class Structural:
    """Its functions of arrays and of arguments take the node's `detail` first."""

    meaning: Callable[..., AnyArray]
    shape: Callable[..., Shape]
    adjoints: tuple[Rule | None, ...] = ()  # for each argument, its cotangent; see `Backward`
    elements: Callable[[Any], int] = lambda node: int(node.size)  # that it works on
    cost: int = 1  # for each of those
    is_boolean: Callable[..., bool] = never
    is_strict: Callable[[Any], bool] = never  # of the detail; as above, for all arguments
    # From marks on the arguments' elements, the highest that each element of the result rests on.
    # Without this, each rests on all.
    reach: Callable[..., AnyArray] | None = None
    # If it is its first argument with a few elements changed: the meaning, in that one's memory.
    update: Any = None
    is_index: bool = False  # data that only picks elements does not count as used
    # Of one that runs a graph of its own: the operations that follow one another, and their memory.
    steps: Callable[[Any], int] = lambda node: 1
    scratch: Callable[[Any], int] = lambda node: 0


ELEMENTWISE: dict[str, Elementwise] = {}
STRUCTURAL: dict[str, Structural] = {}


def compute(operation: str, detail: Any, operands: list[AnyArray]) -> AnyArray:
    """Apply one operation. NaN and infinity are values here, not errors."""
    with np.errstate(all="ignore"):
        if operation in STRUCTURAL:
            return STRUCTURAL[operation].meaning(detail, *operands)
        meaning = ELEMENTWISE[operation].meaning
        return meaning(*operands) if isinstance(meaning, np.ufunc) else in_pieces(meaning, operands)


def in_pieces(meaning: Callable[..., AnyArray], operands: list[AnyArray]) -> AnyArray:
    """Apply an element-wise function, which may hold dozens of arrays as large as its result."""
    whole = np.broadcast(*operands)
    if whole.size <= _PIECE_ELEMENTS:
        return meaning(*operands)
    shape, result = whole.shape, None
    axis = next(n for n in range(len(shape)) if math.prod(shape[n + 1 :]) <= _PIECE_ELEMENTS)
    step = _PIECE_ELEMENTS // math.prod(shape[axis + 1 :])
    operands = [np.expand_dims(x, tuple(range(len(shape) - np.ndim(x)))) for x in operands]
    for *outer, first in product(*map(range, shape[:axis]), range(0, shape[axis], step)):
        spend()
        where = (*(slice(n, n + 1) for n in outer), slice(first, first + step))
        piece = meaning(*(_part(x, where) for x in operands))
        result = np.empty(shape, piece.dtype) if result is None else result
        result[where] = piece
    assert result is not None
    return result


def _part(x: AnyArray, where: tuple[slice, ...]) -> AnyArray:
    """An axis that is broadcast stays so, which spares repeating the work along it."""
    return x[tuple(slice(None) if x.shape[n] == 1 else part for n, part in enumerate(where))]
