"""The gradient sampler on an accelerator, which takes its trajectories from the first step on.

Tuning is the same as on the CPU. A stride that fails a check against the CPU's float64 ends the job
in sampling. In warm-up, where walkers may be far from the device's centre, the CPU takes it.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np

from tilewalk_engine.backends.ensemble import Ensemble, Walk
from tilewalk_engine.backends.sequences import DeviceSequencer, Outcome
from tilewalk_engine.backends.state_rows import POSITION
from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.common.faults import RunFailure
from tilewalk_engine.common.streams import Purpose
from tilewalk_engine.graph.work import serial_steps
from tilewalk_engine.samplers.ellipsoid import Ellipsoid
from tilewalk_engine.samplers.hmc.device_program import DeviceProgram
from tilewalk_engine.samplers.hmc.dynamics import TALLIES
from tilewalk_engine.samplers.hmc.program import GRADIENTS_PER_LEAP, Program
from tilewalk_engine.samplers.hmc.sampler import HmcSampler, Stride
from tilewalk_engine.samplers.hmc.state import HmcState
from tilewalk_engine.samplers.posterior import Posterior
from tilewalk_engine.samplers.sampler import Options

_WALLS, _NANS, _INFINITIES, _DIVERGENCES = map(
    TALLIES.index, ("walls", "nan_proposals", "infinities", "divergences")
)


def hmc_sampler(posterior: Posterior, options: Options) -> HmcSampler:
    """On the back end's accelerator, if it has one."""
    device = posterior.backend.device_sequencer(posterior.as_graph(), options.walkers, options.seed)
    return (
        DeviceHmcSampler(posterior, options, device) if device else HmcSampler(posterior, options)
    )


@dataclass(frozen=True)
class _Taken:
    """A batch's stride, which is yet to be checked."""

    outcome: Outcome
    traces: Array
    registers: list[tuple[slice, Array]]  # for the host's
    sums: dict[int, Array]  # over its walkers, by their register's first row


