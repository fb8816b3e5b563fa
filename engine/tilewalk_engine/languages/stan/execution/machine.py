"""Runs statements and evaluates expressions."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tilewalk_engine.common.array_types import Shape
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.maths import where
from tilewalk_engine.graph.node import Node, as_node, building, check_shape
from tilewalk_engine.languages.stan import syntax
from tilewalk_engine.languages.stan.execution.control import (
    STEPS_FOR_A_NEST,
    UNDECIDED,
    Control,
)
from tilewalk_engine.languages.stan.execution.densities import Densities
from tilewalk_engine.languages.stan.execution.effects import Added, Rejection, unless_rejected
from tilewalk_engine.languages.stan.execution.indexing import (
    Selection,
    gathered,
    known_place,
    range_of,
    scattered,
    select,
)
from tilewalk_engine.languages.stan.execution.ragged import Summation, summation_of
from tilewalk_engine.languages.stan.execution.randomness import Randomness
from tilewalk_engine.languages.stan.execution.values import (
    Value,
    node_of,
    settled,
    shape_of,
    undefined,
)
from tilewalk_engine.languages.stan.execution.variables import Recurrent, Variable
from tilewalk_engine.languages.stan.library.requirements import Failure, collecting, size_fault
from tilewalk_engine.languages.stan.library.table import Callback, Scored
from tilewalk_engine.languages.stan.syntax import Expression, Index, Statement, Symbol
from tilewalk_engine.languages.stan.types import REAL
from tilewalk_engine.model.tree import Span

_STEPS_FOR_A_CALL = 15  # that works on nodes
_ELEMENTS_FOR_A_STEP = 1_000
_DEEPEST_CALLS = 40
_MOST_LENGTHS = 3  # of a sum, for each of which the body round it is compiled
_NUMBERS = {float, np.float64}
_MEASURES = ("size", "num_elements", "rows", "cols", "dims")


class Machine(Control):
    def __init__(
        self, limits: Limits, intact: set[Node], run_open_ended: Callable[..., None]
    ) -> None:
        super().__init__(limits, intact)
        self.run_open_ended = run_open_ended
        self.randomness = Randomness()
        self.densities = Densities(intact)
        self._results: dict[Expression, Symbol] = {}
        self._summations: dict[Expression, Summation | None] = {}
        self._depth = 0
        self.jacobians: Sequence[Node] = ()  # of the parameters' transforms

    # Statements.

    def run(self, statement: Statement) -> None:
        self.spend(1)
        try:
            _STATEMENTS[type(statement)](self, statement)
        except Fault as fault:
            raise statement.span.locate(fault) from None

    def shape(self, declaration: syntax.Declare) -> Shape | None:
        if declaration.sizes is None:
            return self.nest.carried.get(declaration.symbol) if self.loop else None
        shape = tuple(self.size(self.value(size), "A size") for size in declaration.sizes)
        if min(shape, default=0) < 0:
            raise size_fault(f"A size of `{declaration.symbol.name}` is {min(shape)}, below 0.")
        check_shape(shape)
        return shape

    def bind(self, symbol: Symbol, shape: Shape | None, value: Value | None = None) -> Variable:
        carried = bool(self.loop) and symbol in self.nest.carried
        if carried and shape is None:
            shape = self.nest.carried[symbol]
        variable = Variable(symbol, shape, self.loop, len(self.masks), carried=carried)
        if value is not None:
            variable.hold(value)
        self.frame[symbol] = variable
        return variable

    def _declare(self, statement: syntax.Declare) -> None:
        self.bind(statement.symbol, self.shape(statement))

    def _block(self, block: syntax.Block) -> None:
        for statement in block.body:
            self.run(statement)

    def _if(self, statement: syntax.If) -> None:
        test = self.value(statement.test)
        if isinstance(test, Node):
            sides = [
                partial(self.run, s) if s else None for s in (statement.then, statement.otherwise)
            ]
            self.branch(test, statement.assigned, sides)
        elif side := statement.then if test else statement.otherwise:
            self.run(side)

    def _for(self, statement: syntax.For) -> None:
        def body(number: Value) -> bool:
            self.bind(statement.symbol, (), number)
            self.run(statement.body)
            return not self.loop and any(self.frame[f].whole == 1 for f in statement.ends)

        ends = self.value(statement.start), self.value(statement.stop)
        if any(map(self._is_open_ended, ends)):
            self.run_open_ended(self, statement, *ends)
        else:
            self.repeat(statement, *ends, body)

    def _is_open_ended(self, end: Value) -> bool:
        """Whether parameters decide it, in the density. Generated quantities have another way."""
        is_free = isinstance(end, Node) and (end.varies if end.loop else end.value is None)
        return is_free and not self.tolerates_domain

    def _while(self, statement: syntax.While) -> None:
        while isinstance(test := self.value(statement.test), Node) or test:
            if not isinstance(test, Node):
                self.run(statement.body)
            elif self._is_open_ended(test):
                self.run_open_ended(self, statement, test)
                return
            elif self.stacking.table(test, self.loop) is None:
                raise Fault(UNDECIDED, "The data does not decide the test of this `while`.")
            elif not self.branch(
                test, statement.assigned, [partial(self.run, statement.body), None]
            ):
                return
            else:
                self.spend(STEPS_FOR_A_NEST)

    def _reject(self, statement: syntax.Reject) -> None:
        pieces = (p if isinstance(p, str) else _shown(self.value(p)) for p in statement.pieces)
        message = f'The program rejects: "{"".join(pieces)[:300]}"'
        self.reject(statement.span, Failure(as_node(True), message))

    def _evaluate(self, statement: syntax.Evaluate) -> None:
        self.value(statement.call)

    def _increment(self, statement: syntax.Increment) -> None:
        if summation := self._ragged(statement.value):
            self.run(summation.loop(replace(statement, value=summation.term)))
            return
        value, span = node_of(self.value(statement.value)), statement.span
        if self.masks and statement.drops_constants:
            self.densities.note_dropped(span, value, self.path)
        if self.masks or statement.is_jacobian:
            value = where(self.masks[-1], value, 0) if self.masks else value
            self.leave(Added(span, self.loop, value, statement.is_jacobian))
            return
        densities, rest = self.densities.split(value)
        for each in densities:
            self.leave(replace(each, loop=self.loop))
        for each_value in rest:
            self.leave(Added(span, self.loop, each_value))

    def _ragged(self, call: Expression) -> Summation | None:
        """A sum as a loop, if it has too many lengths to compile for each."""
        if not self.loop or not isinstance(call, syntax.Apply):
            return None
        if call not in self._summations:
            self._summations[call] = summation_of(call)
        if not (summation := self._summations[call]):
            return None
        lengths = self.stacking.table(self.value(summation.lengths[0]), self.loop)
        return (
            summation if lengths is not None and np.unique(lengths).size > _MOST_LENGTHS else None
        )

    def _summed(self, summation: Summation) -> Value:
        term = summation.term
        total = self.bind(self._results.setdefault(term, Symbol("sum", term.type)), (), 0.0)
        self.run(summation.loop(syntax.Assign(term.span, total.symbol, term, adds=True)))
        return total.read(None, self.loop, self.stacking)

    def _assign(self, statement: syntax.Assign) -> None:
        variable, value = self.frame[statement.symbol], self.value(statement.value)
        indices = (
            self._indices(variable.shape or (), statement.indices) if statement.indices else []
        )
        if isinstance(value, float) and self._is_at_hand(variable):
            old = variable.whole if statement.adds else 0.0
            if not variable.shape and isinstance(old, float):
                variable.shape = ()
                variable.hold(old + value if statement.adds else value)
                return
            place = known_place(variable.shape or (), indices)
            if place and (numbers := variable.numbers()) is not None:
                numbers[place] = numbers[place] + value if statement.adds else value
                return
        self.spend(_STEPS_FOR_A_CALL)
        with building(self.limits) if self.on_data and not self.loop else nullcontext():
            self.store(statement.span, variable, indices, value, adds=statement.adds)

    def _is_at_hand(self, variable: Variable) -> bool:
        return variable.home is self.loop and variable.masks == len(self.masks)

    def store(
        self,
        span: Span,
        variable: Variable,
        indices: list[Value | None],
        value: Value,
        *,
        adds: bool,
    ) -> None:
        name, own = f"`{variable.symbol.name}`", shape_of(value)
        is_empty = not variable.size and not indices and not adds and self._is_at_hand(variable)
        if variable.shape is None or is_empty:  # Stan lets an empty variable grow
            variable.take_shape(own)
        shape = variable.shape or ()
        chosen = select(self, span, name, shape, indices) if indices else None
        places, moving, wanted = chosen or (None, None, shape)
        if own != wanted:
            if own or not adds:
                sizes = (" by ".join(map(str, each)) for each in (own, wanted))
                raise size_fault(
                    "A value of size {} does not fit a place of size {} in {}.".format(*sizes, name)
                )
            value = settled(arrays.broadcast_to(node_of(value), wanted))
        mask = self.masks[-1] if len(self.masks) > variable.masks else None
        if variable.addends is not None and self.loop:
            if moving or (places and places.repeats()):  # of equal places, only the last is added
                raise Recurrent(variable)
            variable.add_later(places, where(mask, node_of(value), 0) if mask else value, self.loop)
            return
        if adds or mask or moving:
            block = node_of(variable.read(places, self.loop, self.stacking))
            old, new = gathered(block, moving) if moving else block, node_of(value)
            if adds:
                new = old + (where(mask, new, 0) if mask else new)
            elif mask:
                new = where(mask, new, old)
            value = settled(scattered(block, moving, new) if moving else new)
        variable.write(places, value, self.loop)

    # Expressions.

    def value(self, expression: Expression) -> Value:
        try:
            return _EXPRESSIONS[type(expression)](self, expression)
        except Fault as fault:
            raise expression.span.locate(fault) from None

    def _number(self, number: syntax.Number) -> Value:
        return number.value

    def _read(self, read: syntax.Read) -> Value:
        variable = self.frame[read.symbol]
        if isinstance(variable.whole, float) and not variable.is_open:
            return variable.whole
        return variable.read(None, self.loop, self.stacking)

    def _apply(self, whole: syntax.Apply) -> Value:
        links = [whole]  # a long sum leans left without end
        given: list[Any] = []
        while True:
            first = next(iter(links[-1].arguments), None)
            if self.loop and (summation := self._ragged(links[-1])):
                given = [self._summed(summation)]
                links.pop()
            elif isinstance(first, syntax.Apply):
                links.append(first)
                continue
            elif isinstance(first, syntax.Read) and links[-1].function.name in _MEASURES:
                given = [undefined(self.frame[first.symbol].shape or ())]  # which reads no element
            break
        for link in reversed(links):
            for argument in link.arguments[len(given) :]:
                given.append(self.value(argument))
            if (quick := link.function.on_numbers) and (kinds := {*map(type, given)}) <= _NUMBERS:
                given = [np.float64(quick(*given)) if np.float64 in kinds else float(quick(*given))]
                continue
            with link.span.located():
                given = [self._build(link, given)]
        result: Value = given[0]
        return result

    def _build(self, call: syntax.Apply, given: list[Any]) -> Value:
        function = call.function
        for place, pattern in enumerate(function.patterns):
            if pattern == "size":
                given[place] = self.size(given[place], f"A size for `{function.name}`")
        is_random = function.name.endswith("_rng")
        is_known = not any(isinstance(each, Node) or callable(each) for each in given)
        is_apart = is_known and not (is_random and (self.loop or not self.on_data))
        drawing = self.randomness.drawing(self) if is_random else nullcontext()
        with (
            building(self.limits) if is_apart else nullcontext(),
            collecting() as failures,
            drawing,
        ):
            nodes = [x if isinstance(x, int) or callable(x) else node_of(x) for x in given]
            built = function.build(*nodes)
            if isinstance(built, Scored):
                built = self.densities.total(call, built)
        for failure in failures:
            self.reject(call.span, failure)
        result = settled(built)
        self.spend(
            _STEPS_FOR_A_CALL + is_apart * math.prod(shape_of(result)) // _ELEMENTS_FOR_A_STEP
        )
        return result

    def _indices(self, shape: Shape, indices: Sequence[Index]) -> list[Value | None]:
        return [
            self._range(size, index) if isinstance(index, tuple) else self.value(index)
            for size, index in zip(shape, indices, strict=False)
        ]

    def _range(self, size: int, index: syntax.Range) -> Value | None:
        parts = (self.value(part) if part else None for part in index)
        return range_of(self, size, *parts) if any(index) else None

    def _indexed(self, indexed: syntax.Indexed) -> Value:
        target = indexed.target
        if isinstance(target, syntax.Read):
            variable, name = self.frame[target.symbol], f"`{target.symbol.name}`"
        else:
            value, name = self.value(target), "this"
            variable = Variable(
                Symbol("", target.type), shape_of(value), self.loop, 0, carried=False
            )
            variable.hold(value)
        indices = self._indices(variable.shape or (), indexed.indices)
        numbers = None if variable.is_open else variable.whole
        if isinstance(numbers, np.ndarray) and (place := known_place(numbers.shape, indices)):
            return np.float64(numbers[place])
        self.spend(_STEPS_FOR_A_CALL)
        chosen: Selection = select(self, indexed.span, name, variable.shape or (), indices)
        block = variable.read(chosen.places, self.loop, self.stacking)
        return settled(gathered(node_of(block), chosen.moving)) if chosen.moving else block

    def _conditional(self, conditional: syntax.Conditional) -> Value:
        test, sides = self.value(conditional.test), (conditional.if_true, conditional.if_false)
        if not isinstance(test, Node):
            return self.value(sides[not test])
        symbol = self._results.setdefault(conditional, Symbol("?:", conditional.type))
        variable = self.bind(symbol, None)

        def side(expression: Expression) -> None:
            self.store(expression.span, variable, [], self.value(expression), adds=False)

        self.branch(test, [symbol], [partial(side, each) for each in sides])
        return variable.read(None, self.loop, self.stacking)

    def _after(self, after: syntax.After) -> Value:
        for statement in after.before:
            self.run(statement)
        return self.value(after.value)

    def _target(self, _: syntax.Target) -> Value:
        if self.loop or self.in_solver:
            raise Fault("unsupported", "`target()` cannot be read in this loop.")
        terms = (effect.term() for effect in self.effects if not isinstance(effect, Rejection))
        return settled(arrays.add_all([*self.jacobians, *map(arrays.total, terms)]))

    def _call(self, call: syntax.Call) -> Value:
        results = self._invoke(call.definition, [self.value(each) for each in call.arguments])
        for symbol, value in zip(call.into, results, strict=False):
            self.bind(symbol, shape_of(value), value)
        return results[0]

    def _invoke(self, definition: syntax.Definition, given: Sequence[Value]) -> list[Value]:
        """Returns the leaves of its result."""
        if self._depth == _DEEPEST_CALLS:
            message = (
                f"Functions are called over {_DEEPEST_CALLS} deep. Write the recursion as a loop."
            )
            raise Fault("limit", message)
        assert definition.body is not None
        before = self.frame, self.on_data
        is_known = not any(isinstance(each, Node) for each in given)
        is_plain = not (self.loop or self.masks or self.tolerates_domain)
        self.frame, self._depth = {}, self._depth + 1
        self.on_data |= is_known and is_plain and definition.is_pure
        try:
            for symbol, value in zip(definition.inputs, given, strict=True):
                self.bind(symbol, shape_of(value), value)
            results = [self.bind(leaf, None) for leaf in definition.result.leaves]
            self.run(definition.body)
            if results[0].shape is None and definition.result.type.base != "void":
                return [self._unreturned(definition)]
            return [result.read(None, self.loop, self.stacking) for result in results]
        finally:
            (self.frame, self.on_data), self._depth = before, self._depth - 1

    def _unreturned(self, definition: syntax.Definition) -> Value:
        """As it may be in a branch that only rejects."""
        message = f"`{definition.name}` ends without returning a value"
        if not REAL.takes(definition.result.type) or not definition.body:
            raise Fault("type", f"{message}.")
        self.reject(definition.body.span, Failure(as_node(True), message))
        return math.nan

    def _reference(self, reference: syntax.Reference) -> Any:
        return Callback(partial(self._called_back, reference.definition), reference.span.line)

    def _called_back(self, definition: syntax.Definition, *given: Node) -> Node:
        with self.apart():
            (result,) = self._invoke(definition, [settled(node) for node in given])
            return unless_rejected(node_of(result), self.effects)


def _shown(value: Value) -> str:
    if isinstance(value, Node):
        return "..."
    return f"{value:g}" if isinstance(value, float) else np.array2string(value, threshold=10)


_STATEMENTS: dict[type, Callable[[Machine, Any], None]] = {
    syntax.Declare: Machine._declare,
    syntax.Assign: Machine._assign,
    syntax.Increment: Machine._increment,
    syntax.Evaluate: Machine._evaluate,
    syntax.Reject: Machine._reject,
    syntax.Block: Machine._block,
    syntax.If: Machine._if,
    syntax.For: Machine._for,
    syntax.While: Machine._while,
}
_EXPRESSIONS: dict[type, Callable[[Machine, Any], Value]] = {
    syntax.Number: Machine._number,
    syntax.Read: Machine._read,
    syntax.Apply: Machine._apply,
    syntax.Indexed: Machine._indexed,
    syntax.Conditional: Machine._conditional,
    syntax.After: Machine._after,
    syntax.Target: Machine._target,
    syntax.Call: Machine._call,
    syntax.Reference: Machine._reference,
}
