"""Rewrites a density so that float32 computes only how it differs from its value at a centre.

Float32 steps are 0.06 wide at a log density of a million, and a quarter of a day at a Julian
date. So each node is split into its value at the centre, which the host folds in float64, and an
offset, from a formula in which nothing cancels: exp(c + d) - exp(c) is exp(c) expm1(d). Far from
the centre, and for a primitive with no rule, the offset is the plain value less the central one.

Forms that nothing reads are built too, and fall away when the graph is put in order.
"""

from collections.abc import Sequence

import numpy as np

from tilewalk_engine.backends.accelerator.offsets import RULES, Result, Split, finer_sum, is_small
from tilewalk_engine.backends.accelerator.plain import WHOLE
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.maths import (
    isnan,
    log,
    where,
)
from tilewalk_engine.graph.node import Node, as_node, constant, in_order, input_node, remade
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.graph.rewriting import lowered, rewrite

_CHOICES = {"minimum", "maximum", "where"}
_SUMS = {"add", "subtract", "concatenate"}  # whose rules carry an infinite constant rightly
_CANCELLING = {"add", "subtract", "remainder", "sin", "cos", "matmul", "cumsum"}
_DEEPEST_SHIFT = 5


def centred(density: Node, position: Node, centre: Array, scale: Array) -> tuple[Node, Array]:
    """Return the density less its value at `centre`, and that value.

    The new graph's position is `(position - centre) / scale`.
    """
    (split,) = splits_of([density], position, centre, scale)
    assert split.centre.value is not None
    return split.spread(), split.centre.value


def splits_of(
    outputs: Sequence[Node],
    position: Node,
    centre: Array,
    scale: Array | None = None,
    *,
    gradients: int = 0,
) -> list[Split]:
    """So many of the first outputs are `gradients`, of the others."""
    middle, offset = constant(centre), input_node("position", position.shape)
    offset = offset if scale is None else offset * constant(scale)
    splits = {position: Split(middle, offset, middle + offset, middle)}
    order = in_order(outputs := lowered(outputs, WHOLE), splits)
    forward = set(in_order(outputs[gradients:]))
    for node in order:
        if node.operation == "window":
            places = node.detail[1] + np.arange(node.size).reshape(node.shape)
            taken = arrays.take(position, places)
            splits[node] = _split(taken, [splits[position], _split(taken.arguments[1], [])])
        elif node.operation == "scan":
            results = [each for each in order if each.arguments == (node,)]
            splits |= _looped(results, {argument: splits[argument] for argument in node.arguments})
        elif node not in splits:
            parts = [splits[argument] for argument in node.arguments]
            splits[node] = _split(node, parts, plainly=_adds_cotangents(node, forward))
    return [splits[output] for output in outputs]


def _adds_cotangents(node: Node, forward: set[Node]) -> bool:
    """A sum of N cotangents has an sd near the root of N, so float32 holds it as it stands.

    Offsets for those would double a gradient's operations. One with a constant, such as a count
    less its expectation, may cancel far more.
    """
    if node.operation not in ("add", "subtract") or node in forward:
        return False
    return all(a.value is None for a in node.arguments) and not forward.issuperset(node.arguments)


def _looped(results: list[Node], parts: dict[Node, Split]) -> dict[Node, Split]:
    """A device's own loop works on whole values, since its body has no one centre."""
    plain = rewrite(results, given={node: part.whole for node, part in parts.items()})
    given = {node: np.asarray(part.actual.value)[..., None] for node, part in parts.items()}
    splits = {}
    for node, whole, value in zip(results, plain, evaluate(results, given), strict=True):
        centre = _finite_part(actual := constant(value[..., 0]))
        splits[node] = Split(centre, None if node.boolean else whole - centre, whole, actual)
    return splits


def _finite_part(node: Node) -> Node:
    assert node.value is not None
    finite = np.isfinite(node.value)
    return node if finite.all() else constant(np.where(finite, node.value, 0.0))


def _split(node: Node, parts: list[Split], *, plainly: bool = False) -> Split:
    if node.value is not None:
        centre = _finite_part(node)
        return Split(centre, None if centre is node else node - centre, node, node)

    def rebuilt(arguments: list[Node]) -> Node:
        return remade(node, arguments)

    actual, plain = rebuilt([p.actual for p in parts]), rebuilt([p.whole for p in parts])
    if node.operation == "log1p" and is_small(node):
        plain = where(parts[0].whole < -0.5, log(_shifted(parts[0], 1, as_node(1))), plain)
    if node.boolean:
        return Split(actual, None, _compared(Result(node, actual, plain), parts), actual)
    # A choice may take any centre. Other rules need the one that their arguments' centres give.
    choice = node.operation in _CHOICES
    central = actual if choice else rebuilt([p.centre for p in parts])
    result = Result(node, _finite_part(central), plain)
    infinite = any(p.whole.value is not None and np.isinf(p.whole.value).any() for p in parts)
    holds = choice or (result.centre is central and (node.operation in _SUMS or not infinite))
    rule = RULES.get(node.operation)
    offset = rule(result, *parts) if rule and holds else None
    if offset is None:
        return Split(result.centre, plain - result.centre, plain, actual)
    whole = plain if plainly else _whole(result, offset, parts)
    return Split(result.centre, offset, whole, actual, node.operation, tuple(parts))


def _whole(result: Result, offset: Node, parts: list[Split]) -> Node:
    """Where the plain form may cancel, centre plus offset keeps more digits."""
    node, summed = result.node, result.centre + offset
    if node.operation not in _CANCELLING:
        return result.plain
    if node.operation in ("add", "subtract") and is_small(node):
        (a, b), sign = parts, 1 if node.operation == "add" else -1
        if b.offset is None:
            return _shifted(a, 1, sign * b.centre)
        if a.offset is None:
            return _shifted(b, sign, a.centre)
        return finer_sum(a.whole, sign * b.whole, result.centre, offset)
    return summed


def _shifted(x: Split, sign: int, shift: Node, depth: int = _DEEPEST_SHIFT) -> Node:
    """`sign * x + shift`, with the constants inside `x` joined to the shift first.

    A bounded parameter is its bound less a small distance. So `1 - p` is that very distance.
    """
    if x.offset is None:
        return sign * x.centre + shift
    match x.operation if depth else None, x.parts:
        case "negative", (inner,):
            return _shifted(inner, -sign, shift, depth - 1)
        case "where", (test, a, b):
            return where(test.whole, *(_shifted(part, sign, shift, depth - 1) for part in (a, b)))
        case "add" | "subtract", (a, b) if a.offset is None or b.offset is None:
            second = sign if x.operation == "add" else -sign
            if a.offset is None:
                return _shifted(b, second, sign * a.centre + shift, depth - 1)
            return _shifted(a, sign, second * b.centre + shift, depth - 1)
    signed = (lambda node: node) if sign > 0 else Node.__neg__
    return finer_sum(signed(x.whole), shift, signed(x.centre) + shift, signed(x.offset))


def _compared(result: Result, parts: list[Split]) -> Node:
    """Two large numbers are ordered by their difference."""
    if result.node.operation not in ("less", "less_equal") or any(
        p.whole.literal and (p.offset is not None or p.whole.value == 0) for p in parts
    ):
        return result.plain
    left, right = parts
    gap = _split(result.node.arguments[0] - result.node.arguments[1], parts).whole
    ordered = gap < 0 if result.node.operation == "less" else gap <= 0
    return where(isnan(gap), result.again(left.whole, right.whole), ordered)
