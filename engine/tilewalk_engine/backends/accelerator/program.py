"""The plain data from which `tilewalk_ipu.step.Step` is built and filled."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewalk_engine.backends.accelerator.centring import centred
from tilewalk_engine.backends.accelerator.frame import Frame
from tilewalk_engine.backends.accelerator.kinds import Kind, working_bytes
from tilewalk_engine.backends.accelerator.plain import describe
from tilewalk_engine.backends.accelerator.trouble import Unsuitable
from tilewalk_engine.backends.accelerator.unrolling import unrolled
from tilewalk_engine.backends.cpu.driver import MOST_PARTNERS
from tilewalk_engine.backends.state_rows import DENSITY, DENSITY_ROWS, POSITION
from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.node import Node, building, input_node
from tilewalk_engine.graph.work import PER_SECOND
from tilewalk_engine.samplers.ensemble import Ensemble
from tilewalk_engine.samplers.moves import MOVES
from tilewalk_engine.samplers.moves.move import Given
from tilewalk_engine.samplers.posterior import Posterior

_NODES_FOR_A_NODE = 40  # that centring makes, counting those that it folds or never reads
_CALL_NUMBERS = 2**18  # of state, over the steps of one call
_CALL_SECONDS = 0.05


class Program:
    def __init__(
        self,
        kind: Kind,
        posterior: Posterior,
        ensembles: Sequence[Ensemble],
        frame: Frame,
        limits: Limits,
    ) -> None:
        """In float32, this sets the constants that `frame` drops from the density."""
        self._kind, self._frame = kind, frame
        self._dimensions = dimensions = posterior.model.dimensions
        self.moves = [name for name in MOVES if any(name in e.shares for e in ensembles)]
        shapes = {name: a.shape for name, a in ensembles[0].tunings[0].arrays().items()}
        nodes = _NODES_FOR_A_NODE * limits.max_graph_nodes
        try:
            with building(limits.model_copy(update={"max_graph_nodes": nodes})):
                density = self._density(posterior)
                tuned = {name: input_node(name, shape) for name, shape in shapes.items()}
                proposals = [self._proposal(name, tuned) for name in self.moves]
            walkers = len(ensembles) * ensembles[0].state[:, 0].size
            if kind.name == "torch-cpu":  # the others have memory of their own, and say when full
                size, fix = working_bytes(kind, density, walkers), "Use fewer walkers or less data."
                limits.check("max_working_bytes", size, "Bytes that a step needs", fix)
        except Fault as fault:
            raise Unsuitable("device_memory", kind.name, fault.message.rstrip(".")) from None
        self._graph, self._constants = describe([density], "density")
        self._moves: list[dict[str, Any]] = []
        for name, outputs in zip(self.moves, proposals, strict=True):
            graph, constants = describe(outputs, name)
            self._moves.append({"graph": graph, "uniforms": MOVES[name].uniforms(dimensions)})
            self._constants |= constants
        rows = [row for move in self._moves for row in move["graph"]["nodes"]]
        read = {row["detail"] for row in rows if row["operation"] == "input"}
        self._tuned = {name: shape for name, shape in shapes.items() if name in read}
        # A short call is filled with idle steps, which cost as much as real ones.
        affordable = int(_CALL_SECONDS * kind.speed * PER_SECOND) // (walkers * posterior.work)
        most = min(
            kind.most_iterations,
            affordable,
            _CALL_NUMBERS // (walkers * (dimensions + DENSITY_ROWS)),
        )
        self.iterations = 1 << max(most, 1).bit_length() - 1

    def _density(self, posterior: Posterior) -> Node:
        density = unrolled(posterior.density)
        if self._kind.precision == "float64":
            return density
        origin, scale = self._frame.origin, self._frame.scale
        density, origin[DENSITY] = centred(
            density, posterior.model.position, origin[POSITION], scale[POSITION]
        )
        return density

    def _proposal(self, name: str, tuned: dict[str, Node]) -> tuple[Node, Node]:
        move, shape = MOVES[name], (self._dimensions,)
        partners = [input_node(f"partner{number}", shape) for number in range(MOST_PARTNERS)]
        uniforms = input_node("uniforms", (move.uniforms(self._dimensions),))
        return move.propose(Given(input_node("position", shape), partners, uniforms, tuned))

    def message(self, ensembles: Sequence[Ensemble], walkers: AnyArray) -> dict[str, Any]:
        """For the device that takes these ensembles, whose state in its frame is `walkers`."""
        count, rungs, rows, width = walkers.shape
        tunings = [self._frame.tuning(t).arrays() for e in ensembles for t in e.tunings]
        arrays = self._constants | {
            "state": walkers.reshape(-1, rows, width).swapaxes(0, 1),
            "heats": np.concatenate([ensemble.heats for ensemble in ensembles]),
            **{name: np.stack([t[name] for t in tunings], axis=-1) for name in self._tuned},
        }
        program = {
            "precision": self._kind.precision,
            "iterations": self.iterations,
            "dimensions": self._dimensions,
            "ensembles": count,
            "rungs": rungs,
            "half": width // 2,
            "density": self._graph,
            "moves": self._moves,
            "tuned": self._tuned,
        }
        with np.errstate(over="ignore"):  # the check of the densities tells whether it matters
            cast = {
                name: np.array(a, self._kind.precision, order="C") for name, a in arrays.items()
            }
        return {"program": program, **cast}
