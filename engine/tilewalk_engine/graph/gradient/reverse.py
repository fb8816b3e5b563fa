"""The gradient of a single number, which means something only where that number is finite.

A branch that is not taken has a cotangent of 0, and may hold NaN or infinity, so that a plain
product would be NaN. A guard on every product would slow the loops over the data. But most nodes
are *exposed*: only strict operations lead from them to the output, so they are finite if it is.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.gradient.cotangents import Cotangents, factors, product, scaled, summed
from tilewalk_engine.graph.loop import Carried, carry
from tilewalk_engine.graph.maths import equal, where
from tilewalk_engine.graph.node import Node, as_node, in_order, remade
from tilewalk_engine.graph.operation import ELEMENTWISE, STRUCTURAL
from tilewalk_engine.graph.operations.backward import Backward
from tilewalk_engine.graph.rewriting import expanded, rewrite
from tilewalk_engine.graph.scan import Scan, body_of, result, scan_for, scan_node, substituted

_KEEP_FINITE = {"add", "subtract", "negative", "reshape", "take"}


def value_and_gradient(
    output: Node, sources: Sequence[Node], weights: Node | None = None
) -> tuple[Node, list[Node]]:
    """Return the output again, and the gradient of its sum with respect to each source.

    The two share their work. Sources may be any nodes outside loops: what they are made of is then
    held fixed. `weights`, which multiply the output's elements, must be finite.
    """
    whole = {name for name, record in ELEMENTWISE.items() if record.partials}
    (output,) = rewrite([output], lambda node: expanded(node, whole), {s: s for s in sources})
    order = in_order([output], set(sources))
    windows = {source: _windows_of(source, order) for source in sources}
    sweep = _Sweep(order, {*sources, *(node for each in windows.values() for node in each)})
    cotangents = Cotangents()
    cotangents.add(output, weights or as_node(1))
    sweep.through([node for node in order if node not in windows], cotangents)
    gradients = [_gathered(source, windows[source], cotangents) for source in sources]
    if any(node.operation == "scan" for node in order):  # each was asked for more records
        output, *gradients = rewrite([output, *gradients], given={s: s for s in sources})
    return output, gradients


def _windows_of(source: Node, nodes: Sequence[Node]) -> list[Node]:
    name = source.detail if source.operation == "input" else None
    found = [node for node in nodes if node.operation == "window" and node.detail[0] == name]
    return sorted(found, key=lambda node: node.detail[1])


def _gathered(source: Node, windows: list[Node], cotangents: Cotangents) -> Node:
    parts, end = [], 0
    for node in windows:
        parts.append(arrays.filled((node.detail[1] - end,), 0))
        parts.append(arrays.flatten(cotangents.pop_whole(node)))
        end = node.detail[1] + node.size
    if parts:
        parts.append(arrays.filled((source.size - end,), 0))
        cotangents.add(source, arrays.concatenate(parts))
    return cotangents.pop_whole(source)


def _is_not_finite(node: Node) -> bool:
    return node.literal and node.value is not None and not np.isfinite(node.value)


def _is_singular(node: Node) -> bool:
    return node.operation in ELEMENTWISE and ELEMENTWISE[node.operation].singular


def _guarded_place(node: Node) -> int | None:
    """Of `where(test, -inf, x)` and its like, the place of `x`."""
    if node.operation == "where":
        for place in (1, 2):
            if _is_not_finite(node.arguments[3 - place]):
                return place
    return None


class _Sweep:
    def __init__(self, order: list[Node], sources: set[Node]) -> None:
        """The last node is the output."""
        self._active = set(sources)  # the nodes that change with the sources
        for node in order:
            self._activate(node)
        self._exposed = {order[-1]}
        for node in reversed(order):
            if node in self._exposed:
                self._exposed.update(node.arguments[place] for place in _strict_places(node))
        self._singular: set[Node] = set()  # their cotangents may be infinite
        self._recorded = Cotangents()  # of the values that scans record, over all iterations
        self._backward: dict[Node, Carried] = {}

    def _activate(self, node: Node) -> None:
        if node.boolean or self._active.isdisjoint(node.arguments):
            return
        self._active.add(node)
        if node.operation == "scan":
            scans = list(node.detail.nest())
            carried = [c for scan in scans for c in scan.carried if not c.state.boolean]
            self._active.update(each for c in carried for each in (c.state, c.last))
            for each in sorted((n for s in scans for n in s.nodes), key=lambda n: n.serial):
                self._activate(each)

    def through(self, steps: Sequence[Node | Scan], cotangents: Cotangents) -> None:
        for step in reversed(steps):
            if isinstance(step, Scan):
                self._reverse_scan(step, cotangents)
            elif step.operation == "scan":
                self._outermost_scan(step, cotangents)
            elif step.arguments and step in self._active and (cotangent := cotangents.pop(step)):
                self._hand_back(step, cotangent, cotangents)

    def _hand_back(self, node: Node, cotangent: Node, cotangents: Cotangents) -> None:
        if node in self._singular or _is_singular(node):
            self._singular.update(node.arguments)
        if node.operation == "result":
            receiver = self._recorded if node.detail.loop else cotangents
            receiver.add(node.detail, cotangent)
            return
        for place, argument in enumerate(node.arguments):
            if argument in self._active:
                rule = self._elementwise if node.operation in ELEMENTWISE else self._structural
                if part := rule(node, place, cotangent):
                    cotangents.add(argument, part)

    def _elementwise(self, node: Node, place: int, cotangent: Node) -> Node | None:
        if not (rule := ELEMENTWISE[node.operation].partials[place]):
            return None
        if node not in self._exposed or _guarded_place(node) != place:
            cotangent = self._times(node, cotangent, as_node(rule(node, *node.arguments)))
        return summed(cotangent, node.shape, node.arguments[place].shape)

    def _structural(self, node: Node, place: int, cotangent: Node) -> Node | None:
        adjoints = STRUCTURAL[node.operation].adjoints
        if not (rule := adjoints[min(place, len(adjoints) - 1)]):
            return None
        number, array = factors(cotangent)
        if array is None or node.loop:
            number, array = as_node(1), cotangent
        back = Backward(node, place, array, partial(self._times, node), self._finite)
        return scaled(number, rule(back))

    def _times(self, node: Node, cotangent: Node, slope: Node) -> Node:
        """The product, with 0 wherever a factor is 0 that might meet NaN or infinity."""
        if slope.boolean:
            return where(slope, cotangent, 0)
        tests = []
        is_tame = (node in self._exposed and not _is_singular(node)) or self._is_finite(slope)
        if not is_tame and not (cotangent.literal and cotangent.value):
            tests.append(equal(cotangent, 0))
        if node in self._singular and (slope.value is None or not slope.value.all()):
            tests.append(equal(slope, 0))
        if not tests:
            return product(cotangent, slope)
        return where(tests[0] | tests[1] if tests[1:] else tests[0], 0, cotangent * slope)

    def _is_finite(self, node: Node, depth: int = 4) -> bool:
        if node.value is not None:
            return bool(np.isfinite(node.value).all())
        if node in self._exposed or node.operation in ("input", "window"):
            return True
        if node.operation == "row":
            return self._is_finite(node.arguments[0], 0)
        keeps = depth > 0 and node.operation in _KEEP_FINITE
        return keeps and all(self._is_finite(argument, depth - 1) for argument in node.arguments)

    def _finite(self, node: Node) -> Node:
        return node if self._is_finite(node) else where(abs(node) < math.inf, node, 0)

    def _reverse_scan(self, scan: Scan, outer: Cotangents) -> None:
        """It carries each state's cotangent, and the sum so far for each value from outside."""
        loop, body = scan.loop, Cotangents()
        carried = [c for c in scan.carried if c.state in self._active]
        adjoints = {c: loop.state_like(c.state) for c in carried}
        sums = {n: loop.state_like(n) for n in dict.fromkeys(scan.closure) if n in self._active}
        for node, state in [*sums.items(), *((c.following, adjoints[c]) for c in carried)]:
            body.add(node, state)
        for node in scan.records:
            if every := self._recorded.pop(node):
                body.add(node, loop.row(arrays.broadcast_to(every, (loop.iterations, *node.shape))))
        self.through(scan.steps, body)

        def last(state: Node, first: Node, following: Node) -> Node:
            self._backward[state] = carry(state, first, following)
            return self._backward[state].last

        for node, state in sums.items():
            outer.add(node, last(state, outer.pop_whole(node), body.pop_whole(node)))
        for c, state in adjoints.items():
            outer.add(c.first, last(state, outer.pop_whole(c.last), body.pop_whole(c.state)))

    def _outermost_scan(self, node: Node, cotangents: Cotangents) -> None:
        if node not in self._active:
            return
        forward, own = node.detail, Cotangents()
        body = body_of(
            [n for s in forward.nest() for n in (*s.records, *(c.last for c in s.carried))],
            forward.recurrence,
        )
        if node in self._singular or any(map(_is_singular, body)):
            self._singular.update([*body, *node.arguments])
        for c in forward.carried:
            if cotangent := cotangents.pop(c.last):
                own.add(c.last, cotangent)
        self._backward = {}
        self._reverse_scan(forward, own)
        lasts = [(n, last) for n in node.arguments if n in self._active for last in own.parts(n)]
        results = self._run_backward(forward, {n for n in body if n.recurs}, [x for _, x in lasts])
        for (argument, _), cotangent in zip(lasts, results, strict=True):
            cotangents.add(argument, cotangent)

    def _run_backward(self, forward: Scan, recurring: set[Node], wanted: list[Node]) -> list[Node]:
        """The forward scan records what the backward one needs and cannot compute again.

        That is seldom a whole array, since the adjoint of an index needs only the index.
        """
        body = body_of(wanted, self._backward, recurring.__contains__)
        new: dict[Node, Node] = {}
        if residuals := [node for node in body if node in recurring]:
            recorder = scan_node(scan_for(residuals, forward.recurrence))
            new = {node: node.loop.row(result(recorder, node)) for node in residuals}
        for node in body:
            if node.arguments and node not in new:
                new[node] = remade(node, (new.get(each, each) for each in node.arguments))
        recurrence = substituted(self._backward, set(body), new)
        backward = scan_node(scan_for(wanted, recurrence, reverse=True))
        return [result(backward, last) for last in wanted]


def _strict_places(node: Node) -> Sequence[int]:
    if place := _guarded_place(node):
        return [place]
    if node.operation in ELEMENTWISE:
        return ELEMENTWISE[node.operation].strict
    record = STRUCTURAL.get(node.operation)
    return range(len(node.arguments)) if record and record.is_strict(node.detail) else ()
