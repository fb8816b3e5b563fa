"""The plain data from which `tilewalk_ipu.step.Step` is built and filled."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewalk_engine.backends.accelerator.centring import centred
from tilewalk_engine.backends.accelerator.device_state import Standardisation
from tilewalk_engine.backends.accelerator.kinds import Kind
from tilewalk_engine.backends.accelerator.plain import describe
from tilewalk_engine.backends.accelerator.room import building_for, check_memory, with_device_loops
from tilewalk_engine.backends.backend import Density
from tilewalk_engine.backends.move_steps import Assignment, Proposal, Tuned
from tilewalk_engine.backends.state_rows import DENSITY, DENSITY_ROWS, POSITION
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.node import Node
from tilewalk_engine.graph.work import PER_SECOND

_CALL_NUMBERS = 2**18  # of state, over the steps of one call
_CALL_SECONDS = 0.05


class Program:
    def __init__(
        self,
        kind: Kind,
        given: Density,
        proposals: Sequence[Proposal],
        walkers: int,
        standardisation: Standardisation,
        limits: Limits,
    ) -> None:
        """`walkers` counts all ensembles and rungs of a batch.

        In float32, this sets the constants that `standardisation` drops from the density.
        """
        self._kind, self.proposals, self.standardisation = kind, proposals, standardisation
        self.walkers = walkers
        self._dimensions = dimensions = given.position.size
        with building_for(kind, limits):
            density = self._density(given)
            check_memory(kind, limits, [density], walkers)
        self._graph, self._constants = describe([density], "density")
        self._moves: list[dict[str, Any]] = []
        for proposal in proposals:
            graph, constants = describe(proposal.outputs, proposal.name)
            self._moves.append({"graph": graph, "uniforms": proposal.uniforms})
            self._constants |= constants
        rows = [row for move in self._moves for row in move["graph"]["nodes"]]
        self._read = {row["detail"] for row in rows if row["operation"] == "input"}
        # A short call is filled with idle steps, which cost as much as real ones.
        affordable = int(_CALL_SECONDS * kind.speed * PER_SECOND) // (walkers * given.work)
        most = min(
            kind.most_iterations,
            affordable,
            _CALL_NUMBERS // (walkers * (dimensions + DENSITY_ROWS)),
        )
        self.iterations = 1 << max(most, 1).bit_length() - 1

    def _density(self, given: Density) -> Node:
        (density,) = with_device_loops(self._kind, [given.parts])
        if self._kind.precision == "float64":
            return density
        origin, scale = self.standardisation.origin, self.standardisation.scale
        density, origin[DENSITY] = centred(
            density, given.position, origin[POSITION], scale[POSITION]
        )
        return density

    def _tuned(self, rung: Sequence[Tuned]) -> dict[str, Array]:
        origin, scale = self.standardisation.origin, self.standardisation.scale
        named: dict[str, Array] = {}
        for proposal, tuned in zip(self.proposals, rung, strict=True):
            named |= proposal.named(proposal.standardised(tuned, origin[POSITION], scale[POSITION]))
        return {name: array for name, array in named.items() if name in self._read}

    def description(self, assignments: Sequence[Assignment]) -> dict[str, Any]:
        """For the device that takes so many ensembles. Equal ones need the same executable."""
        rungs, _, width = assignments[0].ensemble.state.shape
        tuned = self._tuned(assignments[0].tuned[0])
        return {
            "precision": self._kind.precision,
            "iterations": self.iterations,
            "dimensions": self._dimensions,
            "ensembles": len(assignments),
            "rungs": rungs,
            "half": width // 2,
            "density": self._graph,
            "moves": self._moves,
            "tuned": {name: array.shape for name, array in tuned.items()},
        }

    def constants(self) -> dict[str, AnyArray]:
        return self._cast(self._constants)

    def buffers(self, assignments: Sequence[Assignment], walkers: AnyArray) -> dict[str, AnyArray]:
        """Those of these ensembles, whose standardised state is `walkers`."""
        groups = [self._tuned(rung) for assignment in assignments for rung in assignment.tuned]
        ladders = [assignment.ensemble.inverse_temperatures for assignment in assignments]
        arrays = {name: np.stack([group[name] for group in groups], axis=-1) for name in groups[0]}
        arrays["state"] = walkers.reshape(-1, *walkers.shape[2:]).swapaxes(0, 1)
        return self._cast(arrays | {"inverse_temperatures": np.concatenate(ladders)})

    def _cast(self, arrays: dict[str, AnyArray]) -> dict[str, AnyArray]:
        with np.errstate(over="ignore"):  # the check of the densities tells whether it matters
            return {
                name: np.array(a, self._kind.precision, order="C") for name, a in arrays.items()
            }