class DeviceHmcSampler(HmcSampler):
    def __init__(self, posterior: Posterior, options: Options, device: DeviceSequencer) -> None:
        super().__init__(posterior, options)
        self._device, self._tried = device, min(options.walkers, policy.TRIAL_WALKERS)
        self._examiner = posterior.backend.sequencer(self._tried, options.seed)
        self._operations = serial_steps(*self._stages.gradient.outputs)
        self._sums: dict[int, Array] = {}  # as in `_Taken`, if the device took the last stride
        self._loaded_batch = 0

    def init(
        self, ensembles: Sequence[Ensemble], modes: list[Ellipsoid], long_tailed: bool
    ) -> HmcState:
        self._device.centre_on(ensembles)
        return super().init(ensembles, modes, long_tailed)

    def adapt(self, state: HmcState, ensembles: Sequence[Ensemble], disturbed: bool) -> None:
        """It works on copies, since a fit's gradients may wait for a compile that is abandoned."""
        assert state.window is not None
        if state.window.end >= state.next_fit:
            self._device.centre_on(ensembles)
        new_state, new_ensembles = deepcopy((state, ensembles))
        super().adapt(new_state, new_ensembles, disturbed)
        for old, new in zip([state, *ensembles], [new_state, *new_ensembles], strict=True):
            vars(old).update(vars(new))

    def _fit_gradients(
        self, state: HmcState, ladder: Array, rung: int, columns: Array
    ) -> Array | None:
        if not self._device.took_last_stride:
            return None
        ensembles, walkers = self._batch(len(state.energies)), self._options.walkers
        count = columns.shape[1]
        program, layout = self._load_device(state, ladder), self._new_layout(state)
        position = layout.rungs[rung].position if self._stages.to_model else layout.proposal
        position, found = slice(position.start, position.start + self._dimensions), []
        for first in range(0, count, ensembles * walkers):
            batch = columns.take(range(first, first + ensembles * walkers), 1, mode="wrap")
            given = [(position, batch.reshape(-1, ensembles, walkers).swapaxes(0, 1))]
            order, streams = program.gradient_order(rung), [0] * ensembles
            self._device.run(order, given, slice(0, ensembles), streams, range(0))
            found += list(self._device.read(layout.gradient)[:, : self._dimensions])
        self._device.count_gradients(count)
        return np.hstack(found)[:, :count]

    def _load_device(self, state: HmcState, ladder: Array) -> DeviceProgram:
        parts = self._stages, self._new_layout(state), state.rungs, ladder, self._jump(state)
        program = DeviceProgram(self._posterior, *parts, self._device.centre)
        self._device.load(program.listing, self._batch(len(state.energies)))
        return program

    def _load(self, state: HmcState, ensembles: Sequence[Ensemble]) -> Program:
        self._ladder = ensembles[0].inverse_temperatures
        self._on_device = self._load_device(state, self._ladder)
        program = super()._load(state, ensembles)
        self._examiner.load(program.instructions)
        self._loaded_batch = self.batch(ensembles)
        return program

    def _batch(self, ensembles: int) -> int:
        return ensembles // len(self._device.batches(ensembles))

    def batch(self, ensembles: Sequence[Ensemble]) -> int:
        return self._batch(len(ensembles))

    def stride(self, state: HmcState, ensembles: Sequence[Ensemble]) -> int:
        gradients = sum(GRADIENTS_PER_LEAP * each.mean_leaps + 1 for each in state.rungs)
        work, operations = self.step_work(state, ensembles), int(gradients * self._operations)
        rows = self._new_layout(state).recorded_rows
        return self._device.stride(work, operations, self.batch(ensembles), rows)

    def _energy_origin(self, ensemble: Ensemble) -> float:
        return self._on_device.typical_energy or super()._energy_origin(ensemble)

    def step(
        self,
        state: HmcState,
        ensembles: Sequence[Ensemble],
        purpose: Purpose,
        steps: range,
        gap: int,
    ) -> tuple[int, list[Walk]]:
        self._trial_gradients = 0
        if self.batch(ensembles) != self._loaded_batch:
            self._program = None
        try:
            count, (first, *rest) = super().step(state, ensembles, purpose, steps, gap)
        except BaseException:
            self._program = None  # the device may have lost it
            raise
        return count, [replace(first, gradients=first.gradients + self._trial_gradients), *rest]

    def _run(self, state: HmcState, program: Program, stride: Stride) -> Sequence[Array]:
        taken, why, self._sums = list[_Taken](), None, {}
        is_due = any(step % policy.TRIAL_STEPS == 0 for step in stride.steps)
        for batch in self._device.batches(len(stride.streams)):
            rungs = range(len(state.rungs)) if is_due or not self._device.took_last_stride else ()
            trials = (self._try_a_leap(program, stride, batch, rung) for rung in rungs)
            if why := next(filter(None, trials), None):
                break
            taken.append(self._take(state, stride, batch))
        if why := why or self._device.settle([each.outcome for each in taken]):
            if not stride.warming:
                raise why
            self._device.give_way()
            return super()._run(state, program, stride)
        for each in taken:  # as if the CPU had taken the stride
            for register, values in each.registers:
                for registers, own in zip(self._registers[each.outcome.batch], values, strict=True):
                    registers[register] = own
        self._sums = {row: np.sum([each.sums[row] for each in taken], 0) for row in taken[0].sums}
        return [trace for each in taken for trace in each.traces]

    def _given(self, batch: slice) -> list[tuple[slice, Array]]:
        """The registers that last through a stride, with the states first."""
        lasting = [self._layout.states, *(own.tallies for own in self._layout.rungs)]
        return [(r, np.array([each[r] for each in self._registers[batch]])) for r in lasting]

    def _try_a_leap(
        self, program: Program, stride: Stride, batch: slice, rung: int
    ) -> RunFailure | None:
        """The same leap on both, whose Metropolis test tries the gradient and all else at once.

        A longer trajectory could be chaotic, and the two would part with no fault in either.
        """
        first, chance = stride.steps[:1], self._layout.chance
        given, streams = self._given(batch), stride.streams[batch]
        self._device.run(self._on_device.trial_order(rung), given, batch, streams, first)
        number = first.start // policy.TRIAL_STEPS % len(streams)
        registers = self._examiner.registers(self._layout.rows)
        for register, values in given:
            registers[register] = values[number, :, : self._tried]
        order = program.trial_order(rung)
        self._examiner.run(order, [(registers, streams[number])], first.start, 0)
        found = self._device.read(chance)
        self._device.count_gradients(GRADIENTS_PER_LEAP * found.size)
        self._trial_gradients += GRADIENTS_PER_LEAP * (found.size + self._tried)
        states = given[0][1][number, None, self._layout.rungs[rung].state, : self._tried]
        return self._device.check_chances(
            states, found[number, 0, : self._tried], registers[chance][0]
        )

    def _take(self, state: HmcState, stride: Stride, batch: slice) -> _Taken:
        layout, read, steps = self._layout, self._device.read, stride.steps
        order = self._on_device.order(steps, stride.leaps, stride.gap, stride.warming)
        given = self._given(batch)
        traces = self._device.run(order, given, batch, stride.streams[batch], steps)
        results, rejected = [(register, read(register)) for register, _ in given], []
        (_, states), (_, tallies), *_ = results
        if tallies[:, _DIVERGENCES].any():
            results.append((layout.divergent, read(layout.divergent)))
        if (walled := tallies[:, _WALLS] > 0).any():
            rejected += list(read(self._on_device.walled).swapaxes(1, 2)[walled])
        if (faulty := tallies[:, _NANS] + tallies[:, _INFINITIES] > 0).any():
            results.append((layout.fault, faults := read(layout.fault)))
            rejected += list(points := faults.swapaxes(1, 2)[faulty])
            # Far out, float32 overflows where the model is sound.
            density = self._posterior.density_kernel(points[:, POSITION].T)[0].sum(axis=0)
            tallies[:, _NANS][faulty] *= ~(density < np.inf)
            tallies[:, _INFINITIES][faulty] *= density == np.inf
        gradients = GRADIENTS_PER_LEAP * int(stride.leaps.sum()) * states[:, 0].size
        proposals, is_stored = read(layout.proposal), not stride.warming
        by_rung = states.reshape(len(states), -1, *proposals.shape[1:])
        outcome = Outcome(
            batch, self._ladder, by_rung, proposals, rejected, steps.stop, gradients, is_stored
        )
        sums = {
            register.start: read(register, summed=True).sum(axis=(0, 2)) * tuning.metric.scales**2
            for own, tuning in zip(layout.rungs, state.rungs, strict=True)
            for register in (own.jumps, own.growths)
            if stride.warming
        }
        return _Taken(outcome, traces, results, sums)

    def _total(self, register: slice) -> Array:
        return self._sums[register.start] if self._sums else super()._total(register)
