"""What the library's functions ask of their arguments. Where Stan would throw, a point fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from tilewalk_engine.common.faults import Fault, listing
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.node import Node

TOLERANCE = 1e-8  # Stan's, for sums, lengths and symmetry


class Failure(NamedTuple):
    test: Node  # true for each element that fails
    message: str  # which may have `{value}`, and `{place}` for its index
    subject: Node | None = None  # whose value that is
    code: str = "domain"


_failures: ContextVar[list[Failure]] = ContextVar("failures")


@contextmanager
def collecting() -> Iterator[list[Failure]]:
    token = _failures.set([])
    try:
        yield _failures.get()
    finally:
        _failures.reset(token)


def fail_if(test: Node, message: str, subject: Node | None = None) -> None:
    if test.value is None or test.value.any():
        _failures.get().append(Failure(test, message, subject))


def require(test: Node, subject: Node, what: str, wanted: str) -> None:
    """`test` must hold for each element, which NaN seldom does."""
    fail_if(~test, f"{what} must be {wanted}, but{{place}} is {{value}}", subject)


def near(x: Node, wanted: float, what: str) -> None:
    require(abs(x - wanted) <= TOLERANCE, x, what, f"{wanted:g}")


def simplex(what: str, x: Node, axis: int = -1) -> None:
    require(x >= 0, x, what, "0 or more")
    near(arrays.reduce("add", x, axis), 1, f"{what} is a simplex, so its sum")


def size_fault(message: str) -> Fault:
    return Fault("shapes", message)


def sizes_text(*parts: Node) -> str:
    return listing(" by ".join(map(str, part.shape)) for part in parts if part.ndim)


def same_sizes(name: str, *parts: Node) -> None:
    """Stan pairs a single number with any container, and broadcasts nothing else."""
    if len({part.shape for part in parts if part.ndim}) > 1:
        raise size_fault(f"`{name}` needs equal sizes, and these are {sizes_text(*parts)}.")


def square(name: str, matrix: Node) -> Node:
    if matrix.shape[-1] != matrix.shape[-2]:
        raise size_fault(f"`{name}` needs a square matrix, and this is {sizes_text(matrix)}.")
    return matrix
