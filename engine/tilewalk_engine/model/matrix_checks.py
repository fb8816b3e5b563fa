"""Faults in a matrix that is known at submission. `what` names it, as a sentence's subject."""

import numpy as np

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import matrices
from tilewalk_engine.graph.node import Node, as_number

ASYMMETRIC = "must be symmetric, and finite."
INDEFINITE = "is not positive definite. Check it, or add a little to its diagonal."


def square(x: Node, what: str) -> Node:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2] or not x.shape[-1]:
        message = f"{what} must be a square matrix, not of shape {x.shape}. `diag(v)` makes one."
        raise Fault("shapes", message)
    return as_number(x)


def complete(x: Node) -> AnyArray | None:
    """The value, unless it uses parameters, or a missing cell, which has a fault of its own."""
    return x.value if x.missing is None else None


def refuse_unless(test: Node, what: str, wanted: str) -> None:
    """`test` has an element for each matrix of a stack."""
    if (passed := complete(test)) is not None and not passed.all():
        place = ", ".join(map(str, np.argwhere(~passed)[0]))
        raise Fault("covariance", f"{what}{f' at [{place}]' if place else ''} {wanted}")


def known_covariance(x: Node, what: str) -> None:
    if complete(x) is not None:
        refuse_unless(matrices.is_symmetric(x), what, ASYMMETRIC)
        is_definite = matrices.log_diagonal(matrices.cholesky(x)) > -np.inf
        refuse_unless(is_definite, what, INDEFINITE)
