"""The gradient sampler. Its walkers are independent chains, which take equally many leaps.

Warm-up pools them all, so a window of a few steps says as much as a long one of a single chain.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tilewalk_engine.backends.ensemble import EnergySums, Ensemble, Walk
from tilewalk_engine.backends.move_steps import Proposal, Tuned
from tilewalk_engine.backends.sequences import Registers
from tilewalk_engine.backends.state_rows import DENSITY, POSITION
from tilewalk_engine.common import policy, streams
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.common.streams import Purpose
from tilewalk_engine.graph.work import PER_SECOND
from tilewalk_engine.samplers.ellipsoid import Ellipsoid
from tilewalk_engine.samplers.hmc import dynamics, fisher
from tilewalk_engine.samplers.hmc.program import GRADIENTS_PER_LEAP, Layout, ModelStages, Program
from tilewalk_engine.samplers.hmc.state import HmcState, Measurements
from tilewalk_engine.samplers.hmc.warmup import Warmup
from tilewalk_engine.samplers.moves.fitted import Fitted
from tilewalk_engine.samplers.moves.move import proposal
from tilewalk_engine.samplers.posterior import Posterior
from tilewalk_engine.samplers.sampler import Options

_STEP_WORK, _COORDINATE_WORK = 600, 100  # of one trajectory, to draw its velocity and judge it


@dataclass(frozen=True)
class Stride:
    steps: range
    leaps: AnyArray  # (steps, rungs)
    gap: int
    warming: bool
    streams: list[int]  # each ensemble's
    work: int


class HmcSampler:
    def __init__(self, posterior: Posterior, options: Options) -> None:
        self._posterior, self._options = posterior, options
        self._dimensions = posterior.model.dimensions
        self._stages = ModelStages(posterior, options.is_tempered)
        self._sequencer = posterior.backend.sequencer(options.walkers, options.seed)
        self._warmup = Warmup(posterior, options, self._stages, self._fit_gradients)
        self._registers: list[Registers] = []  # of the ensembles that it stepped last
        self._program: Program | None = None  # until the tuning changes

    def prepare(self) -> None:
        self._sequencer.prepare(self._stages.all())

    def init(
        self, ensembles: Sequence[Ensemble], modes: list[Ellipsoid], long_tailed: bool
    ) -> HmcState:
        return self._warmup.begin(ensembles, modes)

    def adapt(self, state: HmcState, ensembles: Sequence[Ensemble], disturbed: bool) -> None:
        fixed = [self._fixed_work / self._leap_work(tuning.rank) for tuning in state.rungs]
        self._warmup.adapt(state, ensembles, fixed)
        self._program = None

    def fit(self, state: HmcState) -> list[Ellipsoid]:
        return state.modes

    def add_arms(self, state: HmcState, arms: list[Ellipsoid], weights: Array) -> None:
        state.jump = Fitted.first(state.modes, self._options)
        state.jump.add_arms(arms, weights)
        state.mixing = replace(state.mixing, far_from_gaussian=True)
        self._program, self._registers = None, []

    @cached_property
    def _fixed_work(self) -> int:
        return self._posterior.work + _STEP_WORK + _COORDINATE_WORK * self._dimensions

    def _leap_work(self, rank: int) -> int:
        each = self._stages.gradient_work + fisher.leap_work(self._dimensions, rank)
        return GRADIENTS_PER_LEAP * each

    def step_work(self, state: HmcState, ensembles: Sequence[Ensemble]) -> int:
        each = sum(self._fixed_work + t.mean_leaps * self._leap_work(t.rank) for t in state.rungs)
        return int(len(ensembles) * self._sequencer.width * each)

    def _fit_gradients(
        self, state: HmcState, ladder: Array, rung: int, columns: Array
    ) -> Array | None:
        return None

    def _jump(self, state: HmcState) -> tuple[Proposal, Tuned] | None:
        if not (move := state.jump):
            return None
        return proposal("fitted", move, tuned := move.arrays(), self._dimensions), tuned

    def _new_layout(self, state: HmcState) -> Layout:
        uniforms = state.jump.uniforms(self._dimensions) if state.jump else 0
        return Layout(self._dimensions, len(state.rungs), uniforms)

    def _load(self, state: HmcState, ensembles: Sequence[Ensemble]) -> Program:
        self._layout = self._new_layout(state)
        ladder = ensembles[0].inverse_temperatures  # which all share
        program = Program(self._stages, self._layout, state.rungs, ladder, self._jump(state))
        self._sequencer.load(program.instructions)
        return program

    def step(
        self,
        state: HmcState,
        ensembles: Sequence[Ensemble],
        purpose: Purpose,
        steps: range,
        gap: int,
    ) -> tuple[int, list[Walk]]:
        self._program = program = self._program or self._load(state, ensembles)
        work, warming = self.step_work(state, ensembles), purpose == Purpose.WARMUP
        if len(self._registers) != len(ensembles):
            self._registers = [self._sequencer.registers(self._layout.rows) for _ in ensembles]
        steps = steps[: self.stride(state, ensembles)]
        leaps = np.column_stack([tuning.leaps(steps) for tuning in state.rungs])
        for number, ensemble in enumerate(ensembles):
            self._fill(self._registers[number], ensemble, state.energies[number], warming)
        keys = [streams.stream(purpose, ensemble.number) for ensemble in ensembles]
        stride = Stride(steps, leaps, gap, warming, keys, work * len(steps))
        traces = self._run(state, program, stride)
        gradients = GRADIENTS_PER_LEAP * int(leaps.sum())
        walks = [
            self._walk(*each, len(steps), gradients)
            for each in zip(self._registers, ensembles, state.energies, traces, strict=True)
        ]
        if warming:
            walks[0] = replace(walks[0], gradients=walks[0].gradients + state.fit_gradients)
            self._warmup.take(state, self._measurements(len(steps)), walks)
        return len(steps), walks

    def stride(self, state: HmcState, ensembles: Sequence[Ensemble]) -> int:
        return max(1, int(policy.STRIDE_SECONDS * PER_SECOND) // self.step_work(state, ensembles))

    def batch(self, ensembles: Sequence[Ensemble]) -> int:
        return 1

    def _run(self, state: HmcState, program: Program, stride: Stride) -> Sequence[Array]:
        order = program.order(stride.steps, stride.leaps, stride.gap, stride.warming)
        ensembles = list(zip(self._registers, stride.streams, strict=True))
        return self._sequencer.run(order, ensembles, stride.steps.start, stride.work)

    def _energy_origin(self, ensemble: Ensemble) -> float:
        return -float(ensemble.state[0, DENSITY, 0].sum())

    def _fill(
        self, registers: Registers, ensemble: Ensemble, energies: Array, warming: bool
    ) -> None:
        layout = self._layout
        registers[layout.states] = ensemble.state.reshape(-1, self._options.walkers)
        tallies = np.zeros((len(dynamics.TALLIES), self._options.walkers))
        origin = self._energy_origin(ensemble)
        tallies[dynamics.TALLIES.index("last_energy")] = energies - origin
        tallies[dynamics.TALLIES.index("energy_origin")] = origin
        for rung in layout.rungs:
            registers[rung.tallies] = tallies
            if warming:
                registers[rung.jumps] = registers[rung.growths] = 0

    def _tallies(self, registers: Registers, rung: int) -> dict[str, Array]:
        return dict(zip(dynamics.TALLIES, registers[self._layout.rungs[rung].tallies], strict=True))

    def _walk(
        self,
        registers: Registers,
        ensemble: Ensemble,
        energies: Array,
        trace: Array,
        steps: int,
        gradients: int,
    ) -> Walk:
        """`energies` become each walker's last. `gradients` are those of one walker."""
        layout, walkers, tallies = self._layout, self._options.walkers, self._tallies(registers, 0)
        ensemble.state = registers[layout.states].reshape(ensemble.state.shape)
        sums = {name: float(each.sum()) for name, each in tallies.items()}
        origin, count = float(tallies["energy_origin"][0]), steps * walkers
        energies[:] = tallies["last_energy"] + origin

        def points(register: slice, name: str) -> Array:
            return registers[register][POSITION].T[tallies[name] > 0]

        records = trace.reshape(-1, layout.recorded_rows, walkers)
        return Walk(
            records[:, :-1].reshape(-1, *ensemble.state.shape),
            evaluations=walkers * (gradients + steps * ensemble.rungs),
            accepted=sums["accepted"],
            nan_proposals=int(sums["nan_proposals"]),
            nan_point=points(layout.fault, "nan_proposals")[0] if sums["nan_proposals"] else None,
            infinite_point=points(layout.fault, "infinities")[0] if sums["infinities"] else None,
            gradients=walkers * gradients,
            divergences=int(sums["divergences"]),
            divergent_points=points(layout.divergent, "divergences")
            if sums["divergences"]
            else None,
            divergence_counts=np.vstack([records[:, -1], tallies["divergences"]]),
            energies=EnergySums(
                count, origin, sums["energies"], sums["squared_energies"], sums["squared_changes"]
            ),
        )

    def _measurements(self, steps: int) -> list[Measurements]:
        found = []
        for number, rung in enumerate(self._layout.rungs):
            tallies = [self._tallies(registers, number) for registers in self._registers]
            chances, divergences, walls = (
                np.concatenate([each[name] for each in tallies])
                for name in ("chances", "divergences", "walls")
            )
            jumps, growths = self._total(rung.jumps), self._total(rung.growths)
            found.append(Measurements(steps, chances, divergences, walls, jumps, growths))
        return found

    def _total(self, register: slice) -> Array:
        """Over all walkers."""
        summed = sum(registers[register] for registers in self._registers)
        return np.asarray(summed @ np.ones(self._options.walkers))
