"""Takes a traced density apart into box bounds, and what is left of it within them."""

from dataclasses import dataclass

import numpy as np

from tilewalk.tracing import graph
from tilewalk.tracing.graph import IMPOSSIBLE, TRUE, UNDEFINED, Array, Node, apply, constant
from tilewalk.tracing.meanings import COMPARISONS, ELEMENTWISE

Facts = dict[Node, bool]  # every element of each test has that outcome


@dataclass(frozen=True)
class Parts:
    low: Array
    high: Array
    density: Node  # within those bounds


def is_rejection(node: Node) -> bool:
    """The sampler rejects NaN as it does -inf."""
    return node.value is not None and not node.shape and not node.value > -np.inf


def _is_positive(node: Node) -> bool:
    return node.value is not None and bool(np.all(node.value > 0))


def carriers(node: Node) -> tuple[Node, ...]:
    """The arguments through which a rejection reaches this node."""
    operation, arguments = node.operation, node.arguments
    if operation in ("+", "sum", "list", "reshape", "concatenate"):
        return arguments
    if operation in ("index", "take") and node.size == arguments[0].size == 1:
        return arguments[:1]
    if operation == "where":
        return arguments[1:]
    if operation == "-" or (operation in ("*", "/") and _is_positive(arguments[1])):
        return arguments[:1]
    return arguments[1:] if operation == "*" and _is_positive(arguments[0]) else ()


def _both(*groups: Facts | None) -> Facts | None:
    """None stands for facts that cannot all hold."""
    if None in groups:
        return None
    largest, *others = sorted(filter(None, groups), key=len, reverse=True) or [{}]
    joined = dict(largest) if others else largest
    for facts in others:
        if any(joined.setdefault(test, outcome) != outcome for test, outcome in facts.items()):
            return None
    return joined


def _needed(root: Node) -> Facts | None:
    """What must hold for no element of `root` to be -inf or NaN."""
    needs: dict[Node, Facts | None] = {}
    for node in graph.in_order([root]):
        if node.operation != "where":
            needs[node] = None if is_rejection(node) else _both(*map(needs.get, carriers(node)))
            continue
        test, *branches = node.arguments
        if test.shape and not any(map(is_rejection, branches)):
            needs[node] = {}  # its elements may go different ways
            continue
        yes, no = (
            _both(needs[branch], _implied(test, outcome, needs))
            for branch, outcome in zip(branches, (True, False), strict=True)
        )
        if yes is None or no is None:
            needs[node] = no if yes is None else yes
        else:
            needs[node] = {fact: holds for fact, holds in yes.items() if no.get(fact) == holds}
    return needs[root]


def _implied(test: Node, outcome: bool, needs: dict[Node, Facts | None]) -> Facts | None:
    found: list[Facts | None] = []
    waiting = [(test, outcome)]
    while waiting:
        test, outcome = waiting.pop()
        operation, arguments = test.operation, test.arguments
        if operation == "~":
            waiting.append((arguments[0], not outcome))
        elif operation == "list" or operation == ("&" if outcome else "|"):
            waiting.extend((argument, outcome) for argument in reversed(arguments))
        elif not outcome and (counted := _any_of(test)):
            waiting.append((counted, False))
        elif test.value is not None:
            found.append({} if np.all(test.value == outcome) else None)
        else:
            finite = _said_finite(test, outcome)
            found += [{test: outcome}, needs[finite] if finite else {}]
    return _both(*found)


def _any_of(test: Node) -> Node | None:
    """`any(x)` is traced as `sum(where(x, 1, 0)) > 0`."""
    if test.operation == ">" and test.arguments[1] is graph.ZERO:
        total = test.arguments[0]
        if total.operation == "sum" and total.arguments[0].operation == "where":
            counted, *numbers = total.arguments[0].arguments
            if set(numbers) == {graph.ONE, graph.ZERO}:
                return counted if numbers[0] is graph.ONE else apply("~", counted)
    return None


def _said_finite(test: Node, outcome: bool) -> Node | None:
    """The subject of a guard such as `if not np.isfinite(x)` or `if x == -np.inf`."""
    if test.operation not in COMPARISONS:
        return None
    subject, limit = test.arguments
    if subject.operation == "abs" and limit.equals(np.inf):
        is_guard = (test.operation, outcome) in {("<", True), ("==", False)}
        return subject.arguments[0] if is_guard else None
    passes = {(">", True), ("!=", True), ("==", False), ("<=", False)}
    return subject if limit is IMPOSSIBLE and (test.operation, outcome) in passes else None


