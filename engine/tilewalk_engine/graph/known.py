"""The values of nodes that must be known when a model is compiled, such as sizes and indices."""

import numpy as np

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph.node import Node


class OutOfRange(Fault):
    """Of an index, which does no harm in a branch that is not taken."""


def known(node: Node, what: str) -> AnyArray:
    """The value of something that may depend on data, but not on parameters."""
    if node.loop:
        message = f"{what} cannot change from pass to pass, since every pass has the same shapes."
        raise Fault(
            "not_constant", f"{message} Use the largest, and `where` to leave out the rest."
        )
    if node.value is None:
        raise Fault("not_constant", f"{what} cannot depend on parameters. Use numbers or data.")
    return node.value


def whole_numbers(node: Node, what: str) -> AnyArray:
    numbers = known(node, what).astype(np.float64)
    odd = (numbers != np.floor(numbers)) | (np.abs(numbers) >= 2**53)
    if odd.any():
        raise Fault(
            "not_whole",
            f"{what} must be a whole number below 2^53, not {numbers[odd].flat[0]:g}. "
            "`//` divides to one.",
        )
    return numbers.astype(np.int64)


def indices(node: Node, size: int) -> AnyArray:
    numbers = whole_numbers(node, "An index")
    outside = (numbers < -size) | (numbers >= size)
    if outside.any():
        first = numbers[outside].flat[0]
        fix = " Subtract 1 from indices that count from 1." if first == size else ""
        raise OutOfRange(
            "index",
            f"The index {first} is out of range for a length of {size}. Indices count from 0.{fix}",
        )
    return numbers
