"""Lays out a walker's registers, and lists the instructions of a step on every rung.

A trajectory drifts first and last. So it needs no gradient at its ends, a walker has no state but
its position, and the test at its end uses the very density that is stored.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tilewalk_engine.backends.move_steps import MOST_PARTNERS, Proposal, Tuned
from tilewalk_engine.backends.sequences import Call, Draw, Instruction, NextStep, Record, Stage
from tilewalk_engine.backends.state_rows import DENSITY_ROWS
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.gradient.reverse import value_and_gradient
from tilewalk_engine.graph.maths import isnan, where
from tilewalk_engine.graph.node import Node, building
from tilewalk_engine.graph.work import work_of
from tilewalk_engine.samplers.hmc import dynamics
from tilewalk_engine.samplers.hmc.tuning import RungTuning
from tilewalk_engine.samplers.noncentring import Noncentring
from tilewalk_engine.samplers.posterior import Posterior

# Blanes, Casas and Sanz-Serna's (2014) two-stage integrator: this share of a step, a half kick, the
# middle, a half kick, and this share again.
OUTER_DRIFT = 0.21178
GRADIENTS_PER_LEAP = 2
# Beside a rung's own stream, which is its number.
_SWAP_STREAMS, _JUMP_STREAM = 1 << 10, 1 << 11


def walkers_gradient(
    noncentring: Noncentring, position: Node, density: Node, is_tempered: bool
) -> tuple[Node, list[Node]]:
    """The log density and its gradient, in the coordinates that walkers move in."""
    mapped, (parts,) = noncentring.to_model(density)
    total = dynamics.tempered(parts) if is_tempered else arrays.reduce("add", parts)
    return value_and_gradient(total + mapped.log_jacobian, [position])


class ModelStages:
    """The stages that depend on the model."""

    def __init__(self, posterior: Posterior, is_tempered: bool) -> None:
        self._posterior, self._is_tempered = posterior, is_tempered
        self.noncentring, position = posterior.noncentring, posterior.model.position
        self.density = Stage([position], [posterior.density])
        self.to_model = self.from_model = None
        with building(posterior.limits.for_passes()):
            self.differentiated, gradient = walkers_gradient(
                self.noncentring, position, posterior.density, is_tempered
            )
            if posterior.has_solves:
                # A trajectory coasts where a solve fails, so one that ends there is counted for
                # what it is, and not as a divergence. Any field of force keeps the chain exact.
                gradient = [where(isnan(each), 0, each) for each in gradient]
            self.gradient = Stage([position], gradient)
        if self.noncentring.levels:
            self.from_model, self.to_model = posterior.noncentring_stages

    @cached_property
    def gradient_work(self) -> int:
        return work_of(*self.gradient.outputs)

    def all(self) -> list[Stage]:
        return [s for s in (self.gradient, self.density, self.to_model, self.from_model) if s]


@dataclass(frozen=True)
class RungRegisters:
    state: slice
    tallies: slice
    jumps: slice
    growths: slice
    # In its own non-centred coordinates, for which an accelerator has other origins on each rung:
    start: slice
    position: slice
    jacobians: slice


class Layout:
    """Rungs take turns, so they share most registers that a trajectory works in."""

    def __init__(self, dimensions: int, rungs: int, jump_uniforms: int) -> None:
        self.dimensions, self.rows = dimensions, 0
        state, pairs = dimensions + DENSITY_ROWS, (dimensions + 1) // 2
        self.states = self._take(rungs * state)
        self.recorded_rows = rungs * state + 1  # and the divergences so far
        self.rungs = [
            RungRegisters(
                slice(rung * state, (rung + 1) * state),
                *map(self._take, (len(dynamics.TALLIES), *[dimensions] * 4, 2)),
            )
            for rung in range(rungs)
        ]
        self.proposal, self.divergent, self.fault = (self._take(state) for _ in range(3))
        self.velocity = self._take(dimensions)
        self.gradient = self._take(2 * pairs)  # and before it is needed, the normal draws
        self.uniforms = self._take(
            dynamics.CHOICE_UNIFORMS + 2 * max(pairs, jump_uniforms // 2 + 1)
        )
        self.step, self.time, self.kinetic, self.chance = (self._take(1) for _ in range(4))
        self.accepted, self.diverged, self.is_fault = (self._take(1) for _ in range(3))

    def _take(self, rows: int) -> slice:
        self.rows += rows
        return slice(self.rows - rows, self.rows)


def _from(register: slice, first: int) -> slice:
    return slice(register.start + first, register.stop)


@dataclass(frozen=True)
class _Trajectory:
    """Places in the list of instructions."""

    opening: list[int]
    leap: list[int]
    last_leap: list[int]
    measuring: list[int]
    closing: list[int]


class Program:
    def __init__(
        self,
        stages: ModelStages,
        layout: Layout,
        tunings: Sequence[RungTuning],
        inverse_temperatures: Array,
        jump: tuple[Proposal, Tuned] | None,
    ) -> None:
        """A `jump` is an independent proposal, which carries the cold rung between modes."""
        self._stages, self._layout = stages, layout
        self.instructions: list[Instruction] = []
        self.blocks: list[list[int]] = []  # of places that always run together
        self._trajectories = [
            self._trajectory(rung, tuning, inverse_temperatures[rung])
            for rung, tuning in enumerate(tunings)
        ]
        swaps = [self._swap(k + 1, gap) for k, gap in enumerate(-np.diff(inverse_temperatures))]
        # Even and odd pairs take turns, which carries a walker across the ladder in a line.
        self._swaps = [[place for swap in swaps[k::2] for place in swap] for k in (0, 1)]
        self._jump = self._jumping(*jump) if jump else []
        count = layout.rungs[0].tallies.start + dynamics.TALLIES.index("divergences")
        self._record = self._add(Record(layout.states), Record(slice(count, count + 1)))
        self._next = self._add(NextStep())

    def _add(self, *instructions: Instruction) -> list[int]:
        first = len(self.instructions)
        self.instructions += instructions
        self.blocks.append(list(range(first, len(self.instructions))))
        return self.blocks[-1]

    def _motion(self, tuning: RungTuning) -> tuple[dynamics.Dynamics, dict[str, Array]]:
        motion = dynamics.dynamics_for(self._layout.dimensions, tuning.rank)
        return motion, dynamics.metric_arrays(tuning.metric)

    def _notes(self) -> list[Call]:
        """Where the cold rung's troubles were."""
        r = self._layout
        return [
            self._choice(r.diverged, r.rungs[0].state, r.divergent, r.divergent),
            self._choice(r.is_fault, r.proposal, r.fault, r.fault),
        ]

    def _choice(self, flag: slice, taken: slice, other: slice, into: slice) -> Call:
        stage = dynamics.choice(self._layout.dimensions + DENSITY_ROWS)
        return Call(stage, [flag, taken, other, into])

    def _parts(self, state: slice) -> slice:
        return _from(state, self._layout.dimensions)

    def _trajectory(self, rung: int, tuning: RungTuning, inverse_temperature: float) -> _Trajectory:
        r, stages, own = self._layout, self._stages, self._layout.rungs[rung]
        motion, shared = self._motion(tuning)
        shared |= stages.noncentring.shared(tuning.pseudo) | {
            "inverse_temperature": np.array(inverse_temperature),
            "step": np.array(tuning.step),
        }

        def call(stage: Stage, *registers: slice, **numbers: float) -> Call:
            return Call(stage, registers, shared | {k: np.array(x) for k, x in numbers.items()})

        # With no hierarchy, walkers move in the model's own coordinates.
        start, position = (own.start, own.position) if stages.to_model else (own.state, r.proposal)
        entering, leaving = [], []
        if stages.from_model and stages.to_model:
            entering = [call(stages.from_model, own.state, start, own.jacobians)]
            leaving = [call(stages.to_model, position, r.proposal, _from(own.jacobians, 1))]
        radii = _from(r.uniforms, dynamics.CHOICE_UNIFORMS)
        drawn = slice(r.uniforms.start, radii.start + 2 * motion.pairs)
        halves = [
            _from(register, k * motion.pairs) for register in (radii, r.gradient) for k in (0, 1)
        ]
        launched = [position, r.velocity, r.step, r.time, r.kinetic]
        opening = self._add(
            *entering,
            Draw(drawn, rung),
            call(motion.normals, *halves),
            call(motion.launch, start, r.gradient, r.uniforms, *launched, drift=OUTER_DRIFT),
        )
        moved = [position, r.velocity, r.gradient, r.step, r.time, position, r.velocity, r.time]
        (gradient,) = self._add(call(stages.gradient, position, r.gradient))
        middle, joint, end = (
            self._add(call(motion.leap, *moved, kick=0.5, drift=drift))[0]
            for drift in (1 - 2 * OUTER_DRIFT, 2 * OUTER_DRIFT, OUTER_DRIFT)
        )
        parts = self._parts(own.state), self._parts(r.proposal)
        verdict = [r.accepted, r.diverged, r.is_fault, r.chance, own.tallies]
        judging = self._add(
            *leaving,
            call(stages.density, r.proposal, parts[1]),
            call(
                motion.judge,
                r.velocity,
                r.kinetic,
                *parts,
                own.jacobians,
                r.uniforms,
                own.tallies,
                *verdict,
            ),
        )
        sums = [own.jumps, own.growths] * 2
        measuring = self._add(
            call(motion.measure, start, position, r.velocity, r.chance, r.time, *sums)
        )
        accepting = self._choice(r.accepted, r.proposal, own.state, own.state)
        closing = self._add(*self._notes() * (rung == 0), accepting)
        leap = [gradient, middle, gradient]
        return _Trajectory(opening, [*leap, joint], [*leap, end, *judging], measuring, closing)

    def _swap(self, rung: int, gap: float) -> list[int]:
        r = self._layout
        cold, hot = r.rungs[rung - 1].state, r.rungs[rung].state
        tested = [self._parts(cold), self._parts(hot), r.uniforms, r.accepted]
        return self._add(
            Draw(slice(r.uniforms.start, r.uniforms.start + 2), _SWAP_STREAMS + rung),
            Call(dynamics.swap_test(), tested, {"gap": np.array(gap)}),
            self._choice(r.accepted, cold, hot, r.proposal),
            self._choice(r.accepted, hot, cold, cold),
            self._choice(r.accepted, r.proposal, hot, hot),
        )

    def _jumping(self, proposal: Proposal, tuned: Tuned) -> list[int]:
        r, state = self._layout, self._layout.rungs[0].state
        inputs = [state] * (1 + MOST_PARTNERS) + [_from(r.uniforms, 1)]
        tested = [self._parts(state), self._parts(r.proposal), r.kinetic, r.uniforms, r.accepted]
        return self._add(
            Draw(r.uniforms, _JUMP_STREAM),
            Call(
                Stage(proposal.inputs, proposal.outputs),
                [*inputs, r.proposal, r.kinetic],
                proposal.named(tuned),
            ),
            Call(self._stages.density, [r.proposal, self._parts(r.proposal)]),
            Call(dynamics.jump_test(), tested, {"inverse_temperature": np.array(1.0)}),
            self._choice(r.accepted, r.proposal, state, state),
        )

    def trial_order(self, rung: int) -> AnyArray:
        """One leap, up to its chance of acceptance."""
        return np.array(self._trajectories[rung].opening + self._trajectories[rung].last_leap)

    def order(self, steps: range, leaps: AnyArray, gap: int, measured: bool) -> AnyArray:
        """`leaps` has the shape (steps, rungs)."""
        order: list[int] = []
        for step, counts in zip(steps, leaps.tolist(), strict=True):
            for each, count in zip(self._trajectories, counts, strict=True):
                order += each.opening + each.leap * (count - 1) + each.last_leap
                order += each.measuring * measured + each.closing
            order += self._jump + self._swaps[step % 2]
            order += self._record * ((step + 1) % gap == 0) + self._next
        return np.array(order)