def _element(node: Node, shape: graph.Shape, place: int, depth: int = 3) -> Node:
    place = int(np.broadcast_to(np.arange(node.size).reshape(node.shape), shape).flat[place])
    if node.operation in ELEMENTWISE and node.shape and node.value is None and depth:
        parts = (_element(part, node.shape, place, depth - 1) for part in node.arguments)
        return apply(node.operation, *parts)
    return graph.element(node, place)


def ruled_out(test: Node) -> list[Node]:
    """The tests of single parameters that fail if this one, such as `any(theta > high)`, does."""
    counted = _any_of(test)
    if counted is None or not any(part.operation == "parameters" for part in counted.arguments):
        return []
    return [_element(counted, counted.shape, place) for place in range(counted.size)]


def is_never(test: Node) -> bool:
    """As when code clips a value to limits that are infinite."""
    limit = {">": np.inf, "<": -np.inf}.get(test.operation)
    return limit is not None and test.arguments[1].equals(limit)


def tighten(test: Node, outcome: bool, theta: Node, low: Array, high: Array) -> bool:
    """Apply a test of one number if it is a bound, and say whether it was."""
    if test.operation not in ("<", "<=", ">", ">="):
        return False
    (subject, limit), is_upper = test.arguments, ("<" in test.operation) == outcome
    if subject.value is not None:
        subject, limit, is_upper = limit, subject, not is_upper
    if limit.value is None or np.isnan(limit.value):
        return False
    least, most = (-np.inf, float(limit.value)) if is_upper else (float(limit.value), np.inf)
    if subject.operation == "abs" and is_upper:
        subject, least = subject.arguments[0], -most
    if subject.operation == "-" and (centre := subject.arguments[1].value) is not None:
        subject, least, most = subject.arguments[0], least + float(centre), most + float(centre)
    if subject.operation != "index" or subject.arguments[0] is not theta:
        return False
    low[subject.detail] = max(low[subject.detail], least)
    high[subject.detail] = min(high[subject.detail], most)
    return True


def take_apart(density: Node, theta: Node, names: dict[Node, str]) -> Parts:
    low, high = np.full(theta.size, -np.inf), np.full(theta.size, np.inf)
    while True:  # with some bounds out of the way, others may come to light
        before = np.array([low, high])
        density = _without_bounds(density, theta, low, high, names)
        if np.array_equal(before, [low, high]):
            return Parts(low, high, density)


def _without_bounds(
    density: Node, theta: Node, low: Array, high: Array, names: dict[Node, str]
) -> Node:
    if (outcomes := _needed(density)) is None:
        return UNDEFINED
    made: dict[Node, Node] = {}  # each node, given that the facts hold
    tests: dict[Node, Node] = {}  # each fact's test, given those inside it
    for node in graph.in_order([density, *outcomes]):
        made[node] = new = graph.remade(node, [made[argument] for argument in node.arguments])
        if node in outcomes:
            tests[node], made[node] = new, constant(np.full(node.shape, outcomes[node]))
        elif new.operation == "where" and (known := new.arguments[0].value) is not None:
            is_settled, branch = known.all() or not known.any(), 1 if known.all() else 2
            made[node] = graph.broadcast(new.arguments[branch], new.shape) if is_settled else new
        if node in names and made[node].value is None:
            names.setdefault(made[node], names[node])
    allowed = TRUE
    for node, outcome in outcomes.items():
        test = tests[node]
        places = range(test.size if test.size <= theta.size else 0)
        cells = [_element(test, test.shape, place) for place in places]
        absorbed = [tighten(cell, outcome, theta, low, high) for cell in cells]
        if absorbed and all(absorbed):
            continue
        failed = apply("~", test) if outcome else test
        if failed.shape:
            failed = apply(">", graph.call("sum", failed), graph.ZERO)
        allowed = apply("&", allowed, apply("~", failed))
    if allowed.value is None:
        names.setdefault(allowed, "allowed")
    return apply("where", allowed, made[density], IMPOSSIBLE)
