"""Moves ensembles on a worker's accelerators, from the first step of warm-up.

A stride that fails a check against the CPU's float64 ends the job in sampling. In warm-up, where
walkers may be far from the device's centre, the CPU takes it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tilewalk_engine.backends.accelerator.accuracy import Comparison
from tilewalk_engine.backends.accelerator.attachment import Attachment
from tilewalk_engine.backends.accelerator.device_state import Standardisation
from tilewalk_engine.backends.accelerator.link import Message
from tilewalk_engine.backends.accelerator.program import Program
from tilewalk_engine.backends.accelerator.randoms import Randoms
from tilewalk_engine.backends.accelerator.room import largest_array
from tilewalk_engine.backends.accelerator.trouble import Inaccurate
from tilewalk_engine.backends.backend import Density
from tilewalk_engine.backends.cpu.backend import CpuBackend
from tilewalk_engine.backends.ensemble import Ensemble, Walk
from tilewalk_engine.backends.move_steps import Assignment, Proposal
from tilewalk_engine.backends.state_rows import POSITION
from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.common.streams import Purpose
from tilewalk_engine.graph.work import PER_SECOND

_MOST_STEPS = 256  # in a stride, where overheads and not the work set the pace
_STRIDE_NUMBERS = 2**20  # of state, which bounds the random inputs too


@dataclass(frozen=True)
class _Taken:
    """A batch's steps, which have passed the checks."""

    walkers: AnyArray  # in the device's own bits
    cycles: int | None
    density_error: float
    results: list[tuple[Walk, Array]]


