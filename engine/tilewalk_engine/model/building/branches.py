"""Conditions. One that the data decides picks its branch at once. Otherwise both are read, each
under its mask, and what they assign is merged by `where`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import maths
from tilewalk_engine.graph.known import OutOfRange
from tilewalk_engine.graph.loop import added_to, running_sums
from tilewalk_engine.graph.node import Node, as_node, is_literal
from tilewalk_engine.model import values
from tilewalk_engine.model.building.scope import Deferred, Hazard, Scope
from tilewalk_engine.model.distributions.distribution import Distribution
from tilewalk_engine.model.tree import Assignment, Conditional, Repetition, Statement, flattened
from tilewalk_engine.model.values import Items, Text, Unset, Value

Side = TypeVar("Side")


def decided(test: Node, scope: Scope) -> bool | None:
    """The test's value, if it has the same one wherever it is reached."""
    if test.value is not None:
        scope.refuse_missing(test.missing)
        return bool(test.value)
    if not (open_loop := scope.open_loop):
        return None
    batching, loop = open_loop
    passed = batching.outcomes(test, loop, batching.reached(scope.conditions, loop))
    return None if passed is None or passed.any() != passed.all() else bool(passed.all())


def _each(test: Node, scope: Scope, *sides: Callable[[], Side]) -> list[Side]:
    """Read both sides. One that cannot be taken without an index fault is left out."""
    outer, found = scope.conditions, []
    for holds, side in zip((True, False), sides, strict=True):
        conditions, restore = (*outer, *_conjuncts(test, holds)), scope.saved()
        scope.conditions = conditions
        try:
            found.append(side())
        except OutOfRange as fault:
            if scope.isolated or not (holds or found):
                raise
            span = scope.span
            restore()
            loop = scope.open_loop.loop if scope.open_loop else None
            scope.hazards.append(Hazard(span.locate(fault), conditions, loop))
        finally:
            scope.conditions = outer
    return found


def _conjuncts(test: Node, holds: bool) -> list[Node]:
    """Taken apart, since the data may decide some parts and not others."""
    if test.operation == "not":
        return _conjuncts(test.arguments[0], not holds)
    if test.operation == ("and" if holds else "or"):
        return [part for each in test.arguments for part in _conjuncts(each, holds)]
    return [test if holds else ~test]


def choose(test: Node, scope: Scope, *sides: Callable[[], Value]) -> Value:
    found = _each(test, scope, *sides)
    return _merged("This", test, found[0], found[-1])


def read_both(
    conditional: Conditional, test: Node, scope: Scope, read: Callable[[Sequence[Statement]], None]
) -> None:
    """An array of which only parts are assigned needs no merging: each write has its own mask."""
    names = dict.fromkeys(
        s.name
        for s in flattened([conditional])
        if isinstance(s, Repetition) or (isinstance(s, Assignment) and not s.element)
    )

    def bound() -> Deferred:
        return {name: scope.deferred(name) for name in names if name in scope.own}

    before, under = bound(), {name: scope.bound_under.get(name, ()) for name in names}

    def side(statements: Sequence[Statement]) -> Deferred:
        read(statements)
        after = bound()
        scope.forget(names)
        scope.own |= before
        scope.bound_under |= under
        return after

    found = _each(
        test, scope, *(partial(side, s) for s in (conditional.body, conditional.otherwise))
    )
    first, second = found[0], found[-1]

    def joined(name: str) -> Value:
        subject = f"`{name[:60]}`, after the `if` on line {conditional.span.line},"
        if name not in first or name not in second:
            message = "has a value from only one branch. Give it one before, or in an `else`."
            raise Fault("unknown_name", f"{subject} {message}")
        return _merged(subject, test, first[name](), second[name]())

    scope.defer({name: partial(joined, name) for name in first | second})
    scope.bound_under |= dict.fromkeys(names, scope.conditions)


def _merged(subject: str, test: Node, first: Value, second: Value) -> Value:
    merge = partial(_merged, subject, test)
    match first, second:
        case _ if first is second:
            return first
        case Unset(), Unset():
            return first
        case Unset(), _:
            return merge(first.like(second), second)
        case _, Unset():
            return merge(first, second.like(first))
        case Items(), Items() if len(first) == len(second):
            return Items(map(merge, first, second))
        case Text(), Text() if first.labels == second.labels:
            return replace(first, codes=values.array(merge(first.codes, second.codes)))
        case Distribution(), Distribution():
            if first.family is not second.family:
                message = "is one of two kinds of distribution. Put a `~` in each branch."
                raise Fault("distribution", f"{subject} {message}")
            pairs = zip(first.arguments, second.arguments, strict=True)
            return first.given([maths.where(test, *pair) for pair in pairs])
    first, second = values.array(first), values.array(second)
    if first.shape != second.shape:
        raise Fault(
            "shapes",
            f"{subject} has the shape {first.shape} from one branch and {second.shape} from the "
            "other. Give both the same, as `zeros(...)` can.",
        )
    return _logical(test, first, second) or _summed(test, first, second)


def _logical(test: Node, first: Node, second: Node) -> Node | None:
    if not (first.boolean and second.boolean):
        return None
    for condition, own, other in ((test, first, second), (~test, second, first)):
        if is_literal(other, 0):
            return condition if is_literal(own, 1) else condition & own
    return test | second if is_literal(first, 1) else None


def _summed(test: Node, first: Node, second: Node) -> Node:
    """`where`, but a sum that both sides add to stays a sum, which needs no scan."""
    shared = set(running_sums(second))
    base = next((node for node in running_sums(first) if node in shared), None)
    if base is None or not base.recurs or base.shape != first.shape or first.boolean:
        return maths.where(test, first, second)
    return base + maths.where(test, *(added_to(base, x) or as_node(0) for x in (first, second)))
