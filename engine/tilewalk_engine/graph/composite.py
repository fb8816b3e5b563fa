"""Element-wise functions that stay one node until a back end needs their formula.

So each can have a derivative of its own, where the formula's would be wrong at a seam or lose its
digits, and a pass can see what a model says.
"""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.graph.node import Node, building, elementwise, in_order, input_node
from tilewalk_engine.graph.operation import ELEMENTWISE, Elementwise, Rule

Formula = TypeVar("Formula", bound=Callable[..., Node])


def composite(*partials: Rule | None, **facts: Any) -> Callable[[Formula], Formula]:
    """Make an operation of a formula, which gives it its name, its meaning and its cost."""

    def define(formula: Formula) -> Formula:
        name, signature = formula.__name__.lstrip("_"), inspect.signature(formula)
        with building():
            inputs = [input_node(word, ()) for word in signature.parameters]
            order = in_order([formula(*inputs)])
        steps = [(node, ELEMENTWISE[node.operation]) for node in order if node.arguments]

        def meaning(*operands: AnyArray) -> AnyArray:
            values: dict[Node, Any] = {node: node.value for node in order}
            values.update(zip(inputs, operands, strict=True))
            for node, record in steps:
                values[node] = record.meaning(*(values[a] for a in node.arguments))
            return cast(AnyArray, values[order[-1]])

        ELEMENTWISE[name] = Elementwise(
            meaning,
            partials,
            cost=sum(record.cost for _, record in steps),
            formula=formula,
            nodes=max(1, sum(record.nodes for _, record in steps)),
            **facts,
        )

        @wraps(formula)
        def apply(*arguments: Node, **named: Node) -> Node:
            return elementwise(name, *(signature.bind(*arguments, **named).args))

        return cast(Formula, apply)

    return define
