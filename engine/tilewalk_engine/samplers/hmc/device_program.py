"""What the gradient sampler's instructions need to run on an accelerator, perhaps in float32."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from tilewalk_engine.backends.move_steps import Proposal, Tuned
from tilewalk_engine.backends.sequences import Call, Listing, Stage
from tilewalk_engine.backends.state_rows import DENSITY, DENSITY_ROWS, POSITION
from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.graph.arrays import index, reduce
from tilewalk_engine.graph.maths import equal, square, where
from tilewalk_engine.graph.node import Node
from tilewalk_engine.samplers.hmc import dynamics
from tilewalk_engine.samplers.hmc.program import Layout, ModelStages, Program
from tilewalk_engine.samplers.hmc.tuning import RungTuning
from tilewalk_engine.samplers.metric import LowRank
from tilewalk_engine.samplers.posterior import Posterior


class WhitenedDynamics(dynamics.Dynamics):
    """The same trajectory, with the whitened momentum in the velocity's register.

    That costs a second product with the directions in each leap. But the kinetic energy is then a
    plain sum of squares, so no rounding of the metric can bias the Metropolis test.
    """

    def _first_velocity(self, normals: Node) -> Node:
        return normals

    def _force(self, gradient: Node) -> Node:
        return self._stretched(self._scales * gradient, "colour")

    def _speed(self, velocity: Node) -> Node:
        return self._scales * self._stretched(velocity, "colour")

    def _kinetic(self, velocity: Node) -> Node:
        return 0.5 * reduce("add", square(velocity))

    def _measured(self, offset: Node) -> Node:
        """In the metric's scales, since a square in the user's units may be beyond float32."""
        return offset / self._scales


_dynamics_for = lru_cache(maxsize=16)(WhitenedDynamics)


@lru_cache(maxsize=16)
def _wall_note(rows: int) -> Stage:
    def note(diverged: Node, proposal: Node, before: Node) -> list[Node]:
        is_finite = abs(reduce("add", index(proposal, DENSITY))) < math.inf
        return [where(equal(diverged, 0) & ~is_finite, proposal, before)]

    return dynamics.general_stage(note, diverged=(), proposal=(rows,), before=(rows,))


class DeviceProgram(Program):
    """Its shapes do not depend on the tuning, since a compile may take minutes."""

    def __init__(
        self,
        posterior: Posterior,
        stages: ModelStages,
        layout: Layout,
        tunings: Sequence[RungTuning],
        inverse_temperatures: Array,
        jump: tuple[Proposal, Tuned] | None,
        centre: Array | None,
    ) -> None:
        """Registers hold offsets from their values at the `centre`, a walker's state."""
        dimensions = layout.dimensions
        self.walled = slice(layout.rows, layout.rows + dimensions + DENSITY_ROWS)  # a last proposal
        if jump and centre is not None:
            jump = jump[0], jump[0].standardised(jump[1], centre[POSITION], np.ones(dimensions))
        super().__init__(stages, layout, tunings, inverse_temperatures, jump)
        shown = [each for own in layout.rungs for each in (own.tallies, own.jumps, own.growths)]
        shown += [layout.states, layout.chance, self.walled]
        shown += [layout.proposal, layout.divergent, layout.fault, layout.gradient]
        self.listing = Listing(
            self.instructions,
            self.blocks,
            self.walled.stop,
            layout.states,
            shown,
            None if centre is None else self._origins(posterior, tunings, centre),
            dict.fromkeys(stages.all(), ()) | {stages.gradient: (stages.differentiated,)},
        )

    def _origins(self, posterior: Posterior, tunings: Sequence[RungTuning], centre: Array) -> Array:
        """All rungs' states have the one centre, so that a swap can exchange their offsets."""
        r, origins = self._layout, np.zeros(self.walled.stop)
        for register in (r.proposal, r.divergent, r.fault, self.walled):
            origins[register] = centre
        for own, tuning in zip(r.rungs, tunings, strict=True):
            mapped = posterior.mapped(centre[None, POSITION], tuning.pseudo, to_model=False)
            (position,), log_jacobian = (np.nan_to_num(x, posinf=0, neginf=0) for x in mapped)
            origins[own.state], origins[own.jacobians] = centre, log_jacobian
            origins[own.start] = origins[own.position] = position
        energy = -(centre[DENSITY].sum() + origins[r.rungs[0].jacobians.start])
        for own in r.rungs:
            origins[own.tallies.start + dynamics.TALLIES.index("energy_origin")] = energy
        return origins

    @property
    def typical_energy(self) -> float | None:
        """Float32 sums of squares need an origin that is closer than the log density alone."""
        if (origins := self.listing.origins) is None:
            return None
        tallies = origins[self._layout.rungs[0].tallies]
        return float(tallies[dynamics.TALLIES.index("energy_origin")] + self._layout.dimensions / 2)

    def _motion(self, tuning: RungTuning) -> tuple[dynamics.Dynamics, dict[str, Array]]:
        dimensions, metric = self._layout.dimensions, tuning.metric
        most = dimensions if dimensions <= policy.DENSE_METRIC else policy.CANDIDATE_DIRECTIONS
        directions, gains = np.zeros((dimensions, most)), np.zeros(most)
        if isinstance(metric, LowRank):
            directions[:, : tuning.rank] = metric.directions.T
            gains[: tuning.rank] = metric.stretches - 1
        shared = {"scales": metric.scales, "directions": directions, "colour": gains}
        return _dynamics_for(dimensions, most), shared

    def _notes(self) -> list[Call]:
        """No walker ever stands where the device wrongly finds no density, so those are kept."""
        r = self._layout
        stage = _wall_note(r.dimensions + DENSITY_ROWS)
        return [*super()._notes(), Call(stage, [r.diverged, r.proposal, self.walled, self.walled])]

    def gradient_order(self, rung: int) -> AnyArray:
        return np.array(self._trajectories[rung].leap[:1])
