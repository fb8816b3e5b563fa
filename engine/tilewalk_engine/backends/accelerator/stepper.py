"""Moves ensembles on a worker's accelerators, once they have warmed up on the CPU."""

from collections.abc import Callable, Sequence

import numpy as np

from tilewalk_engine.backends.accelerator.accuracy import Comparison
from tilewalk_engine.backends.accelerator.attachment import Attachment
from tilewalk_engine.backends.accelerator.device_state import Standardisation
from tilewalk_engine.backends.accelerator.link import Message
from tilewalk_engine.backends.accelerator.program import Program
from tilewalk_engine.backends.accelerator.randoms import Randoms
from tilewalk_engine.backends.backend import Density
from tilewalk_engine.backends.cpu.backend import CpuBackend
from tilewalk_engine.backends.ensemble import Ensemble, Walk
from tilewalk_engine.backends.move_steps import Assignment, Proposal
from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.common.streams import Purpose
from tilewalk_engine.graph.work import PER_SECOND

_MOST_STEPS = 256  # in a stride, where overheads and not the work set the pace
_STRIDE_NUMBERS = 2**20  # of state, which bounds the random inputs too


class DeviceStepper:
    """A walk that raises leaves the run's state as it was, so that the CPU can take it up."""

    def __init__(
        self, host: CpuBackend, attachment: Attachment, density: Density, walkers: int, seed: int
    ) -> None:
        self._attachment, self._link, self._device = attachment, attachment.link, attachment.device
        self._host, self._watch, self._density, self._seed = host, host.watch, density, seed
        self._on_host = host.move_stepper(density, walkers, seed)
        self.width = self._on_host.width
        self._randoms: Randoms | None = None  # None until the devices hold this run

    def prepare(self, proposals: Sequence[Proposal]) -> None:
        self._on_host.prepare(proposals)

    def stride(self, ensembles: Sequence[Ensemble], purpose: Purpose, step_work: int) -> int:
        if purpose != Purpose.SAMPLING:
            return self._on_host.stride(ensembles, purpose, step_work)
        steps = min(
            int(policy.STRIDE_SECONDS * PER_SECOND * self._link.kind.speed) // step_work,
            _MOST_STEPS,
            _STRIDE_NUMBERS // (len(ensembles) * ensembles[0].state.size),
        )
        return 1 << max(steps, 1).bit_length() - 1  # whole calls, which are powers of two as well

    def walk(
        self,
        proposals: Sequence[Proposal],
        assignments: Sequence[Assignment],
        purpose: Purpose,
        steps: range,
        gap: int,
        step_work: int,
    ) -> list[tuple[Walk, Array]]:
        if purpose != Purpose.SAMPLING:
            return self._on_host.walk(proposals, assignments, purpose, steps, gap, step_work)
        randoms, self._randoms = self._randoms or self._load(proposals, assignments), None
        device = self._device
        assert device.standardisation is not None
        to_host = device.standardisation.to_host
        record = {"first_record": (-1 - steps.start) % gap, "gap": gap}
        found = self._ask(assignments, lambda share: randoms.inputs(share, steps) | record)
        states = to_host(found["state"])
        with self._watch.timing("diagnose"):
            comparison = self._comparison(assignments, states)
            comparison.check_sample(to_host(found["tried"]), steps.stop)
            faults = comparison.confirmed_faults(found["fault_counts"], to_host(found["faults"]))
        self._randoms, device.walkers = randoms, found["state"]
        device.density_error = max(device.density_error or 0.0, comparison.largest_error)
        if found["cycles"] is not None:
            device.cycles = (device.cycles or 0) + found["cycles"]
        results = []
        for place, assignment in enumerate(assignments):
            assignment.ensemble.state = states[place]
            tallies = np.zeros(
                (len(states[place]), len(proposals), self._density.position.size + 1)
            )
            np.add.at(tallies[:, :, -1].T, assignment.schedule, found["accepted"][:, place])
            evaluations = len(steps) * states[place, :, 0].size
            accepted = float(tallies[0, :, -1].sum())
            trace = to_host(found["trace"][:, place])
            results.append((Walk(trace, evaluations, accepted, *faults[place]), tallies))
        return results

    def _ask(
        self, assignments: Sequence[Assignment], inputs: Callable[[Sequence[Assignment]], Message]
    ) -> Message:
        """Walk on every device, and join the replies, with states laid out as an ensemble's."""
        shares = self._attachment.shares(len(assignments))
        replies = self._link.ask("walk", [inputs(assignments[share]) for share in shares])

        def joined(name: str, axis: int) -> AnyArray:
            return np.concatenate([reply[name] for reply in replies], axis)

        ladders = (len(assignments), assignments[0].ensemble.rungs)
        found: Message = {name: joined(name, -1) for name in ("faults", "fault_counts")}
        for name in ("state", "tried", "trace"):
            by_group = joined(name, -2).swapaxes(-2, -3)
            found[name] = by_group.reshape(*by_group.shape[:-3], *ladders, *by_group.shape[-2:])
        found["accepted"] = joined("accepted", -1).reshape(-1, *ladders)
        cycles = [reply["cycles"] for reply in replies]  # the devices run side by side
        return found | {"cycles": None if None in cycles else max(cycles)}

    def _load(self, proposals: Sequence[Proposal], assignments: Sequence[Assignment]) -> Randoms:
        kind, device, limits = self._link.kind, self._device, self._attachment.limits
        ensembles = [assignment.ensemble for assignment in assignments]
        states = np.array([ensemble.state for ensemble in ensembles])
        with self._watch.timing("load"):
            standardisation = device.standardisation or (
                Standardisation.plain(states.shape[2])
                if kind.precision == "float64"
                else Standardisation.around(ensembles)
            )
            count = states[:, :, 0].size
            program = Program(kind, self._density, proposals, count, standardisation, limits)
            randoms = Randoms(self._seed, proposals, kind.precision, self._host.machine)
            walkers = (
                standardisation.to_device(states) if device.walkers is None else device.walkers
            )
            shares = self._attachment.shares(len(ensembles))
            messages = [program.message(assignments[s], walkers[s]) for s in shares]
            self._attachment.install(messages, self._watch)
            if device.walkers is None:
                device.walkers = self._check_start(standardisation, assignments, states, randoms)
                device.standardisation = standardisation
        return randoms

    def _check_start(
        self,
        standardisation: Standardisation,
        assignments: Sequence[Assignment],
        states: Array,
        randoms: Randoms,
    ) -> AnyArray:
        """Return the walkers with the device's own densities, if those match the CPU's."""
        record = {"first_record": 0, "gap": 1}
        found = self._ask(assignments, lambda share: randoms.standing_inputs(share) | record)
        comparison = self._comparison(assignments, states)
        comparison.check_start(standardisation.to_host(found["tried"]))
        self._device.density_error = comparison.largest_error
        return np.asarray(found["state"])

    def _comparison(self, assignments: Sequence[Assignment], states: Array) -> Comparison:
        ladders = np.array([each.ensemble.inverse_temperatures for each in assignments])
        return Comparison(self._link.kind, self._density, self._on_host.density, ladders, states)
