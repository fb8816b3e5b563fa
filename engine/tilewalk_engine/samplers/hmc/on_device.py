"""The gradient sampler on an accelerator, which takes its trajectories from the first step on.

Tuning is the same as on the CPU. A stride that fails a check against the CPU's float64 ends the job
in sampling. In warm-up, where walkers may be far from the device's centre, the CPU takes it.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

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


class DeviceHmcSampler(HmcSampler):
    def __init__(self, posterior: Posterior, options: Options, device: DeviceSequencer) -> None:
        super().__init__(posterior, options)
        self._device, self._tried = device, min(options.walkers, policy.TRIAL_WALKERS)
        self._examiner = posterior.backend.sequencer(self._tried, options.seed)
        self._operations = serial_steps(*self._stages.gradient.outputs)
        self._scales: Array | None = None  # of the last stride's jumps, if the device took it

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

    def _fit_gradients(self, state: HmcState, columns: Array) -> Array | None:
        if not self._device.took_last_stride:
            return None
        (ensembles, walkers), count = state.energies.shape, columns.shape[1]
        program, layout = self._load_device(state), self._new_layout(state)
        position = layout.position if self._stages.to_model else layout.proposal
        position, found = slice(position.start, position.start + self._dimensions), []
        for first in range(0, count, ensembles * walkers):
            batch = columns.take(range(first, first + ensembles * walkers), 1, mode="wrap")
            given = [(position, batch.reshape(-1, ensembles, walkers).swapaxes(0, 1))]
            self._device.run(program.gradient_order(), given, [0] * ensembles, range(0))
            found += list(self._device.read(layout.gradient)[:, : self._dimensions])
        self._device.count_gradients(count)
        return np.hstack(found)[:, :count]

    def _load_device(self, state: HmcState) -> DeviceProgram:
        parts = self._stages, self._new_layout(state), state.rungs[0], self._jump(state)
        program = DeviceProgram(self._posterior, *parts, self._device.centre)
        self._device.load(program.listing, len(state.energies))
        return program

    def _load(self, state: HmcState, ensembles: Sequence[Ensemble]) -> Program:
        self._on_device, program = self._load_device(state), super()._load(state, ensembles)
        self._examiner.load(program.instructions)
        return program

    def _stride(self, state: HmcState, work: int) -> int:
        gradients = GRADIENTS_PER_LEAP * state.rungs[0].mean_leaps + 1
        return self._device.stride(work, int(gradients * self._operations))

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
        try:
            count, (first, *rest) = super().step(state, ensembles, purpose, steps, gap)
        except BaseException:
            self._program = None  # the device may have lost it
            raise
        return count, [replace(first, gradients=first.gradients + self._trial_gradients), *rest]

    def _run(self, state: HmcState, program: Program, stride: Stride) -> Sequence[Array]:
        own = self._layout.rungs[0]
        given = [
            (r, np.array([each[r] for each in self._registers])) for r in (own.state, own.tallies)
        ]
        is_due = any(step % policy.TRIAL_STEPS == 0 for step in stride.steps)
        why = None
        if is_due or not self._device.took_last_stride:
            why = self._try_a_leap(program, stride, given)
        if not why:
            order = self._on_device.order(stride.steps, stride.leaps, stride.gap, stride.warming)
            traces = self._device.run(order, given, stride.streams, stride.steps)
            if not (why := self._take_results(stride)):
                self._scales = state.rungs[0].metric.scales
                return list(traces)
        if not stride.warming:
            raise why
        self._device.give_way()
        self._scales = None
        return super()._run(state, program, stride)

    def _try_a_leap(
        self, program: Program, stride: Stride, given: list[tuple[slice, Array]]
    ) -> RunFailure | None:
        """The same leap on both, whose Metropolis test tries the gradient and all else at once.

        A longer trajectory could be chaotic, and the two would part with no fault in either.
        """
        first, chance = stride.steps[:1], self._layout.chance
        self._device.run(self._on_device.trial_order(), given, stride.streams, first)
        number = first.start // policy.TRIAL_STEPS % len(stride.streams)
        registers = self._examiner.registers(self._layout.rows)
        for register, values in given:
            registers[register] = values[number, :, : self._tried]
        self._examiner.run(
            program.trial_order(), [(registers, stride.streams[number])], first.start, 0
        )
        found = self._device.read(chance)
        self._device.count_gradients(GRADIENTS_PER_LEAP * found.size)
        self._trial_gradients = GRADIENTS_PER_LEAP * (found.size + self._tried)
        states = given[0][1][number, None, :, : self._tried]
        return self._device.check_chances(
            states, found[number, 0, : self._tried], registers[chance][0]
        )

    def _take_results(self, stride: Stride) -> RunFailure | None:
        """If they pass, they go to the host's registers, as if the CPU had taken the stride."""
        layout, read = self._layout, self._device.read
        states, tallies = read(layout.states), read(layout.rungs[0].tallies)
        results, rejected = [(layout.states, states), (layout.rungs[0].tallies, tallies)], []
        if tallies[:, _DIVERGENCES].any():
            results.append((layout.divergent, read(layout.divergent)))
        if (walled := tallies[:, _WALLS] > 0).any():
            rejected += list(read(self._on_device.walled).swapaxes(1, 2)[walled])
        if (faulty := tallies[:, _NANS] + tallies[:, _INFINITIES] > 0).any():
            results.append((layout.fault, faults := read(layout.fault)))
            rejected += list(points := faults.swapaxes(1, 2)[faulty])
            # Far out, float32 overflows where the model is sound.
            density = self._posterior.parts(points[:, POSITION]).sum(axis=0)
            tallies[:, _NANS][faulty] *= ~(density < np.inf)
            tallies[:, _INFINITIES][faulty] *= density == np.inf
        gradients = GRADIENTS_PER_LEAP * int(stride.leaps.sum()) * states[:, 0].size
        outcome = Outcome(
            states,
            read(layout.proposal),
            rejected,
            stride.steps.stop,
            gradients,
            not stride.warming,
        )
        if why := self._device.settle(outcome):
            return why
        for register, values in results:
            for registers, own in zip(self._registers, values, strict=True):
                registers[register] = own
        return None

    def _total(self, register: slice) -> Array:
        if self._scales is None:
            return super()._total(register)
        return np.asarray(
            self._device.read(register, summed=True).sum(axis=(0, 2)) * self._scales**2
        )
