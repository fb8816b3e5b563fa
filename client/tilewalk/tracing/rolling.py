"""Rolls what a Python loop did to each row back into operations on whole arrays.

A loop leaves a sum, or a list, of terms that are alike but for their numbers. Those numbers become
columns of data. So the text stays short, and compiles as if it had been written with arrays.
"""

from collections import Counter
from collections.abc import Sequence
from functools import reduce

import numpy as np

from tilewalk.tracing import graph
from tilewalk.tracing.graph import ZERO, Array, Loop, Node, apply, constant
from tilewalk.tracing.meanings import ELEMENTWISE, REDUCTIONS, SOLVERS

_LEAST_ALIKE = 5
_DEEPEST = 100  # of a pattern; a recurrence grows without end, and its terms are not alike
_ONE_AT_A_TIME = {*SOLVERS, "interpn"}  # these are rolled into a loop


def _part_of_a_call(node: Node) -> tuple[Node, Array] | None:
    """The call of which a node is some elements, and their places."""
    steps = []
    while node.operation in ("index", "take", "reshape", "transpose"):
        steps.append(node)
        node = node.arguments[0]
    if not steps or node.operation not in _ONE_AT_A_TIME:
        return None
    places = constant(np.arange(node.size).reshape(node.shape))
    for step in reversed(steps):
        places = graph.remade(step, [places, *step.arguments[1:]])
    return node, np.asarray(places.value, int)


def _is_rollable(node: Node) -> bool:
    if node.operation in _ONE_AT_A_TIME or node.operation == "reshape":
        return True
    if node.operation == "@":
        return not node.shape
    if node.operation == "interp":
        return all(table.value is not None for table in node.arguments[1:])
    return node.operation in ELEMENTWISE or (node.operation in REDUCTIONS and not node.detail)


