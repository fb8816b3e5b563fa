"""The names that a model can read: its own, then the data's, then `pi` and `inf`."""

import math
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.common.faults import Fault, Notice, listing, suggestion
from tilewalk_engine.graph.failed_tests import FailedTests
from tilewalk_engine.graph.loop import Loop
from tilewalk_engine.graph.loops.batching import Batching
from tilewalk_engine.graph.node import Node, as_node, constant
from tilewalk_engine.model.building.gaps import Gaps
from tilewalk_engine.model.building.repeated import Repeated
from tilewalk_engine.model.catalogue import CALLABLE
from tilewalk_engine.model.data import Data, differing_in_case
from tilewalk_engine.model.distributions.distribution import Distribution
from tilewalk_engine.model.tree import Definition, Local, Span
from tilewalk_engine.model.values import Function, Text, Value

_CONSTANTS = {"pi": math.pi, "inf": math.inf}


class AlreadyReported(Exception):
    """A statement reads a name whose own statement had a fault."""

    def __init__(self, name: str) -> None:
        self.name = name


Deferred = dict[str, Callable[[], Value]]


class OpenLoop(NamedTuple):
    batching: Batching
    loop: Loop  # the innermost


class Hazard(NamedTuple):
    """A fault that happens only where all these conditions hold."""

    fault: Fault
    conditions: tuple[Node, ...]
    loop: Loop | None


class Scope:
    def __init__(self, data: Data) -> None:
        self.data = data
        # A function stands for a value of a loop, which is built only if something reads it.
        self.own: dict[str, Value | Callable[[], Value]] = {}
        self.declared: dict[str, int] = {}  # the lines of parameters and derived values
        self.open_loop: OpenLoop | None = None
        self.indices: list[tuple[Span, Node]] = []  # that move with it, and are not checked yet
        self.repeated: list[Repeated] = []  # its terms so far
        self.conditions: tuple[Node, ...] = ()  # of the open branches that were not decided at once
        self.bound_under: dict[str, tuple[Node, ...]] = {}  # those open when each name was bound
        self.hazards: list[Hazard] = []
        self.calling: dict[Definition, dict[str, str]] = {}  # with their arguments, as written
        self.isolated = False  # in a function that one of the catalogue calls
        self.jumps: list[Node] = []  # comparisons and roundings of parameters
        self.failed_tests = FailedTests()
        self.broken: set[str] = set()
        self.warnings: list[Notice] = []
        self.span = Span(0, 0)  # of the statement in hand
        self._read: dict[str, Value] = {}
        self.gaps = Gaps()
        self.defined_on: dict[str, int] = {}  # the first line of each of the model's names

    @property
    def line(self) -> int:
        return self.span.line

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
        raise Fault("unknown_name", f"`{name[:60]}` is not defined{self._definition(name)}")

    def _definition(self, name: str) -> str:
        """How a name that is unknown could be given a value."""
        if isinstance(name, Local):
            return (
                ". This function assigns it, so it is the function's own: pass it as an argument."
            )
        if (line := self.defined_on.get(name, 0)) and (line >= self.line or self.open_loop):
            if line == self.line or self.open_loop:
                return f" until line {line} has run. Give it a first value, or declare it, above."
            return f" until line {line}. Move that line above this one."
        if name in CALLABLE:
            return f". Declare it with `param {name}`, or call it as `{name}(...)`."
        constants = [word for word in _CONSTANTS if name.lower() in (word, word + "inity")]
        if constants:
            return f". Did you mean `{constants[0]}`?"
        given = f", which has {listing(f'`{n[:40]}`' for n in self.data)}" if self.data else ""
        fix = f" Declare it above with `param`, or give it in the data{given}."
        return "." + (suggestion(name, [*self.own, *self.data]) or fix)

    def deferred(self, name: str) -> Callable[[], Value]:
        value = self.own[name]
        return value if callable(value) and not isinstance(value, Function) else lambda: value

    def defer(self, makers: Deferred) -> None:
        self.own |= {name: cache(maker) for name, maker in makers.items()}

    def forget(self, names: Iterable[str]) -> None:
        for name in names:
            self.own.pop(name, None)
            self.bound_under.pop(name, None)

    def saved(self) -> Callable[[], None]:
        """A function that undoes all that is read from now on."""
        logs: list[list[Any]] = [
            self.indices,
            self.repeated,
            self.hazards,
            self.jumps,
            self.warnings,
        ]
        lengths, state = [*map(len, logs)], (dict(self.own), dict(self.bound_under), self.span)

        def restore() -> None:
            self.own, self.bound_under, self.span = state
            for log, length in zip(logs, lengths, strict=True):
                del log[length:]

        return restore

    def bind(self, name: str, value: Value, *, whole: bool = True) -> None:
        if line := self.declared.get(name):
            message = f"`{name}` is already declared on line {line}. Use another name."
            raise Fault("redeclared", message)
        if name in self._read:
            raise Fault(
                "data_assigned",
                f"`{name}` is read as data and then assigned. Give the new value another name.",
            )
        if name in self.data and name not in self.own and not isinstance(value, Distribution):
            self.warn("hidden_data", f"`{name}` hides the data variable of that name, now unused.")
        self.own[name] = value
        self.broken.discard(name)
        if whole:
            self.bound_under[name] = self.conditions

    def refuse_missing(self, missing: AnyArray | None) -> None:
        self.gaps.refuse(missing)

    def _load(self, name: str) -> Value:
        variable = self.data[name]
        facts = partial(constant, uses_data=True, missing=self.gaps.marks(name, variable.values))
        if variable.boolean:
            has_gaps = np.isnan(variable.values).any()
            return facts(variable.values == 1, detail=facts(variable.values) if has_gaps else None)
        node = facts(variable.values)
        if variable.labels is None:
            return node
        if twins := differing_in_case(variable.labels):
            self.warn(
                "near_labels",
                f"`{name}` has {listing(repr(label[:40]) for label in twins)}, which differ only "
                "in letter case, and count as separate groups. If they are one, spell them alike.",
            )
        return Text(name, node, variable.labels, variable.first_text)
