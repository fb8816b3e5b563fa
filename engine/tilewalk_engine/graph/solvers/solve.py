"""What the solvers share: their tolerances, and a gradient that comes from a rule of their own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from tilewalk_engine.common.array_types import AnyArray, Shape
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.gradient.reverse import value_and_gradient
from tilewalk_engine.graph.node import (
    Node,
    as_number,
    broadcast_shape,
    constant,
    in_order,
    make,
    remade,
)
from tilewalk_engine.graph.operation import ELEMENTWISE
from tilewalk_engine.graph.operations.backward import Backward
from tilewalk_engine.graph.solvers.control import Map, for_all, for_each
from tilewalk_engine.graph.solvers.subgraph import (
    Subgraph,
    closed,
    dependents,
    placeholder,
    with_scanned,
)
from tilewalk_engine.graph.work import PER_SECOND

_MOST_UNROLLED_ROWS = 8  # of a Jacobian; more are a loop, which compiles sooner and runs slower
_FEW_STEPS, _CALLS_IN_A_STEP = 1000, 10
_MOST_WORK_ON_DATA = 3 * PER_SECOND
_DEEPEST = 3  # solvers within solvers: each multiplies the bound on the work


@dataclass(frozen=True)
class Settings:
    rtol: float
    atol: float | AnyArray
    max_steps: int
    stiff: bool = False
    line: int = 0  # of the model, for the report of a failure
    advice: str = ""  # for that report, in the words of a language other than `.tw`


@dataclass(frozen=True, eq=False)
class Solve(Map):
    """A solver's whole work, for each row of its arguments. Where it fails, it gives NaN."""

    name: str
    settings: Settings
    depth: int
    most_work: int  # roughly, for one row that takes all its steps
    active: tuple[int, ...]  # the places of the arguments that change with the parameters
    # From the inputs and the result: along a further axis, the result's derivatives with respect to
    # each element of the active inputs.
    rule: Callable[[Sequence[Node], Node, tuple[int, ...]], Node]
    # An input whose elements each change just their own row of the result. It has one column.
    diagonal: int | None = None

    def on(self, arguments: Sequence[Node]) -> Node:
        if all(argument.value is not None for argument in arguments):  # it is solved at once
            rows = max(argument.shape[0] for argument in arguments)
            if rows * self.most_work > _MOST_WORK_ON_DATA:
                raise Fault(
                    "limit",
                    f"`{self.name}` of data alone is computed at submission, and this could take "
                    "too long. Lower `max_steps=`, or compute it before you send the data.",
                )
        return super().on(arguments)

    @cached_property
    def _derivatives(self) -> Map:
        inputs, result = self.body.inputs, placeholder(self.body.output.shape)
        return Map(
            Subgraph((*inputs, result), self.rule(inputs, result, self.active)), self.may_be_long
        )

    def adjoint(self, back: Backward) -> Node | None:
        if back.place not in self.active:
            return None
        node, argument = back.node, back.node.arguments[back.place]
        widths = [1 if k == self.diagonal else self.body.inputs[k].size for k in self.active]
        number = self.active.index(back.place)
        first = list(accumulate(widths, initial=0))[number]
        derivatives = self._derivatives.on([*node.arguments, node])
        terms = back.times(arrays.reshape(back.whole, (*node.shape, 1)), derivatives)
        axes = tuple(range(1 + (back.place == self.diagonal), node.ndim))
        sums = arrays.reduce("add", arrays.broadcast_to(terms, derivatives.shape), axes)
        own = arrays.along(sums, sums.ndim - 1, slice(first, first + widths[number]))
        if argument.shape[0] < node.shape[0]:
            own = arrays.reduce("add", own, 0)
        return arrays.reshape(own, argument.shape)


