"""The derivative of an element-wise formula, as nodes that can be differentiated in their turn."""

from collections.abc import Callable, Sequence

from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.maths import where
from tilewalk_engine.graph.node import Node, as_node, in_order, input_node, remade
from tilewalk_engine.graph.operation import ELEMENTWISE
from tilewalk_engine.graph.rewriting import expanded, rewrite


def slope_at(x: Node, formula: Callable[[Node], Node], held: Sequence[Node]) -> Node | None:
    """`held` are the other nodes that the formula uses. None if it is not element-wise in x."""
    point = input_node("point", x.shape)
    whole = {name for name, record in ELEMENTWISE.items() if record.partials or not record.formula}
    (output,) = rewrite([formula(point)], lambda n: expanded(n, whole), {n: n for n in held})
    values, slopes = {point: x}, {point: as_node(1)}
    for node in in_order([output], set(held)):
        if node in held or values.keys().isdisjoint(node.arguments):
            continue
        if node.operation not in ELEMENTWISE:
            return None
        arguments = [values.get(argument, argument) for argument in node.arguments]
        values[node], terms = remade(node, arguments), []
        for argument, rule in zip(
            node.arguments, ELEMENTWISE[node.operation].partials, strict=False
        ):
            if rule and argument in slopes:
                partial, slope = as_node(rule(values[node], *arguments)), slopes[argument]
                terms.append(where(partial, slope, 0) if partial.boolean else partial * slope)
        if terms:
            slopes[node] = arrays.add_all(terms)
    return slopes.get(output, as_node(0))
