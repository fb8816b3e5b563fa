"""Gives an expression its value."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from inspect import BoundArguments, Signature
from types import EllipsisType
from typing import TypeVar

from tilewalk_engine.common.faults import Fault, listing
from tilewalk_engine.graph import arrays, maths
from tilewalk_engine.graph.node import Node, as_node, as_number, check_shape, constant
from tilewalk_engine.model import values
from tilewalk_engine.model.building import branches
from tilewalk_engine.model.building.calling import Defined, misused
from tilewalk_engine.model.building.indexing import Written, assigned, subscript
from tilewalk_engine.model.building.scope import AlreadyReported, Scope
from tilewalk_engine.model.catalogue import CALLABLE, signature
from tilewalk_engine.model.data import as_label
from tilewalk_engine.model.distributions.distribution import Distribution
from tilewalk_engine.model.distributions.table import FAMILIES
from tilewalk_engine.model.functions import AS_WRITTEN
from tilewalk_engine.model.tree import (
    Binary,
    Built,
    Call,
    Choice,
    Comparison,
    Definition,
    Distributed,
    Expression,
    Hints,
    Indexed,
    Invalid,
    ListOf,
    Literal,
    Name,
    Slice,
    Unary,
)
from tilewalk_engine.model.values import Items, Text, Value

Kind = TypeVar("Kind")

_FOR_A_FUNCTION = {"f", "args"}  # a `values.Function`, and the `*args` that are passed on to it

_UNARY: dict[str, Callable[[Node], Node]] = {
    "negative": operator.neg,
    "positive": as_number,
    "not": lambda operand: ~_boolean(operand, "~"),
}
_BINARY: dict[str, Callable[[Node, Node], Node]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": maths.floor_divide,
    "remainder": maths.remainder,
    "power": maths.power,
    "matmul": arrays.matmul,
    "and": lambda left, right: _boolean(left, "&") & _boolean(right, "&"),
    "or": lambda left, right: _boolean(left, "|") | _boolean(right, "|"),
}
_COMPARISONS: dict[str, Callable[[Node, Node], Node]] = {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": maths.equal,
    "not_equal": maths.not_equal,
}


def _boolean(node: Node, symbol: str) -> Node:
    if not node.boolean:
        raise Fault(
            "not_boolean",
            f"`{symbol}` takes booleans only, and binds tighter than a comparison. "
            "Put each comparison in brackets, as in `(a > 0) & (b > 0)`.",
        )
    return node


def bound_call(call: Call, slots: Signature) -> BoundArguments:
    try:
        named = dict(call.keywords)
        if len(named) < len(call.keywords):
            raise TypeError("an argument is given twice")
        return slots.bind(*call.arguments, **named)
    except TypeError as error:
        raise misused(call.function, slots, str(error)) from None


def bound_arguments(call: Call) -> dict[str, Expression]:
    """Of a built-in function or distribution, by name, in the order of its signature."""
    return bound_call(call, signature(str(call.function))).arguments


def _jumps(node: Node) -> bool:
    varies = (node.varies or node.recurs) if node.loop else node.value is None
    return varies and (node.boolean or node.operation in ("floor", "remainder"))


class Evaluator:
    def __init__(self, scope: Scope, hints: Hints) -> None:
        self.scope, self.hints = scope, hints

    def value(self, expression: Expression) -> Value:
        """Of one of a statement's own expressions, as are the next few."""
        return self._evaluate(expression)

    def array(self, expression: Expression) -> Node:
        return self._as(values.array, expression)

    def items(self, expression: Expression) -> Items:
        """A list, for which a single value may stand."""
        value = self.value(expression)
        return value if isinstance(value, Items) else Items([value])

    def observed(self, statement: Distributed) -> Node:
        """Its left side, which may be text if the distribution is of categories."""

        def numbers(value: Value) -> Node:
            if isinstance(value, Text):
                return values.outcomes(value, self.distribution(statement.distribution))
            return values.array(value)

        return self._as(numbers, statement.left)

    def distribution(self, expression: Expression) -> Distribution:
        return self._as(values.distribution, expression)

    def test(self, expression: Expression) -> Node | bool:
        """A condition, or its outcome if the data decides that at once."""
        test = self._array(expression)
        with expression.span.located():
            if test.ndim:
                raise Fault(
                    "shapes",
                    f"A condition must be one value, and this has the shape {test.shape}. On "
                    "arrays, write `where(condition, a, b)`, and `(a > 0) & (b > 0)`, `|` and `~`.",
                )
            if not test.boolean and _jumps(test := maths.not_equal(self._tested(test), 0)):
                self.scope.jumps.append(test)
            outcome = branches.decided(test, self.scope)
        return test if outcome is None else outcome

    def invoke(self, call: Call) -> None:
        """A call that stands alone. One that has a value has most likely lost its `target +=`."""
        own = self.scope.own.get(call.function)
        if (self._apply(own, call) if isinstance(own, Defined) else self._call(call)) is not None:
            message = f"This call's value is not used. Write `NAME = {call.function[:60]}(...)`,"
            raise Fault("syntax", f"{message} `EXPR ~ DIST(...)` or `target += EXPR`.")

    def with_element(self, element: Indexed | Invalid, value: Node) -> Node:
        """The whole of an array, after this part of it is given a value."""
        with element.span.located():
            if isinstance(element, Invalid):
                raise self._fault(element)
            links = [element]
            while isinstance(name := links[0].target, Indexed):
                links.insert(0, name)
            whole, scope = self._array(name), self.scope
            assert isinstance(name, Name)
            # The branch in which the array was made is merged as a whole.
            own = scope.bound_under.get(name.name, ())
            conditions = [test for test in scope.conditions if test not in own]
            return assigned(whole, [*map(self._subscripts, links)], value, conditions, scope)

    def _as(self, kind: Callable[[Value], Kind], expression: Expression) -> Kind:
        try:
            return kind(self.value(expression))
        except Fault as fault:
            raise expression.span.locate(fault) from None

    def _reviewed(self, expression: Expression, value: Value) -> Value:
        """The value to go on with. A subclass sees each expression here, after its parts."""
        return value

    def _array(self, expression: Expression) -> Node:
        try:
            return values.array(self._evaluate(expression))
        except Fault as fault:
            raise expression.span.locate(fault) from None

    def _evaluate(self, expression: Expression) -> Value:
        try:
            value = self._reviewed(expression, self._dispatch(expression))
        except Fault as fault:
            raise expression.span.locate(fault) from None
        if isinstance(value, Node) and _jumps(value):
            self.scope.jumps.append(value)
        return value

    def _dispatch(self, expression: Expression) -> Value:
        match expression:
            case Name(name=name):
                found = self.scope.read(name)
                return found.mentioned(expression) if isinstance(found, Defined) else found
            case Literal(value=value):
                return value if value is None or isinstance(value, str) else as_node(value)
            case Built():
                return expression.value
            case Binary():
                return self._chain(expression)
            case Call():
                return self._call(expression)
            case Indexed(target=target):
                return subscript(self._evaluate(target), self._subscripts(expression), self.scope)
            case ListOf(items=items):
                return Items([self._evaluate(item) for item in items])
            case Unary(operator=name, operand=operand):
                return _UNARY[name](self._array(operand))
            case Comparison(operators=tests):
                operands = [self._evaluate(operand) for operand in expression.operands]
                return reduce(operator.and_, map(self._compare, tests, operands, operands[1:]))
            case Choice(if_true=first, if_false=second):
                if isinstance(test := self.test(expression.test), bool):
                    return self._evaluate(first if test else second)
                sides = (partial(self._evaluate, side) for side in (first, second))
                return branches.choose(test, self.scope, *sides)
            case Invalid():
                raise self._fault(expression)

    def _fault(self, invalid: Invalid) -> Fault:
        for operand in invalid.operands:
            self._evaluate(operand)
        hint = self.hints.function(invalid.function) if invalid.function else ""
        return Fault(invalid.code, invalid.message + hint)

    def _chain(self, expression: Binary) -> Node:
        """`a + b + c + ...` leans left without end, so it is read by a loop, not by recursion."""
        links = [expression]
        while isinstance(links[-1].left, Binary):
            links.append(links[-1].left)
        result = self._array(links[-1].left)
        for link in reversed(links):
            right = self._array(link.right)
            try:
                result = _BINARY[link.operator](result, right)
            except Fault as fault:
                raise link.operator_span.locate(fault) from None
            if link is not expression:
                result = values.array(self._reviewed(link, result))
        return result

    def _compare(self, test: str, left: Value, right: Value) -> Node:
        if test in ("equal", "not_equal"):
            if isinstance(right, Text) and isinstance(left, str):
                left, right = right, left
            if isinstance(left, Text) and isinstance(right, str | Text):
                right, left = self._codes(right, left), left.codes
        return _COMPARISONS[test](*(self._tested(values.array(side)) for side in (left, right)))

    def _tested(self, x: Node) -> Node:
        return x if self.scope.isolated else self.scope.failed_tests.marked(x)

    def _codes(self, other: str | Text, text: Text) -> Node:
        """`other` in the codes of `text`, with -1 for a label that it lacks."""
        codes = {label: float(code) for code, label in enumerate(text.labels)}
        if isinstance(other, Text):
            table = constant([codes.get(label, -1.0) for label in other.labels])
            return values.array(subscript(table, [other], self.scope))
        other = as_label(other)
        if other not in codes:
            labels = listing(repr(label[:40]) for label in text.labels)
            message = f"`{text.name}` is never {other[:40]!r}. Its labels are {labels}."
            self.scope.warn("unknown_label", message)
        return constant(codes.get(other, -1.0), ("label", text.name, other))

    def _subscripts(self, expression: Indexed) -> list[Written]:
        return [self._subscript(item) for item in expression.subscripts]

    def _subscript(self, item: Expression | Slice | EllipsisType) -> Written:
        if isinstance(item, Slice):
            return slice(*(self._evaluate(end) if end else None for end in item))
        return item if isinstance(item, EllipsisType) else self._evaluate(item)

    def _entering(self, copy: Definition, written: dict[str, Expression]) -> None:
        """A subclass sees each call of a function here, with its arguments by name."""

    def _apply(self, function: Defined, call: Call) -> Value:
        written = bound_call(call, function.signature).arguments
        given = {word: self._evaluate(argument) for word, argument in written.items()}
        copy = function.copy_for(call, call.span, spellings := function.spellings(written))
        self._entering(copy, written)
        return function.expanded(copy, given, spellings)

    def _call(self, call: Call) -> Value:
        if isinstance(own := self.scope.own.get(call.function), Defined):
            if (result := self._apply(own, call)) is None:
                raise Fault(
                    "type", f"`{own.name[:60]}` gives no value. End it with `return VALUE`."
                )
            return result
        if (name := str(call.function)) not in CALLABLE:
            if name in self.scope.broken:
                raise AlreadyReported(name)
            fix = self.hints.function(name) or (
                " The language's reference lists them, and your own `def` goes above its use."
            )
            if call.function in self.scope.own or name in self.scope.data:
                fix = " To multiply by it, write `*`; to index it, `[...]`."
            message = f"`{name[:60]}` is not a function or distribution.{fix}"
            raise Fault("unknown_function", message)
        if name == "draw" and self.scope.isolated:
            message = "A function that is given to a solver cannot `draw`."
            raise Fault("draw", f"{message} Draw the value before, and pass it in.")
        bound = bound_call(call, signature(name))
        as_written = set() if name in FAMILIES else AS_WRITTEN | _FOR_A_FUNCTION
        given = bound.arguments
        for word, written in given.items():
            read = self._evaluate if word in as_written else self._array
            given[word] = (*map(read, written),) if isinstance(written, tuple) else read(written)
        function = CALLABLE[name]
        result = function(**given) if name in FAMILIES else function(*bound.args, **bound.kwargs)
        if isinstance(result, Distribution):
            check_shape(result.shape)
        return result