def solved(
    name: str,
    function: Subgraph,
    settings: Settings,
    arguments: Sequence[Node],
    solver: Callable[[Sequence[Node]], Node],
    rule: Callable[[Sequence[Node], Node, tuple[int, ...]], Node],
    diagonal: int | None = None,
) -> Node:
    """`function` is the user's, and `solver` makes a row of the result from a row of each."""
    inner = solves_in([function.output])
    if (depth := 1 + max((solve.depth for solve in inner), default=0)) > _DEEPEST:
        raise Fault("limit", f"Solvers may be nested {_DEEPEST} deep at most. Tabulate one first.")
    inputs = tuple(placeholder(argument.shape[1:], argument.boolean) for argument in arguments)
    active = tuple(place for place, argument in enumerate(arguments) if _is_active(argument))
    body, is_long = Subgraph(inputs, solver(inputs)), depth > 1 or settings.max_steps > _FEW_STEPS
    most = settings.max_steps * _CALLS_IN_A_STEP * (function.work + sum(s.most_work for s in inner))
    return Solve(body, is_long, name, settings, depth, most, active, rule, diagonal).on(arguments)


def solves_in(outputs: Sequence[Node]) -> list[Solve]:
    """The outermost ones."""
    details = (node.detail for node in with_scanned(in_order(outputs)))
    return list(dict.fromkeys(detail for detail in details if isinstance(detail, Solve)))


def _is_active(node: Node) -> bool:
    return not node.boolean and ((node.varies or node.recurs) if node.loop else node.value is None)


def jacobian(function: Subgraph, places: Sequence[int]) -> Subgraph:
    """It has a row for each element of the output, and a column for each of those inputs'."""
    output, sources = arrays.flatten(function.output), [function.inputs[k] for k in places]

    def row(weights: Node) -> Node:
        _, gradients = value_and_gradient(output, sources, weights)
        return arrays.concatenate([arrays.flatten(gradient) for gradient in gradients])

    if output.size > _MOST_UNROLLED_ROWS:
        return Subgraph(function.inputs, for_each(row, identity(output.size)))
    return Subgraph(function.inputs, arrays.stack([row(constant(e)) for e in np.eye(output.size)]))


def identity(size: int) -> Node:
    numbers = constant(np.arange(size, dtype=float))
    return as_number(make("equal", arrays.reshape(numbers, (size, 1)), numbers))


def between_limits(
    f: Callable[[Node], Node], low: Node, high: Node
) -> tuple[Subgraph, list[Node], Shape]:
    """Split a problem in one unknown into one for each element of `f(x)`, `low` and `high`.

    Return one element's function of x and further inputs; the arguments, with a row for each
    element, which are the limits and then those inputs; and the shape of the whole.
    """
    x = placeholder()
    whole = as_number(f(x))
    shape = broadcast_shape(whole.shape, low.shape, high.shape)
    inside, rows = dependents([x], whole), dict[Node, Node]()
    elements: dict[Node, Node] = {}

    def spread(node: Node) -> Node:
        return arrays.flatten(node if node.size == 1 else arrays.broadcast_to(node, shape))

    def element(node: Node) -> Node:
        if node.size == 1:
            return arrays.reshape(node, ())
        if node not in elements:
            elements[node] = rows[node] = placeholder((), node.boolean)
        return elements[node]

    for node in (node for node in inside if node.size > 1 and _fits(node.shape, shape)):
        first, *rest = node.arguments
        if node.operation in ELEMENTWISE:
            elements[node] = remade(node, map(element, node.arguments))
        elif node.operation in ("search", "gather") and first.ndim == 1:
            elements[node] = remade(node, [first, element(rest[0])])
        elif node.operation == "take" and first.size == 1:
            elements[node] = element(first)
        else:
            place = element(constant(np.arange(node.size, dtype=float).reshape(node.shape)))
            picked = make("gather", arrays.flatten(as_number(node)), place)
            elements[node] = picked > 0 if node.boolean else picked
    output = element(whole)
    needed = {a for node in dependents([x, *rows.values()], output) for a in node.arguments}
    rows = {node: row for node, row in rows.items() if row in needed or row is output}
    function, captured = closed([x, *rows.values()], output)
    limits = [spread(as_number(limit)) for limit in (low, high)]
    return function, [*limits, *map(spread, rows), *map(for_all, captured)], shape


def _fits(shape: Shape, whole: Shape) -> bool:
    pairs = zip(shape[::-1], whole[::-1], strict=False)
    return len(shape) <= len(whole) and all(size in (1, other) for size, other in pairs)
