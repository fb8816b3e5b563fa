"""A move: its proposal, its tuning on one rung of one ensemble, and how that adapts."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, Self

from tilewalk_engine.backends.move_steps import MOST_PARTNERS, Proposal, Tuned, input_name
from tilewalk_engine.common.array_types import Array, Shape
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.node import Node, building, input_node
from tilewalk_engine.samplers.ellipsoid import Ellipsoid
from tilewalk_engine.samplers.sampler import Options


@dataclass(frozen=True)
class Given:
    position: Node
    partners: list[Node]  # different random walkers of the other half
    uniforms: Node  # on (0, 1)
    tuned: Mapping[str, Node]  # the move's `arrays`


class Move(ABC):
    """Each move is a dataclass, whose fields are its tuning. The checkpoint stores them."""

    partners: ClassVar[int]
    warmup_share: ClassVar[float]
    needs_warmup: ClassVar[bool] = False
    triangular: ClassVar[tuple[str, ...]] = ()  # of `arrays`: zero above the diagonal

    @classmethod
    @abstractmethod
    def first(cls, modes: list[Ellipsoid], options: Options) -> Self: ...

    @abstractmethod
    def arrays(self) -> Tuned: ...

    @staticmethod
    @abstractmethod
    def uniforms(dimensions: int) -> int: ...

    @staticmethod
    @abstractmethod
    def propose(given: Given) -> tuple[Node, Node]:
        """The proposal, and its log Hastings factor."""

    def adapted(self, points: Array, acceptance: float | None) -> Self:
        """After a window, whose `points` have the shape (records, walkers, dimensions)."""
        return self

    @staticmethod
    def standardised(tuned: Tuned, origin: Array, scale: Array) -> Tuned:
        """The `arrays` for the coordinates `(position - origin) / scale`, as float32 needs."""
        return tuned

    @property
    def work(self) -> int:
        """A proposal's cost, beyond a few operations for each coordinate."""
        return 0


def proposal(name: str, move: Move, tuned: Tuned, dimensions: int) -> Proposal:
    shapes = tuple((key, array.shape) for key, array in tuned.items())
    return _proposal(name, type(move), shapes, dimensions)


@lru_cache(maxsize=64)
def _proposal(
    name: str, move: type[Move], shapes: tuple[tuple[str, Shape], ...], dimensions: int
) -> Proposal:
    with building(Limits()):
        position = input_node("position", (dimensions,))
        partners = [input_node(f"partner{n}", (dimensions,)) for n in range(MOST_PARTNERS)]
        uniforms = input_node("uniforms", (move.uniforms(dimensions),))
        tuned = {key: input_node(input_name(name, key), shape) for key, shape in shapes}
        outputs = move.propose(Given(position, partners, uniforms, tuned))
    triangular = [tuned[key] for key in move.triangular]
    inputs = [position, *partners, uniforms]
    return Proposal(name, inputs, outputs, move.partners, triangular, move.standardised)
