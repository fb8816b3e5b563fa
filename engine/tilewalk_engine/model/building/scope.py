"""The names that a model can read: its own, then the data's, then `pi` and `inf`."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.common.faults import Fault, Notice, listing, suggestion
from tilewalk_engine.graph.loop import Loop
from tilewalk_engine.graph.node import Node, as_node, constant
from tilewalk_engine.model.catalogue import CALLABLE
from tilewalk_engine.model.data import Data, element_name
from tilewalk_engine.model.values import Text, Value

_CONSTANTS = {"pi": math.pi, "inf": math.inf}


class AlreadyReported(Exception):
    """A statement reads a name whose own statement had a fault."""

    def __init__(self, name: str) -> None:
        self.name = name


class Scope:
    def __init__(self, data: Data) -> None:
        self.data = data
        # A function stands for a value of a loop, which is built only if something reads it.
        self.own: dict[str, Value | Callable[[], Value]] = {}
        self.declared: dict[str, int] = {}  # the lines of parameters and derived values
        self.open_loop: tuple[Callable[..., AnyArray], Loop] | None = None
        self.indices: list[Node] = []  # that move with the open loop, and are not checked yet
        self.jumps: list[Node] = []  # comparisons and roundings of parameters
        self.broken: set[str] = set()
        self.warnings: list[Notice] = []
        self.line = 0  # of the statement in hand
        self._read: dict[str, Value] = {}
        self._first_cells: dict[str, int] = {}  # all cells read so far are numbered, from 1

    @property
    def data_read(self) -> list[str]:
        return list(self._read)

    def warn(self, code: str, message: str) -> None:
        self.warnings.append(Notice(code, f"Line {self.line}: {message}"))

    def read(self, name: str) -> Value:
        if name in self.broken:
            raise AlreadyReported(name)
        if name in self.own:
            self.own[name] = value = self.deferred(name)()
            return value
        if name in self.data:
            if name not in self._read:
                self._read[name] = self._load(name)
            return self._read[name]
        if name in _CONSTANTS:
            return as_node(_CONSTANTS[name])
        if name in CALLABLE:
            fix = f" Declare it with `param {name}`, or call it as `{name}(...)`."
        else:
            fix = suggestion(name, [*self.own, *self.data, *_CONSTANTS]) or (
                " Declare it above with `param`, or give it in the data"
                + (
                    f", which has {listing(f'`{n[:40]}`' for n in self.data)}."
                    if self.data
                    else "."
                )
            )
        raise Fault("unknown_name", f"`{name[:60]}` is not defined.{fix}")

    def deferred(self, name: str) -> Callable[[], Value]:
        value = self.own[name]
        return value if callable(value) else lambda: value

    def defer(self, makers: dict[str, Callable[[], Value]]) -> None:
        self.own |= {name: cache(maker) for name, maker in makers.items()}

    def bind(self, name: str, value: Value) -> None:
        if line := self.declared.get(name):
            message = f"`{name}` is already declared on line {line}. Use another name."
            raise Fault("redeclared", message)
        if name in self._read:
            raise Fault(
                "data_assigned",
                f"`{name}` is read as data and then assigned. Give the new value another name.",
            )
        if name in self.data and name not in self.own:
            self.warn("hidden_data", f"`{name}` hides the data variable of that name, now unused.")
        self.own[name] = value
        self.broken.discard(name)

    def refuse_missing(self, missing: AnyArray | None) -> None:
        """Raise a fault if anything is marked as depending on a missing cell."""
        if missing is None or not missing.any():
            return
        cell = int(missing[missing > 0].min())
        name, first = [item for item in self._first_cells.items() if item[1] <= cell][-1]
        shape = self.data[name].values.shape
        row = f" (row {(cell - first) // math.prod(shape[1:])}, counting from 0)" if shape else ""
        raise Fault(
            "missing_data",
            f"`{element_name(name, shape, cell - first)}` is missing or NaN{row}, and this line "
            f"would use it. Leave it out with a mask such as `[~isnan({name})]`, or set "
            "`drop_missing`.",
        )

    def _load(self, name: str) -> Value:
        variable = self.data[name]
        cells = variable.values.astype(bool) if variable.boolean else variable.values
        first = 1 + sum(self.data[earlier].values.size for earlier in self._first_cells)
        self._first_cells[name] = first
        missing = None
        if (gaps := np.isnan(variable.values)).any():
            missing = np.where(gaps, first + np.arange(gaps.size).reshape(gaps.shape), 0)
        node = constant(cells, uses_data=True, missing=missing)
        if variable.labels is None:
            return node
        return Text(name, node, variable.labels, variable.first_text)
