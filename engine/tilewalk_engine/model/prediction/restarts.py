"""Tells when a recurrence runs along new rows, and so begins again at the first of them."""

from typing import NamedTuple

import numpy as np

from tilewalk_engine.common.array_types import Array
from tilewalk_engine.common.faults import listing
from tilewalk_engine.graph.loop import Loop
from tilewalk_engine.graph.node import Node
from tilewalk_engine.graph.scan import Recurrence
from tilewalk_engine.model.building.evaluator import bound_arguments
from tilewalk_engine.model.building.scope import Scope
from tilewalk_engine.model.data import Data
from tilewalk_engine.model.tree import Call, Expression, Indexed, Name
from tilewalk_engine.model.values import Function

_RUNNING = ("cumsum", "cumulative_trapezoid")


class _State(NamedTuple):
    node: Node
    carried: Recurrence

    def loops(self) -> list[Loop]:
        """Its own, and then each enclosing one that hands its first value on."""
        found, state = [], _state_behind(self.node)
        while state:
            found.append(state.loop)
            state = _state_behind(self.carried[state].first) if state in self.carried else None
        return found


class Restarts:
    """Sees each expression of one building of a model."""

    def __init__(self, fitted: Data, changed: Data) -> None:
        self._rows = {  # of the arrays that start somewhere else
            name: len(new.values)
            for name, new in changed.items()
            if new.values.ndim and not _starts_alike(fitted[name].values, new.values)
        }
        self._as_long = {n for n in self._rows if fitted[n].values.shape == changed[n].values.shape}
        self._numbers: dict[Expression | None, float] = {}  # any of which may be an axis
        self._recalled: dict[Expression, _State] = {}  # what is read of an earlier iteration
        self._written: set[str] = set()
        self._along: dict[Loop, set[str]] = {}
        self._running: dict[Expression, set[str]] = {}

    def see(self, expression: Expression, value: Node, reads: frozenset[str], scope: Scope) -> None:
        moved = {name for name in reads if name in self._rows}
        if value.value is not None and not value.ndim:
            self._numbers[expression] = float(value.value)
        match expression:
            case Name() if scope.open_loop and (state := _state_behind(value)):
                carried = scope.open_loop.batching.recurrences.carried
                self._recalled[expression] = _State(state, carried)
            case Indexed(target=target) if target in self._recalled:
                recalled = self._recalled.pop(target)
                if value.recurs and value.operation == "take":
                    self._recalled[expression] = recalled
            case Indexed() if value.loop:
                self._along.setdefault(value.loop, set()).update(moved)
            case Call(function=name) if name in _RUNNING and value.ndim:
                is_own = isinstance(scope.own.get(name), Function)
                axis = None if is_own else bound_arguments(expression).get("axis")
                steps = value.shape[int(self._numbers.get(axis, -1))]
                if along := self._with_rows(moved, steps):
                    self._running[expression] = along

    def _with_rows(self, names: set[str], steps: int) -> set[str]:
        """Those with a row for each step, or with the steps between their rows."""
        return {name for name in names if self._rows[name] - steps in (0, 1)}

    def _counting(self, loop: Loop, fitted: Loop) -> set[str]:
        """The arrays whose rows a loop seems to count, where it indexes none."""
        if loop.outer:
            return set()
        if fitted.iterations != loop.iterations:
            return set(self._rows)
        return self._with_rows(self._as_long, loop.iterations)

    def see_written(self, element: Indexed) -> None:
        """Filling an array is no recurrence, and nor is `v[i] = v[i] + ...`."""
        self._written.add(element.span.text)
        target: Expression = element
        while isinstance(target, Indexed):
            self._recalled.pop(target := target.target, None)

    def notes(self, fit: "Restarts") -> list[str]:
        found: dict[object, str] = {}
        for read, state in self._recalled.items():
            fitted = fit._recalled.get(read, state).loops()[-1]
            for loop in state.loops() if read.span.text not in self._written else ():
                if along := self._along.get(loop) or self._counting(loop, fitted):
                    subject = f"the loop that carries `{read.span.text[:60]}` began again"
                    found.setdefault(loop, _note(read, subject, along))
        for call, along in self._running.items():
            found[call] = _note(call, f"`{call.span.text[:60]}` began again", along)
        return list(found.values())


def _note(expression: Expression, subject: str, along: set[str]) -> str:
    names = listing(f"`{name}`" for name in sorted(along))
    return (
        f"Line {expression.span.line}: {subject} at the first new row of {names}, from its first "
        "value, and not from where the fit's rows had taken it. To go on from those, give the "
        f"fit's {names} followed by the new values, and keep the last rows of the result."
    )


def _state_behind(value: Node) -> Node | None:
    while value.operation == "put":
        value = value.arguments[0]
    return value if value.operation == "state" else None


def _starts_alike(fitted: Array, new: Array) -> bool:
    """One goes on from the other, or both are times that rise from one start."""
    if not fitted.ndim or not (rows := min(len(fitted), len(new))):
        return not len(new)
    if np.array_equal(fitted[:rows], new[:rows], equal_nan=True):
        return True
    are_times = all(each.ndim == 1 and (np.diff(each) > 0).all() for each in (fitted, new))
    return are_times and bool(fitted[0] == new[0])
