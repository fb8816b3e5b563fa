"""Stan's declared types: the transform of a parameter of each, and the test of any other value."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from tilewalk_engine.graph import arrays, matrices
from tilewalk_engine.graph.maths import equal, square
from tilewalk_engine.graph.node import Node, constant
from tilewalk_engine.languages.stan.library.linear_algebra import factor
from tilewalk_engine.languages.stan.library.requirements import near, require, simplex, size_fault
from tilewalk_engine.model.transforms.rectangles import ColumnSimplex, SumToZeroMatrix
from tilewalk_engine.model.transforms.transform import Transform


def _increasing(what: str, x: Node) -> None:
    later, earlier = (arrays.index(x, ..., part) for part in (slice(1, None), slice(-1)))
    require(later > earlier, later - earlier, f"{what} is ordered, so each step", "above 0")


def _positive_increasing(what: str, x: Node) -> None:
    require(x >= 0, x, what, "0 or more")
    _increasing(what, x)


def _unit(what: str, x: Node) -> None:
    near(arrays.reduce("add", square(x), -1), 1, f"The squared length of {what}")


def _sums_to_zero(*axes: int) -> Callable[[str, Node], None]:
    def check(what: str, x: Node) -> None:
        for axis in axes:
            near(arrays.reduce("add", x, axis), 0, f"The sum of {what}")

    return check


def _triangular(what: str, x: Node) -> None:
    lower = constant(np.tri(*x.shape[-2:], dtype=bool))
    require(lower | equal(x, 0), x, f"Above its diagonal, {what}", "0")
    require(matrices.diagonal(x) > 0, matrices.diagonal(x), f"The diagonal of {what}", "above 0")


def _correlation_factor(what: str, x: Node) -> None:
    _triangular(what, x)
    _unit(f"each row of {what}", x)


def _covariance(what: str, x: Node) -> None:
    factor(what, x)


def _correlation(what: str, x: Node) -> None:
    near(matrices.diagonal(x), 1, f"The diagonal of {what}")
    factor(what, x)


class Kind(NamedTuple):
    base: str
    sizes: tuple[int, ...]  # how many it may be declared with
    transform: str | Transform = "bounds"  # by name, if it is a row of `TRANSFORMS`
    check: Callable[[str, Node], None] = lambda *_: None


KINDS = {
    "int": Kind("int", (0,)),
    "real": Kind("real", (0,)),
    "vector": Kind("vector", (1,)),
    "row_vector": Kind("row_vector", (1,)),
    "matrix": Kind("matrix", (2,)),
    "simplex": Kind("vector", (1,), "simplex", simplex),
    "unit_vector": Kind("vector", (1,), "unit_vector", _unit),
    "ordered": Kind("vector", (1,), "ordered", _increasing),
    "positive_ordered": Kind("vector", (1,), "positive_ordered", _positive_increasing),
    "sum_to_zero_vector": Kind("vector", (1,), "sum_to_zero", _sums_to_zero(-1)),
    "sum_to_zero_matrix": Kind("matrix", (2,), SumToZeroMatrix(), _sums_to_zero(-1, -2)),
    "row_stochastic_matrix": Kind("matrix", (2,), "simplex", simplex),
    "column_stochastic_matrix": Kind(
        "matrix", (2,), ColumnSimplex(), lambda what, x: simplex(what, x, -2)
    ),
    "cholesky_factor_corr": Kind("matrix", (1,), "cholesky_correlation", _correlation_factor),
    "cholesky_factor_cov": Kind("matrix", (1, 2), "cholesky_covariance", _triangular),
    "corr_matrix": Kind("matrix", (1,), "correlation", _correlation),
    "cov_matrix": Kind("matrix", (1,), "covariance", _covariance),
}
# With the axes, of which one must have a single element.
_ONLY_VALUES: dict[str, tuple[float, tuple[int, ...]]] = {
    **dict.fromkeys(["simplex", "row_stochastic_matrix"], (1.0, (-1,))),
    **dict.fromkeys(["corr_matrix", "cholesky_factor_corr"], (1.0, (-1,))),
    "column_stochastic_matrix": (1.0, (-2,)),
    **{"sum_to_zero_vector": (0.0, (-1,)), "sum_to_zero_matrix": (0.0, (-1, -2))},
}


def only_value(kind: str, shape: tuple[int, ...]) -> float | None:
    """That of every element, if with these sizes the constraint leaves no freedom."""
    number, axes = _ONLY_VALUES.get(kind, (None, ()))
    return number if math.prod(shape) and any(shape[axis] == 1 for axis in axes) else None


def check_sizes(what: str, shape: tuple[int, ...], bounds: Mapping[str, Node]) -> None:
    for word, bound in bounds.items():
        if bound.shape != shape[len(shape) - bound.ndim :]:
            raise size_fault(f"The `{word}` of {what} must have its size.")


def check(name: str, kind: str, x: Node, bounds: Mapping[str, Node]) -> None:
    """Of data, or of a variable at the end of its block."""
    what = f"`{name}`"
    check_sizes(what, x.shape, bounds)
    for word, holds, phrase in (("lower", x.__ge__, "at least"), ("upper", x.__le__, "at most")):
        if bound := bounds.get(word):
            is_shown = bound.value is not None and not bound.ndim
            shown = f"{float(np.asarray(bound.value)):.10g}" if is_shown else f"its {word} bound"
            require(holds(bound), x, what, f"{phrase} {shown}")
    if x.size:
        KINDS[kind].check(what, x)
