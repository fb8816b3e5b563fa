"""The ways in which a distribution is given a positive definite matrix: whole, or as its factor."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.graph import arrays, matrices
from tilewalk_engine.graph.maths import square, where
from tilewalk_engine.graph.node import Node, constant
from tilewalk_engine.graph.operation import compute
from tilewalk_engine.model import matrix_checks


@dataclass(frozen=True)
class Form:
    constraint: str  # the row of `TRANSFORMS` whose values have this form
    is_factor: bool
    is_well_formed: Callable[[Node], Node]  # false for NaN
    requirement: str

    def factor(self, x: Node) -> Node:
        return x if self.is_factor else matrices.cholesky(x)

    def drawn_factor(self, x: AnyArray) -> AnyArray:
        """The same for numbers. Their axis of walkers goes before the matrix's two."""
        return np.moveaxis(x if self.is_factor else compute("cholesky", None, [x]), -1, -3)

    def _is_definite(self, x: Node) -> Node:
        return arrays.reduce("minimum", matrices.diagonal(self.factor(x)), -1) > 0

    def checked(self, x: Node, what: str) -> Node:
        """Raises a fault for what can be seen at submission."""
        x = matrix_checks.square(x, what)
        if matrix_checks.complete(x) is not None:
            matrix_checks.refuse_unless(self.is_well_formed(x), what, self.requirement)
            wanted = (
                "must have a positive diagonal." if self.is_factor else matrix_checks.INDEFINITE
            )
            matrix_checks.refuse_unless(self._is_definite(x), what, wanted)
        return x

    def guarded(self, density: Node, x: Node, what: str) -> Node:
        """A matrix that is not positive definite is rejected. A wrong form is a mistake: NaN."""
        if self.checked(x, what).value is not None:
            return density
        return where(
            self.is_well_formed(x), where(self._is_definite(x), density, -math.inf), math.nan
        )


def _is_lower(x: Node) -> Node:
    above = constant(1 - np.tri(x.shape[-1]))
    return arrays.reduce("add", abs(x) * above, (-2, -1)) <= 0


def _are_ones(vectors: Node) -> Node:
    return arrays.reduce("maximum", abs(vectors - 1), -1) <= matrices.ROUNDING


COVARIANCE = Form("covariance", False, matrices.is_symmetric, matrix_checks.ASYMMETRIC)
FACTOR = Form(
    "cholesky_covariance",
    True,
    _is_lower,
    "must be finite, with zeros above its diagonal. `cholesky(cov)` gives such a factor.",
)
CORRELATION = Form(
    "correlation",
    False,
    lambda x: matrices.is_symmetric(x) & _are_ones(matrices.diagonal(x)),
    "must be symmetric, with 1 on its diagonal.",
)
CORRELATION_FACTOR = Form(
    "cholesky_correlation",
    True,
    lambda x: _is_lower(x) & _are_ones(arrays.reduce("add", square(x), -1)),
    "must have zeros above its diagonal, and rows of length 1.",
)