class Roller:
    def __init__(self, root: Node, names: dict[Node, str]) -> None:
        order = graph.in_order([root])
        self._names = names
        self._uses = Counter(argument for node in order for argument in node.arguments)
        self._patterns: dict[Node, tuple[int, int]] = {}  # a number for each pattern, and its depth
        self._stacks: dict[tuple[Node, ...], Node] = {}
        self._replacements: dict[Node, Node] = {}
        numbers: dict[object, int] = {}
        for node in order:
            key, depth = self._describe(node)
            self._patterns[node] = numbers.setdefault(key, len(numbers)), depth

    def _describe(self, node: Node) -> tuple[object, int]:
        if node.value is not None:
            return (node.shape, node.boolean), 0
        if part := _part_of_a_call(node):
            pattern, depth = self._patterns[part[0]]
            return (pattern, node.shape), depth
        if node.operation in ("index", "take"):
            return (node.arguments[0], node.shape), 0
        depth = 1 + max((self._patterns[argument][1] for argument in node.arguments), default=0)
        if not _is_rollable(node) or depth > _DEEPEST:
            return node, 0
        tables: tuple[object, ...] = node.arguments[1:] if node.operation == "interp" else ()
        if node.operation in _ONE_AT_A_TIME:
            tables = (repr(node.detail),)
        return (
            node.operation,
            node.shape,
            *tables,
            *(self._patterns[a][0] for a in node.arguments),
        ), depth

    def are_alike(self, nodes: Sequence[Node]) -> bool:
        return len({self._patterns[node][0] for node in nodes}) == 1

    def _groups(self, nodes: Sequence[Node]) -> list[list[int]]:
        groups: dict[object, list[int]] = {}
        for place, node in enumerate(nodes):
            groups.setdefault(self._patterns[node][0], []).append(place)
        return list(groups.values())

    def _stacked(self, nodes: tuple[Node, ...]) -> Node:
        """Nodes of one pattern along a new first axis, which is left out if they are all one."""
        if len(set(nodes)) == 1:
            return nodes[0]
        if nodes not in self._stacks:
            self._stacks[nodes] = stack = self._stack(nodes)
            if name := self._names.get(nodes[-1]):  # a loop's variables hold its last pass
                self._names.setdefault(stack, name)
        return self._stacks[nodes]

    def _stack(self, nodes: tuple[Node, ...]) -> Node:
        first = nodes[0]
        if first.value is not None:
            return constant([node.value for node in nodes])
        if _part_of_a_call(first):
            found = list(filter(None, map(_part_of_a_call, nodes)))
            rows = {call: row for row, call in enumerate(dict(found))}
            joined = np.array([rows[call] * call.size + own for call, own in found])
            return graph.take(self._stacked(tuple(rows)), joined)
        if first.operation in ("index", "take"):
            source = first.arguments[0]
            places = np.arange(source.size).reshape(source.shape)
            picks = [
                places[n.detail] if n.operation == "index" else n.arguments[1].value for n in nodes
            ]
            return graph.take(source, np.array(picks))
        parts = [self._stacked(part) for part in zip(*(n.arguments for n in nodes), strict=True)]
        if first.operation in _ONE_AT_A_TIME:
            return _repeated(first, parts, len(nodes))
        if first.operation == "reshape":
            return graph.reshape(parts[0], (len(nodes), *first.shape))
        if first.operation == "@":
            if len(parts[0].shape) + len(parts[1].shape) == 3:
                return graph.call("@", *sorted(parts, key=lambda part: -len(part.shape)))
            return graph.call("sum", apply("*", *parts), axis=1)
        if first.operation in REDUCTIONS:
            return graph.call(first.operation, graph.reshape(parts[0], (len(nodes), -1)), axis=1)
        if first.operation == "interp":
            return graph.call("interp", *parts)
        for place, (part, own) in enumerate(zip(parts, first.arguments, strict=True)):
            if len(part.shape) > len(own.shape):
                padding = [1] * (len(first.shape) - len(own.shape))
                parts[place] = graph.reshape(part, (len(nodes), *padding, *own.shape))
        return apply(first.operation, *parts)

    def each(self, nodes: Sequence[Node]) -> Node:
        return graph.broadcast(self._stacked(tuple(nodes)), (len(nodes), *nodes[0].shape))

    def _terms(self, root: Node) -> dict[str, list[Node]]:
        """The operands of a chain such as `a + b - c` or `a & b & c`, by what is done with each."""
        family = ("+", "-") if root.operation in ("+", "-") else (root.operation,)
        terms: dict[str, list[Node]] = {operation: [] for operation in family}
        waiting = [(root, family[0])]
        while waiting:
            node, how = waiting.pop()
            in_chain = node.operation in family and node.shape == root.shape and node.value is None
            if in_chain and (node is root or self._uses[node] == 1):
                flipped = {"+": "-", "-": "+"}[how] if node.operation == "-" else how
                waiting += [(node.arguments[1], flipped), (node.arguments[0], how)]
                self._replacements[node] = node
            else:
                terms[how].append(node)
        return terms

    def _chain(self, root: Node) -> Node:
        pieces, rolled = [], False
        for how, terms in self._terms(root).items():
            for group in self._groups(terms):
                alike = [terms[place] for place in group]
                if len(alike) >= _LEAST_ALIKE and alike[0].shape == root.shape:
                    if how in ("+", "-") and len(set(alike)) == 1:
                        alike, rolled = [apply("*", constant(len(alike)), alike[0])], True
                    else:
                        alike, rolled = [_reduced(how, self.each(alike))], True
                pieces += [(how, node) for node in alike]
        if not rolled:
            return root
        start = {"&": graph.TRUE, "|": graph.FALSE, "*": graph.ONE}.get(root.operation, ZERO)
        return reduce(lambda total, piece: apply(piece[0], total, piece[1]), pieces, start)

    def _list(self, node: Node) -> Node:
        parts, order, others = [], [], []
        for group in self._groups(node.arguments):
            if len(group) < _LEAST_ALIKE:
                others += group
            else:
                parts.append(self.each([node.arguments[place] for place in group]))
                order += group
        if not parts:
            return node
        if others:
            parts.append(graph.listed([node.arguments[place] for place in others]))
        joined = graph.call("concatenate", *parts) if len(parts) > 1 else parts[0]
        return graph.take(joined, np.argsort(order + others))

    def replacement(self, node: Node) -> Node:
        if node not in self._replacements:
            new = node
            if node in self._patterns and node.value is None:
                if node.operation == "list":
                    new = self._list(node)
                elif node.operation in ("+", "-", "*", "&", "|"):
                    new = self._chain(node)
            self._replacements[node] = new
            self._replacements.setdefault(new, new)
        return self._replacements[node]


def _repeated(example: Node, parts: list[Node], count: int) -> Node:
    """A call for each row of those arguments that have gained an axis."""
    moving = [k for k, own in enumerate(example.arguments) if own.shape != parts[k].shape]
    shape = (count, *example.shape)
    if example.operation in ("quad", "root") and not example.shape and max(moving) < 2:
        return graph.shaped(example.operation, parts, shape, example.detail)
    loop, arguments = Loop(count), list(parts)
    outside = [k for k, part in enumerate(parts) if k in moving or part.value is None]
    for k in outside:
        arguments[k] = Node("slot", (), example.arguments[k].shape, parts[k].boolean)
        loop.slots.append(arguments[k])
    loop.rows.update(arguments[k] for k in moving)
    loop.kept.append(graph.remade(example, arguments))
    whole = Node("loop", tuple(parts[k] for k in outside), (), False, loop)
    return Node("result", (whole,), shape, False, 0)


def _reduced(how: str, stack: Node) -> Node:
    along = {"axis": 0} if len(stack.shape) > 1 else {}
    if how in ("&", "|"):
        count = graph.call("sum", apply("~", stack) if how == "&" else stack, **along)
        return apply("==" if how == "&" else ">", count, ZERO)
    return graph.call("prod" if how == "*" else "sum", stack, **along)


def rolled(root: Node, names: dict[Node, str]) -> Node:
    roller = Roller(root, names)
    made: dict[Node, Node] = {}
    for node in graph.in_order([root], lambda node: roller.replacement(node).arguments):
        new = roller.replacement(node)
        made[node] = graph.remade(new, [made[argument] for argument in new.arguments])
        if node in names:
            names.setdefault(made[node], names[node])
    return made[root]