class DeviceStepper:
    """A walk that raises leaves the run's state as it was, so that the CPU can take it up."""

    def __init__(
        self, host: CpuBackend, attachment: Attachment, density: Density, walkers: int, seed: int
    ) -> None:
        self._attachment, self._link, self._device = attachment, attachment.link, attachment.device
        self._host, self._watch, self._density, self._seed = host, host.watch, density, seed
        self._on_host = host.move_stepper(density, walkers, seed)
        self.width = self._on_host.width
        self._elements = largest_array([density.parts]) * walkers // 2  # of one rung
        self._held: tuple[Program, list[Message]] | None = None  # by the devices

    def prepare(self, proposals: Sequence[Proposal]) -> None:
        """The CPU compiles the moves only if it must take a stride."""

    def batch(self, ensembles: Sequence[Ensemble]) -> int:
        return self._attachment.batch(ensembles[0].rungs * self._elements)

    def stride(self, ensembles: Sequence[Ensemble], step_work: int) -> int:
        steps = min(
            int(policy.STRIDE_SECONDS * PER_SECOND * self._link.kind.speed) // step_work,
            _MOST_STEPS,
            _STRIDE_NUMBERS // (len(ensembles) * ensembles[0].state.size),
        )
        return 1 << max(steps, 1).bit_length() - 1  # whole calls, which are powers of two as well

    def end_window(self, ensembles: Sequence[Ensemble]) -> None:
        self._device.take_back(ensembles, self._on_host.density)

    def walk(
        self,
        proposals: Sequence[Proposal],
        assignments: Sequence[Assignment],
        purpose: Purpose,
        steps: range,
        gap: int,
        step_work: int,
    ) -> tuple[int, list[tuple[Walk, Array]]]:
        try:
            return len(steps), self._walk(proposals, assignments, purpose, steps, gap)
        except Inaccurate:
            if purpose == Purpose.SAMPLING:
                raise
        self.end_window(ensembles := [assignment.ensemble for assignment in assignments])
        steps = steps[: self._on_host.stride(ensembles, step_work)]
        shorter = [replace(each, schedule=each.schedule[: len(steps)]) for each in assignments]
        return self._on_host.walk(proposals, shorter, purpose, steps, gap, step_work)

    def _walk(
        self,
        proposals: Sequence[Proposal],
        assignments: Sequence[Assignment],
        purpose: Purpose,
        steps: range,
        gap: int,
    ) -> list[tuple[Walk, Array]]:
        device, ensembles = self._device, [assignment.ensemble for assignment in assignments]
        batches = self._attachment.batches(len(ensembles), ensembles[0].rungs * self._elements)
        randoms = Randoms(self._seed, proposals, self._link.kind.precision, self._host.machine)
        is_stored = purpose == Purpose.SAMPLING
        with self._watch.timing("load"):
            standardisation = device.standardisation or self._new_standardisation(ensembles)
            program = self._load(proposals, assignments[batches[0]], standardisation)
            if device.walkers is None:
                starts = [self._start(program, randoms, assignments[batch]) for batch in batches]
                device.walkers = np.concatenate([walkers for walkers, _ in starts])
                device.standardisation = standardisation
                device.count(None, max(error for _, error in starts) if is_stored else None)
        record = {"first_record": (-1 - steps.start) % gap, "gap": gap}

        def inputs(share: Sequence[Assignment]) -> Message:
            return randoms.inputs(share, purpose, steps) | record

        taken = [
            self._take(program, assignments[batch], device.walkers[batch], inputs, steps)
            for batch in batches
        ]
        device.walkers = np.concatenate([each.walkers for each in taken])
        for ensemble, state in zip(ensembles, standardisation.to_host(device.walkers), strict=True):
            ensemble.state = state
        for each in taken:
            device.count(each.cycles, each.density_error if is_stored else None)
        return [result for each in taken for result in each.results]

    def _new_standardisation(self, ensembles: Sequence[Ensemble]) -> Standardisation:
        if self._link.kind.precision == "float64":
            return Standardisation.plain(ensembles[0].state.shape[1])
        return Standardisation.around(ensembles)

    def _load(
        self,
        proposals: Sequence[Proposal],
        batch: Sequence[Assignment],
        standardisation: Standardisation,
    ) -> Program:
        """Another centre gives the same graph, so only its constants are sent."""
        held, walkers = self._held, len(batch) * batch[0].ensemble.state[:, 0].size
        is_alike = held and (held[0].proposals, held[0].walkers) == (proposals, walkers)
        if held and is_alike and held[0].standardisation.equals(standardisation):
            return held[0]
        self._held, kind, limits = None, self._link.kind, self._attachment.limits
        program = Program(kind, self._density, proposals, walkers, standardisation, limits)
        described = [program.description(batch[s]) for s in self._attachment.shares(len(batch))]
        constants = program.constants()
        if held and held[1] == described:
            self._link.ask("fill", [constants] * len(described))
        else:
            messages = [{"program": each, **constants} for each in described]
            self._attachment.install(messages, self._watch)
        self._held = program, described
        return program

    def _start(
        self, program: Program, randoms: Randoms, batch: Sequence[Assignment]
    ) -> tuple[AnyArray, float]:
        """The walkers with the device's own densities, if those match the CPU's, and the error."""
        states = np.array([assignment.ensemble.state for assignment in batch])
        walkers = program.standardisation.to_device(states)
        record = {"first_record": 0, "gap": 1}
        found = self._ask(program, batch, walkers, lambda s: randoms.standing_inputs(s) | record)
        comparison = self._comparison(batch, states)
        comparison.check_start(program.standardisation.to_host(found["tried"]))
        return found["state"], comparison.largest_error

    def _take(
        self,
        program: Program,
        batch: Sequence[Assignment],
        walkers: AnyArray,
        inputs: Callable[[Sequence[Assignment]], Message],
        steps: range,
    ) -> _Taken:
        to_host, scale = program.standardisation.to_host, program.standardisation.scale
        found = self._ask(program, batch, walkers, inputs)
        with self._watch.timing("diagnose"):
            comparison = self._comparison(batch, to_host(found["state"]))
            comparison.check_sample(to_host(found["tried"]), steps.stop)
            faults = comparison.confirmed_faults(found["fault_counts"], to_host(found["faults"]))
        results, evaluations = [], len(steps) * walkers[0, :, 0].size
        for place, tallies in enumerate(found["tallies"] * np.append(scale[POSITION] ** 2, 1)):
            trace, accepted = to_host(found["trace"][:, place]), float(tallies[0, :, -1].sum())
            results.append((Walk(trace, evaluations, accepted, *faults[place]), tallies))
        return _Taken(found["state"], found["cycles"], comparison.largest_error, results)

    def _ask(
        self,
        program: Program,
        batch: Sequence[Assignment],
        walkers: AnyArray,
        inputs: Callable[[Sequence[Assignment]], Message],
    ) -> Message:
        """Walk on every device, and join the replies, with states laid out as an ensemble's."""
        messages = [
            inputs(batch[share]) | program.buffers(batch[share], walkers[share])
            for share in self._attachment.shares(len(batch))
        ]
        held, self._held = self._held, None  # after a failure the devices hold nothing
        replies, self._held = self._link.ask("walk", messages), held

        def joined(name: str, axis: int) -> AnyArray:
            return np.concatenate([reply[name] for reply in replies], axis)

        found: Message = {name: joined(name, -1) for name in ("faults", "fault_counts")}
        by_group = {name: joined(name, -2).swapaxes(-2, -3) for name in ("state", "tried", "trace")}
        for name, each in (by_group | {"tallies": joined("tallies", 0)}).items():
            found[name] = each.reshape(*each.shape[:-3], *walkers.shape[:2], *each.shape[-2:])
        cycles = [reply["cycles"] for reply in replies]  # the devices run side by side
        return found | {"cycles": None if None in cycles else max(cycles)}

    def _comparison(self, batch: Sequence[Assignment], states: Array) -> Comparison:
        ladders = np.array([each.ensemble.inverse_temperatures for each in batch])
        return Comparison(self._link.kind, self._density, self._on_host.density, ladders, states)
