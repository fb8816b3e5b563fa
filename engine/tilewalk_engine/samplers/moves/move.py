"""What a move is given, and what it returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tilewalk_engine.graph.node import Node


@dataclass(frozen=True)
class Given:
    position: Node
    partners: list[Node]  # different random walkers of the other half
    uniforms: Node  # on (0, 1)
    tuned: Mapping[str, Node]  # the arrays of `Tuning.arrays`


@dataclass(frozen=True)
class Move:
    propose: Callable[[Given], tuple[Node, Node]]  # the proposal, and its log Hastings factor
    partners: int
    uniforms: Callable[[int], int]  # for a number of dimensions
    warmup_share: float  # of the steps, before anything is measured
    least_share: float  # what `auto` keeps, however badly the move does
    needs_warmup: bool = False
