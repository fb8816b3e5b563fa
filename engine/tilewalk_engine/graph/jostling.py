"""Measures rounding error, by running a graph again with the last digit of each result moved."""

from collections.abc import Container, Mapping, Sequence

import numpy as np
from numpy.random import Generator

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.graph.node import Node, in_order
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.graph.operation import ELEMENTWISE, compute

_FACTORISING = {"cholesky", "solve", "logdet"}
_EXACT = {"where", "negative", "abs", "magnitude", "minimum", "maximum", "floor", "number"}
_EXACT |= {"opaque", "stop_gradient", "fragile"}
_FLOAT = np.finfo(float)
_NEAR_A_LIMIT = 10  # times the rounding; see also `maths.fragile`


def factorised(outputs: Sequence[Node], given: Container[Node]) -> list[Node]:
    """The matrices that vary and are factorised, whose every element is therefore rounded."""
    nodes = [n for n in in_order(outputs, given) if n not in given and n.operation in _FACTORISING]
    whole = (node.arguments[0] for node in nodes if node.detail not in ("lower", "upper"))
    return [matrix for matrix in dict.fromkeys(whole) if matrix.value is None]


def is_nearly_singular(matrices: AnyArray) -> bool:
    """Whether these are covariances, in which a variable all but follows from those before it."""
    if matrices.ndim < 2 or matrices.shape[-1] != matrices.shape[-2]:
        return False
    pivots = np.diagonal(compute("cholesky", None, [matrices[..., None]])[..., 0], 0, -2, -1)
    shares = pivots**2 / np.diagonal(matrices, 0, -2, -1)
    return bool(np.isfinite(shares).all() and (shares < _FLOAT.eps**0.5).any())


def _rounds(node: Node) -> bool:
    if node.operation in ELEMENTWISE:
        return not (node.boolean or node.operation in _EXACT)
    if node.operation == "reduce":
        return node.detail[0] in ("add", "multiply")
    return node.operation in ("matmul", "cumsum")


def _at_its_end(value: AnyArray) -> AnyArray:
    """Puts a value that is about to round to 0, or to where a function saturates, there."""
    whole = np.rint(value)
    reach = np.where(whole == 0, _FLOAT.tiny, _NEAR_A_LIMIT * _FLOAT.eps)
    return np.where((np.abs(value - whole) < reach) & (np.abs(whole) <= 2), whole, value)


def saturated(outputs: Sequence[Node], given: Mapping[Node, AnyArray]) -> list[AnyArray]:
    """The outputs a little further on, where what has nearly rounded to 0 or 1 has done so."""
    return evaluate(outputs, given, lambda node, x: _at_its_end(x) if _rounds(node) else x)


def jostled(
    outputs: Sequence[Node],
    given: Mapping[Node, AnyArray],
    generator: Generator,
    only: Node | None = None,
) -> list[AnyArray]:
    """The `saturated` outputs, with errors of about three times the size that rounding gives."""
    matrices = set(factorised(outputs, given))

    def moved(node: Node, value: AnyArray) -> AnyArray:
        if not (node is only if only else _rounds(node) or node in matrices):
            return value
        other = np.asarray(value + value * (_FLOAT.eps * generator.uniform(-1, 1, value.shape)))
        if node in matrices:
            return other
        is_count = (value == np.floor(value)) & (np.abs(value) * _FLOAT.eps < 1)  # and so exact
        return np.where(is_count, value, _at_its_end(other))

    return evaluate(outputs, given, moved)


def past_limits(outputs: Sequence[Node], given: Mapping[Node, AnyArray]) -> list[AnyArray] | None:
    """The outputs, with each `fragile` value enlarged. None if they have none."""
    if all(node.operation != "fragile" for node in in_order(outputs, given)):
        return None
    return evaluate(
        outputs, given, lambda n, x: x * _NEAR_A_LIMIT if n.operation == "fragile" else x
    )
