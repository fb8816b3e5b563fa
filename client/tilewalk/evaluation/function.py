"""Calls the user's likelihood on rows of points. It pickles, so that a pool can be sent it."""

import inspect
import math
import pickle
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tilewalk.errors import Error, refusal, warn

Likelihood = Callable[..., Any]
Rows = NDArray[np.float64]


class Pool(Protocol):
    def map(self, function: Any, items: Any, /) -> Iterable[Any]: ...


@dataclass
class Outcome:
    """The values of the first rows, and what was raised at the next, if anything was."""

    values: list[float]
    error: Exception | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """An exception loses its traceback on the way from another process, and may not pickle."""
        if not (error := self.error):
            return Outcome, (self.values,)
        frames = "".join(traceback.format_tb(error.__traceback__))
        try:
            copy = pickle.loads(pickle.dumps(error))
        except Exception:
            copy = Error("".join(traceback.format_exception_only(error)).strip())
        copy.add_note(f"In the process that called it:\n{frames}")
        return Outcome, (self.values, copy)


def _number(value: Any) -> float:
    if isinstance(value, float):
        return value
    if isinstance(value, tuple) or np.size(value) != 1 or np.asarray(value).dtype.kind not in "fiu":
        raise TypeError(f"The likelihood must return one real number, and gave {value!r:.200}.")
    return float(_unmasked(value).item())


def _unmasked(values: Any) -> NDArray[Any]:
    """A masked value is NaN. NumPy would give the number under the mask, which is often 0."""
    return np.asarray(values.filled(np.nan) if np.ma.isMaskedArray(values) else values)


class Function:
    def __init__(
        self, likelihood: Likelihood, shapes: dict[str, list[int]], vectorize: bool
    ) -> None:
        self._likelihood, self.vectorize = likelihood, vectorize
        self._places: dict[str, tuple[int, tuple[int, ...]]] = {}
        first = 0
        for name, shape in shapes.items():
            self._places[name], first = (first, tuple(shape)), first + math.prod(shape)
        self._names = _names_taken(likelihood, list(shapes))

    def __call__(self, rows: Rows) -> Outcome:
        columns, values = [self._column(rows, name) for name in self._names], list[float]()
        try:
            if self.vectorize:
                return Outcome(self._all_at_once(columns, len(rows)))
            each = [column.tolist() if column.ndim == 1 else column for column in columns]
            for place in range(len(rows)):
                arguments = {name: own[place] for name, own in zip(self._names, each, strict=True)}
                values.append(_number(self._likelihood(**arguments)))
        except Exception as error:
            if self.vectorize and len(rows) > 1:  # halves, to find the point
                first = self(rows[: len(rows) // 2])
                second = first if first.error else self(rows[len(rows) // 2 :])
                if second.error:
                    return (
                        first
                        if first.error
                        else Outcome(first.values + second.values, second.error)
                    )
            error.add_note(f"The likelihood was called at {self._describe(rows[len(values)])}.")
            return Outcome(values, error)
        return Outcome(values)

    def _column(self, rows: Rows, name: str) -> Rows:
        """A copy, since the function may change its arguments."""
        first, shape = self._places[name]
        return rows[:, first : first + math.prod(shape)].reshape(len(rows), *shape).copy()

    def _all_at_once(self, columns: list[Rows], count: int) -> list[float]:
        values = _unmasked(self._likelihood(**dict(zip(self._names, columns, strict=True))))
        if values.shape != (count,):
            raise TypeError(
                f"With `vectorize`, the likelihood must return a number for each of its {count} "
                f"points, and gave the shape {values.shape}."
            )
        return list(map(_number, values.tolist()))

    def _describe(self, row: Rows) -> str:
        pairs = ((name, self._column(row[None], name)[0].tolist()) for name in self._places)
        return ", ".join(f"{name}={value!r}" for name, value in pairs)


def _names_taken(likelihood: Likelihood, names: list[str]) -> list[str]:
    """It may leave out parameters that it does not use, such as a prior's own."""
    try:
        signature = inspect.signature(likelihood)
    except (TypeError, ValueError):  # as for some compiled functions
        return names
    if not any(each.kind == each.VAR_KEYWORD for each in signature.parameters.values()):
        taken = [name for name in names if name in signature.parameters]
    else:
        taken = names
    try:
        signature.bind(**dict.fromkeys(taken or names))
    except TypeError as error:
        raise refusal(
            f"The likelihood's arguments must be named as the model's parameters "
            f"({', '.join(names)}): {error}. Give it anything else with `functools.partial`."
        ) from None
    left_out = {_plain(name): name for name in names if name not in taken}
    for argument in signature.parameters.keys() - set(taken):
        if meant := left_out.get(_plain(argument)):
            warn(f"The likelihood's `{argument}` keeps its default. Did you mean `{meant}`?")
    return taken


def _plain(name: str) -> str:
    return name.replace("_", "").lower()
