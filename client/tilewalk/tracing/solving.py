"""Solvers as nodes. The user's function is traced on variables, and becomes a `def`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any

from tilewalk.tracing import graph
from tilewalk.tracing.graph import Node, Shape
from tilewalk.tracing.merging import MOST_FORMULAS
from tilewalk.tracing.paths import Paths, recording
from tilewalk.tracing.symbol import Symbol, call_as_is, node_of, unwrap, varies


@dataclass(frozen=True)
class Solver:
    """The detail of a solver's node, whose last arguments are what its function reads from outside.

    Those include its numbers, so that the solves for each row of the data have one function.
    """

    result: Node  # built on the slots
    variables: tuple[Node, ...]
    slots: tuple[Node, ...]
    method: str  # SciPy's
    options: Mapping[str, Any]

    def with_known(self, given: Sequence[Node]) -> tuple["Solver", list[Node]]:
        """With the known values among those from outside put back in, and the others."""
        pairs = dict(zip(self.slots, given, strict=True))
        known = {slot: node for slot, node in pairs.items() if node.value is not None}
        result = graph.rewritten(self.result, lambda node: known.get(node, node), {})
        slots = tuple(slot for slot in pairs if slot not in known)
        return replace(self, result=result, slots=slots), [pairs[slot] for slot in slots]


def solver_node(
    operation: str,
    function: Callable[..., Any],
    shapes: Sequence[Shape],
    given: Sequence[Node],
    shape: Shape,
    method: str,
    options: Mapping[str, Any],
) -> Node:
    """`shapes` are those of the function's variables. Its result has that of the last."""
    depth = recording.get().solvers
    variables = [graph.shaped("variable", (), s, (depth, k)) for k, s in enumerate(shapes)]
    result = graph.reshape(_on_each_path(function, variables), shapes[-1])
    made = {variable: graph.slot(variable, k) for k, variable in enumerate(variables)}
    outside: dict[Node, Node] = {}
    slots: list[tuple[Node, Node]] = []

    def inside(node: Node) -> Node:
        if node in made or node in outside:
            return made.get(node) or outside[node]
        slots.append((node, slot := graph.slot(node, len(variables) + len(slots))))
        if (
            node.value is None
        ):  # equal numbers are kept apart, or a coincidence would make a new form
            outside[node] = slot
        return slot

    for node in graph.in_order([result]):
        if node not in made and not made.keys().isdisjoint(node.arguments):
            moving = 1 if node.operation == "take" else len(node.arguments)
            arguments = [*map(inside, node.arguments[:moving]), *node.arguments[moving:]]
            made[node] = graph.shaped(
                node.operation, arguments, node.shape, node.detail, node.boolean
            )
    body, own = inside(result), tuple(made[variable] for variable in variables)
    solver = Solver(body, own, tuple(slot for _, slot in slots), method, options)
    return graph.shaped(operation, [*given, *(node for node, _ in slots)], shape, solver)


def _on_each_path(function: Callable[..., Any], variables: Sequence[Node]) -> Node:
    """Its tests become `where`s within it, since its variables mean nothing outside."""
    current, results = recording.get(), []
    outer = current.paths
    current.paths = paths = Paths(MOST_FORMULAS, outer)
    current.solvers += 1
    try:
        while True:
            results.append(graph.as_number(node_of(function(*map(Symbol, variables)))))
            if not paths.advance(results[-1].value is None):
                return paths.join(results)
    finally:
        current.paths = outer
        current.solvers -= 1


class _Varies(BaseException):
    pass


class _NoPaths(Paths):
    def decide(self, condition: Node) -> bool:
        raise _Varies


def unless_varying(solver: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
    """What a library's solver gives, or None once it meets anything that depends on parameters."""

    def fixed(value: Any) -> Any:
        if varies(value):
            raise _Varies
        return value

    def guarded(given: Any) -> Any:
        if not callable(given) or isinstance(unwrap(given), type):
            return fixed(given)
        return wraps(given)(lambda *own, **named: unwrap(fixed(given(*own, **named))))

    current = recording.get()
    outer, current.paths = current.paths, _NoPaths(0)
    try:
        named = {word: guarded(value) for word, value in options.items()}
        return call_as_is(solver, [*map(guarded, args)], named)
    except _Varies:
        return None
    finally:
        current.paths = outer
