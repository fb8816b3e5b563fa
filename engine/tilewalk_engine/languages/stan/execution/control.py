"""Loops and conditions, for whatever body they are given.

A loop whose body can be run once for all iterations becomes operations on whole arrays. A condition
that the data decides is then an inner loop, of one iteration or none; one on parameters is a mask.
Any other loop is run iteration by iteration, which on data alone leaves no nodes.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from tilewalk_engine.common import allowance
from tilewalk_engine.common.array_types import AnyArray, Shape
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.loop import Loop
from tilewalk_engine.graph.maths import not_equal
from tilewalk_engine.graph.node import (
    Node,
    as_node,
    building,
    check_iterations,
    constant,
    tentatively,
)
from tilewalk_engine.languages.stan.execution.effects import Effect, Rejection
from tilewalk_engine.languages.stan.execution.values import (
    Places,
    Stacking,
    Value,
    iterations,
    node_of,
    settled,
)
from tilewalk_engine.languages.stan.execution.variables import Recurrent, Variable
from tilewalk_engine.languages.stan.library.requirements import Failure
from tilewalk_engine.languages.stan.syntax import For, Symbol
from tilewalk_engine.model.tree import Span

_ELEMENTS_FOR_A_STEP = 50  # so that the default limit allows a few seconds of steps
STEPS_FOR_A_NEST = 300
UNDECIDED = "not_constant"  # the code of a fault that known parameters would not have
_ITERATIONS_FOR_A_STEP = 20  # that are run together
_FEW = 4  # a recurrence of so few iterations is written out
_FEW_ON_DATA = 40  # and on data alone, this many are quicker one by one than as arrays

Body = Callable[[], object]
Path = tuple[tuple[Node, bool], ...]


class Ragged(Exception):
    """A size differs between the iterations of a loop."""

    def __init__(self, loop: Loop, sizes: AnyArray) -> None:
        self.loop, self.sizes = loop, sizes


class Certain(Fault):
    """A fault that no other way of running a loop would avoid."""


@dataclass
class Nest:
    """An outermost loop, and what earlier attempts at it have shown."""

    carried: dict[Symbol, Shape | None] = field(default_factory=dict)
    # The values with which the iterations of a loop find an integer that it carries.
    counters: dict[tuple[For, Symbol], AnyArray] = field(default_factory=dict)
    states: list[tuple[For, Symbol, Node]] = field(default_factory=list)
    is_counted: bool = False
    turned: set[For] = field(default_factory=set)  # inner loops that are run iteration by iteration


class Control:
    def __init__(self, limits: Limits, intact: set[Node]) -> None:
        self.limits, self.intact = limits, intact
        self.frame: dict[Symbol, Variable] = {}
        self.effects: list[Effect] = []
        self.loop: Loop | None = None
        self.masks: list[Node] = []  # each implies those before it
        self.path: Path = ()  # the tests that make them
        self.stacking, self.nest = Stacking(intact), Nest()
        self.on_data = False  # no value in reach uses parameters
        self.in_solver = False
        self.tolerates_domain = False  # a domain error on data gives NaN, and is no fault
        self._steps, self._most_steps = 0, limits.max_elements // _ELEMENTS_FOR_A_STEP
        self._written_out: set[For] = set()

    def spend(self, steps: int) -> None:
        allowance.spend()
        self._steps += steps
        if self._steps > (most := self._most_steps):
            raise Certain(
                "limit",
                f"This takes over {most:,} steps, one after another (a fiftieth of "
                "TILEWALK_MAX_ELEMENTS). Does a loop never end? If it does, work on whole arrays.",
            )

    def checkpoint(self, assigned: Sequence[Symbol]) -> Callable[[], None]:
        """Return a function that undoes whatever is run from now on."""
        saved = {self.frame[symbol]: self.frame[symbol].saved() for symbol in assigned}
        known_effects, frame, loop = len(self.effects), self.frame, self.loop

        def restore() -> None:
            self.frame, self.loop = frame, loop
            del self.effects[known_effects:]
            for variable, before in saved.items():
                variable.restore(before)

        return restore

    @contextmanager
    def apart(self) -> Iterator[None]:
        """For a solver's function, which stands apart from the loops and conditions round it."""
        own: dict[str, object] = {"loop": None, "masks": [], "effects": [], "frame": {}}
        own |= {"in_solver": True, "on_data": False}
        before = {name: getattr(self, name) for name in own}
        vars(self).update(own)
        try:
            yield
        finally:
            vars(self).update(before)

    # Rejections.

    def reject(self, span: Span, failure: Failure) -> None:
        if failure.test.value is not None and not failure.test.value.any():
            return
        if self.masks:
            failure = failure._replace(test=failure.test & self.masks[-1])
        self.leave(Rejection(span, self.loop, failure))

    def leave(self, effect: Effect) -> None:
        if isinstance(effect, Rejection) and not effect.loop:
            failed = effect.failure.test.value
            if failed is not None:
                if not failed.any():
                    return
                if not self.tolerates_domain or effect.failure.code != "domain":
                    fault = effect.fault()
                    raise Certain(
                        fault.code, fault.message, fault.location, fault.line, fault.column
                    )
        self.effects.append(effect)

    # Sizes.

    def size(self, value: Value, what: str) -> int:
        """A number that must be the same in all the iterations that are run together."""
        if isinstance(value, Node):
            if (table := self.stacking.table(value, self.loop)) is None:
                message = f"{what} that depends on parameters or random numbers is not supported."
                raise Fault(UNDECIDED, f"{message} Use the largest, and a condition.")
            if np.unique(table).size > 1:
                raise Ragged(value.loop, np.asarray(self.stacking.table(value, value.loop)))
            value = float(table[0])
        if value != value:
            raise Fault("undefined", f"{what} uses an integer that has no value yet.")
        return int(value)

    # Conditions.

    def branch(self, test: Value, assigned: Sequence[Symbol], sides: Sequence[Body | None]) -> bool:
        """Run the first side where the test holds, and the second elsewhere.

        Returns whether the data shows that it holds anywhere.
        """
        table = self.stacking.table(test, self.loop)
        for holds, side in zip((True, False), sides, strict=True):
            if side and table is None:
                with self._masked(truth(test), holds):
                    side()
            elif side and table is not None:
                self._among((table != 0) == holds, assigned, side)
        return table is not None and bool(table.any())

    @contextmanager
    def _masked(self, test: Node, holds: bool) -> Iterator[None]:
        own = test if holds else ~test
        self.masks.append(self.masks[-1] & own if self.masks else own)
        self.path += ((test, holds),)
        try:
            yield
        finally:
            self.masks.pop()
            self.path = self.path[:-1]

    def _among(self, chosen: AnyArray, assigned: Sequence[Symbol], body: Body) -> None:
        if chosen.all():
            body()
        elif chosen.any():
            self._inside(Loop(self.loop, np.r_[0, np.cumsum(chosen)]), assigned, body)

    # Loops.

    def repeat(
        self, statement: For, start: Value, stop: Value, body: Callable[[Value], bool]
    ) -> None:
        """`body` takes the loop's variable, and returns whether the loop is known to be over."""
        ends = [self.stacking.table(end, self.loop) for end in (start, stop)]
        for end, table in zip((start, stop), ends, strict=True):
            if table is None or np.isnan(table).any():
                self.size(end if table is None else float("nan"), "A loop's limit")
        first, last = (np.asarray(end, np.int64) for end in ends)
        counts = np.maximum(last - first + 1, 0)
        most, is_even = int(counts.max()), counts.min() == counts.max()

        def in_turn() -> None:
            for step in range(most):
                self.spend(1)
                if not is_even:
                    self._among(counts > step, statement.assigned, partial(body, start + step))
                elif body(start + step):
                    return

        def together() -> None:
            check_iterations(int(counts.sum()))
            self.spend(int(counts.sum()) // _ITERATIONS_FOR_A_STEP)
            loop = Loop(self.loop, np.r_[0, np.cumsum(counts)])
            numbers = loop.variable(np.broadcast_to(first, counts.shape).ravel())

            def once() -> None:
                self._count(statement, loop)
                body(loop.row(numbers))

            try:
                self._inside(loop, statement.assigned, once, statement.summed, statement)
            except Recurrent as recurrent:
                if recurrent.variable.symbol in statement.assigned and loop.outer:
                    recurrent.loops.append(statement)
                raise

        few = _FEW_ON_DATA if self.on_data else 1
        if self.loop:
            is_short = most <= 1 or (most <= _FEW and bool(self.nest.carried))
            is_turned = statement in self.nest.turned
            (in_turn if is_turned or (is_short and (is_even or not most)) else together)()
        elif self.in_solver or statement in self._written_out or most <= few:
            in_turn()
        else:
            self._outermost(statement, most, together, in_turn)

    def _outermost(self, statement: For, count: int, together: Body, in_turn: Body) -> None:
        obstacle: Fault | None = None
        self.nest, restore = Nest(), self.checkpoint(statement.assigned)
        while True:
            self.spend(STEPS_FOR_A_NEST)
            try:
                with building(self.limits) if self.on_data else tentatively():
                    self._attempt(together, [self.frame[s] for s in statement.assigned])
                return
            except Recurrent as recurrent:
                if self.on_data:  # no scan is needed, if an inner loop holds the recurrence
                    gives_up = not recurrent.loops
                    self.nest.turned.update(recurrent.loops[-1:])
                else:
                    gives_up = count <= _FEW or not self._carry(recurrent.variable)
            except _Counted:
                gives_up = False
            except Certain:
                raise
            except Fault as fault:
                obstacle, gives_up = fault, True
            finally:
                self.stacking = Stacking(self.intact)
            restore()
            if gives_up:
                break
        # Writing a long loop out cannot make it smaller, and generated quantities can be deferred.
        hopeless = ["limit"] * (not self.on_data) + [UNDECIDED] * self.tolerates_domain
        if obstacle and obstacle.code in hopeless and count > _FEW:
            raise obstacle
        self._written_out.add(statement)
        try:
            in_turn()
        except Fault as fault:
            raise (obstacle if obstacle and fault.code == "limit" else fault) from None

    def _carry(self, variable: Variable) -> bool:
        is_new = variable.symbol not in self.nest.carried
        self.nest.carried[variable.symbol] = variable.shape
        return is_new

    def _attempt(self, together: Body, variables: Sequence[Variable]) -> None:
        known_effects = len(self.effects)
        self.nest.states.clear()
        for variable in variables:
            if variable.symbol in self.nest.carried:
                if variable.shape is None:
                    variable.take_shape(self.nest.carried[variable.symbol] or ())
                variable.hold(variable.read(None, None, self.stacking))
                variable.carried = True
        together()
        for variable in variables:
            variable.carried = False
        effects = [effect.stacked(self.stacking) for effect in self.effects[known_effects:]]
        del self.effects[known_effects:]
        for effect in effects:
            self.leave(effect)

    def _inside(
        self,
        loop: Loop,
        assigned: Sequence[Symbol],
        body: Body,
        summed: Sequence[Symbol] = (),
        statement: For | None = None,
    ) -> None:
        outer, variables = self.loop, [self.frame[symbol] for symbol in assigned]
        carried = {v: node_of(v.read(None, outer, self.stacking)) for v in variables if v.carried}
        states = {v: loop.state_like(first) for v, first in carried.items() if first.size}
        adding = [
            v for v in variables if v.symbol in summed and not v.carried and v.addends is None
        ]
        for variable in variables:
            variable.is_open = True
            variable.addends = [] if variable in adding else variable.addends
        for variable, state in states.items():
            variable.hold(state)
            if statement and variable.symbol.type.base == "int" and not state.ndim:
                self.nest.states.append((statement, variable.symbol, state))
        self.loop = loop
        self._by_size(loop, assigned, body)
        self.loop = outer
        carry = self.stacking.recurrences.carry
        lasts = {
            v: carry(state, carried[v], node_of(v.read(None, loop, self.stacking)))
            for v, state in states.items()
        }
        if outer is None:
            self.stacking.is_closed = True
            self._find_counters()
        for variable, last in lasts.items():
            variable.hold(last if outer else settled(self.stacking.last(last)))
        for variable in adding:
            for rows, places, sums in variable.sums(outer, self.stacking):
                self._add(variable, rows, places, sums)
        for variable in variables:
            if variable.home is outer:
                variable.close(self.stacking)

    def _add(self, variable: Variable, rows: AnyArray, cells: AnyArray, sums: Node) -> None:
        """Each sum is an iteration of a loop of their own, which adds it in its place."""
        counts = np.bincount(rows, minlength=self.loop.iterations if self.loop else 1)
        loop = Loop(self.loop, np.r_[0, np.cumsum(counts)])
        own = self.stacking.picked(sums, Places(np.arange(rows.size), loop))
        old = variable.read(Places(cells, loop), loop, self.stacking)
        variable.write(Places(cells, loop), settled(node_of(old) + node_of(own)), loop)

    def _by_size(self, loop: Loop, assigned: Sequence[Symbol], body: Body) -> None:
        """Run a body, once for each group of iterations in which it has the same sizes."""
        restore, groups = self.checkpoint(assigned), iterations(loop, None)
        while True:
            try:
                for number in range(groups.max() + 1):
                    self._among(groups == number, assigned, body)
                return
            except Ragged as ragged:
                if ragged.loop is not loop:
                    raise
                sizes = np.unique(ragged.sizes, return_inverse=True)[1]
                groups = np.unique(groups * sizes.size + sizes, return_inverse=True)[1]
            self.spend(STEPS_FOR_A_NEST)
            restore()

    # Counters, such as `position += size[g]`, which the data decides although a loop carries them.

    def _find_counters(self) -> None:
        nest, loops = self.nest, [(statement, symbol) for statement, symbol, _ in self.nest.states]
        if nest.is_counted:
            return
        nest.is_counted, unknown = True, set()
        for statement, symbol, state in nest.states:
            is_alone = loops.count((statement, symbol)) == 1
            if is_alone and (table := self.stacking.every(state, state.loop).value) is not None:
                nest.counters[statement, symbol] = table
            else:
                unknown.add(symbol)
        if known := {symbol for _, symbol in nest.counters} - unknown:
            nest.carried = {s: shape for s, shape in nest.carried.items() if s not in known}
            raise _Counted

    def _count(self, statement: For, loop: Loop) -> None:
        """A second attempt's iterations are among the first's, so equal numbers are the same."""
        for symbol in statement.assigned:
            table, variable = self.nest.counters.get((statement, symbol)), self.frame[symbol]
            if table is not None and len(table) == loop.iterations and variable.addends is None:
                variable.write(None, loop.row(constant(table)), self.loop)


class _Counted(Exception):
    """A nest is to be run again, now that the values of its counters are known."""


def truth(value: Value) -> Node:
    if not isinstance(value, Node):
        return as_node(bool(value))
    return value if value.boolean else not_equal(value, 0)
