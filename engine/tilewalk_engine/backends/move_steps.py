"""Metropolis steps in two halves, with swaps between rungs: what a back end is told of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from tilewalk_engine.backends.ensemble import Ensemble, Walk
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.common.streams import Purpose
from tilewalk_engine.graph.node import Node

MOST_PARTNERS = 2
OWN_UNIFORMS = 2  # to accept a move and a swap; those for partners, and the move's, follow

Tuned = Mapping[str, Array]  # a move's settings on one rung


@dataclass(frozen=True, eq=False)
class Proposal:
    """A move as a graph. Back ends keep its code by its identity."""

    name: str
    inputs: list[Node]  # `position`, `partner0`, `partner1` and `uniforms`
    outputs: tuple[Node, Node]  # the proposal, and its log Hastings factor
    partners: int  # that it reads
    triangular: list[Node]  # tuned inputs that are zero above the diagonal
    standardised: Callable[[Tuned, Array, Array], Tuned]  # as `Move.standardised`

    @property
    def uniforms(self) -> int:
        return self.inputs[-1].size

    def named(self, tuned: Tuned) -> dict[str, Array]:
        """By the names of the graph's inputs."""
        return {input_name(self.name, key): array for key, array in tuned.items()}


def input_name(move: str, key: str) -> str:
    """One device program holds all the moves, whose keys may clash."""
    return f"{move}_{key}"


@dataclass(frozen=True)
class Assignment:
    """One ensemble's part in some steps."""

    ensemble: Ensemble
    tuned: list[list[Tuned]]  # for each rung and proposal
    schedule: AnyArray  # for each step, the place of its proposal


class MoveStepper(Protocol):
    @property
    def width(self) -> int:
        """The walkers of an ensemble, with the padding that a step works on too."""

    def prepare(self, proposals: Sequence[Proposal]) -> None:
        """Begin to compile."""

    def batch(self, ensembles: Sequence[Ensemble]) -> int:
        """How many ensembles move together, and so cannot be parted."""

    def stride(self, ensembles: Sequence[Ensemble], step_work: int) -> int:
        """How many steps to take at once, where one step of all ensembles costs `step_work`."""

    def end_window(self, ensembles: Sequence[Ensemble]) -> None:
        """The walkers have settled further, and a rescue may have moved some."""

    def walk(
        self,
        proposals: Sequence[Proposal],
        assignments: Sequence[Assignment],
        purpose: Purpose,
        steps: range,
        gap: int,
        step_work: int,
    ) -> tuple[int, list[tuple[Walk, Array]]]:
        """Move the ensembles, and record their state after each step that completes a `gap`.

        Return how many steps it took, one at least, and each ensemble's walk.
        Each walk comes with its tallies, (rungs, proposals, dimensions + 1): the squared jumps
        along each coordinate, which only warm-up needs, and then the proposals accepted.
        """
