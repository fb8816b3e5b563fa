"""A walker that warms up on the CPU, and samples on a worker's accelerators."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tilewalk_engine.backends.accelerator.accuracy import Comparison
from tilewalk_engine.backends.accelerator.frame import Frame
from tilewalk_engine.backends.accelerator.link import Link, Message
from tilewalk_engine.backends.accelerator.program import Program
from tilewalk_engine.backends.accelerator.randoms import Randoms
from tilewalk_engine.backends.accelerator.trouble import Unsuitable
from tilewalk_engine.backends.cpu.walker import Walk, Walker
from tilewalk_engine.backends.state_rows import DENSITY, DENSITY_ROWS, POSITION
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.common.faults import Notice
from tilewalk_engine.common.stopwatch import Stopwatch
from tilewalk_engine.common.streams import Purpose
from tilewalk_engine.run.plan import Plan
from tilewalk_engine.run.state import State
from tilewalk_engine.samplers.ensemble import Ensemble
from tilewalk_engine.samplers.posterior import Posterior

_MOST_STEPS = 256  # in a stride, where overheads and not the work set the pace
_STRIDE_NUMBERS = 2**20  # of state, which bounds the random inputs too


class DeviceWalker(Walker):
    """A walk that raises leaves the run's state as it was, so that the CPU can take it up."""

    def __init__(
        self,
        posterior: Posterior,
        plan: Plan,
        state: State,
        watch: Stopwatch,
        link: Link,
        while_compiling: Callable[[], None],
    ) -> None:
        """`while_compiling` is called often, and may raise to abandon the wait."""
        super().__init__(posterior, plan.walkers, plan.seed, watch)
        self._plan, self._state, self._link = plan, state, link
        self._while_compiling = while_compiling
        devices = min(len(link.numbers), plan.ensembles)
        edges = [plan.ensembles * number // devices for number in range(devices + 1)]
        self._shares = list(map(slice, edges, edges[1:]))  # each device's ensembles
        self._randoms: Randoms | None = None  # None until the devices hold this run

    def affordable_steps(self, ensembles: Sequence[Ensemble], purpose: Purpose, work: int) -> int:
        if purpose != Purpose.SAMPLING:
            return super().affordable_steps(ensembles, purpose, work)
        steps = super().affordable_steps(ensembles, purpose, int(work * self._link.kind.speed))
        steps = min(
            steps, _MOST_STEPS, _STRIDE_NUMBERS // (len(ensembles) * ensembles[0].state.size)
        )
        return 1 << max(steps, 1).bit_length() - 1  # whole calls, which are powers of two as well

    def walk(
        self, ensembles: Sequence[Ensemble], purpose: Purpose, steps: range, gap: int
    ) -> list[Walk]:
        if purpose != Purpose.SAMPLING:
            return super().walk(ensembles, purpose, steps, gap)
        randoms, self._randoms = self._randoms or self._load(ensembles), None
        device, frame = self._state.device, self._state.device.frame
        assert frame is not None
        record = {"first_record": (-1 - steps.start) % gap, "gap": gap}
        found = self._ask(ensembles, lambda share: randoms.inputs(share, steps) | record)
        states = frame.to_host(found["state"])
        with self.watch.timing("diagnose"):
            comparison = self._comparison(ensembles, states)
            comparison.check_sample(frame.to_host(found["tried"]), steps.stop)
            faults = comparison.confirmed_faults(
                found["fault_counts"], frame.to_host(found["faults"])
            )
        self._randoms, device.walkers = randoms, found["state"]
        device.density_error = max(device.density_error or 0.0, comparison.largest_error)
        if found["cycles"] is not None:
            device.cycles = (device.cycles or 0) + found["cycles"]
        walks = []
        for place, ensemble in enumerate(ensembles):
            ensemble.state = states[place]
            self._tally(ensemble, steps, found["accepted"][:, place])
            walks.append(Walk(frame.to_host(found["trace"][:, place]), *faults[place]))
        return walks

    def _ask(
        self, ensembles: Sequence[Ensemble], inputs: Callable[[Sequence[Ensemble]], Message]
    ) -> Message:
        """Walk on every device, and join the replies, with states laid out as an ensemble's."""
        replies = self._link.ask("walk", [inputs(ensembles[share]) for share in self._shares])

        def joined(name: str, axis: int) -> AnyArray:
            return np.concatenate([reply[name] for reply in replies], axis)

        ladders = (len(ensembles), len(ensembles[0].heats))
        found: Message = {name: joined(name, -1) for name in ("faults", "fault_counts")}
        for name in ("state", "tried", "trace"):
            by_group = joined(name, -2).swapaxes(-2, -3)
            found[name] = by_group.reshape(*by_group.shape[:-3], *ladders, *by_group.shape[-2:])
        found["accepted"] = joined("accepted", -1).reshape(-1, *ladders)
        cycles = [reply["cycles"] for reply in replies]  # the devices run side by side
        return found | {"cycles": None if None in cycles else max(cycles)}

    def _load(self, ensembles: Sequence[Ensemble]) -> Randoms:
        link, device, posterior = self._link, self._state.device, self.posterior
        exact = link.kind.precision == "float64"
        with self.watch.timing("load"):
            frame = device.frame or (
                Frame.plain(self.dimensions + DENSITY_ROWS) if exact else Frame.around(ensembles)
            )
            program = Program(link.kind, posterior, ensembles, frame, self._plan.limits)
            randoms = Randoms(
                self.seed, program.moves, link.kind.precision, self.cpu.target, self.cpu.cache
            )
            walkers = device.walkers
            if walkers is None:
                walkers = frame.to_device(np.array([ensemble.state for ensemble in ensembles]))
            self._install([program.message(ensembles[s], walkers[s]) for s in self._shares])
            if device.walkers is None:
                device.walkers, device.frame = self._check_start(frame, ensembles, randoms), frame
        return randoms

    def _install(self, messages: list[Message]) -> None:
        ask = partial(self._link.ask, waiting=self._while_compiling)
        cached = all(reply["cached"] for reply in ask("prepare", messages))
        if self._state.device.walkers is None:
            self._state.compile_cache_hit = cached and self._state.compile_cache_hit
        with self.watch.timing("load" if cached else "compile"):
            ask("compile", [{}] * len(messages))
        ask("load", [{}] * len(messages))

    def _check_start(
        self, frame: Frame, ensembles: Sequence[Ensemble], randoms: Randoms
    ) -> AnyArray:
        """Return the walkers with the device's own densities, if those match the CPU's."""
        record = {"first_record": 0, "gap": 1}
        found = self._ask(ensembles, lambda share: randoms.standing_inputs(share) | record)
        comparison = self._comparison(ensembles, np.array([e.state for e in ensembles]))
        comparison.check_start(frame.to_host(found["tried"]))
        self._state.device.density_error = comparison.largest_error
        return np.asarray(found["state"])

    def _comparison(self, ensembles: Sequence[Ensemble], states: Array) -> Comparison:
        heats = np.array([ensemble.heats for ensemble in ensembles])
        return Comparison(self._link.kind, self.posterior, heats, states)

    def _tally(self, ensemble: Ensemble, steps: range, accepted: AnyArray) -> None:
        """Jumps are left at 0, since only warm-up reads them."""
        schedule = ensemble.schedule(self.seed, Purpose.SAMPLING, steps.start, len(steps))
        for number, name in enumerate(ensemble.shares):
            tallies = np.zeros((len(ensemble.heats), self.dimensions + 1))
            tallies[:, -1] = accepted[schedule == number].sum(axis=0, dtype=np.float64)
            ensemble.count(name, int(np.sum(schedule == number)), tallies)


def leave_device(posterior: Posterior, state: State, why: Unsuitable) -> None:
    if state.device.walkers is not None:
        for ensemble in state.ensembles:
            for rung in ensemble.state:
                rung[DENSITY] = posterior.density_kernel(rung[POSITION])[0]
    steps = state.record.steps if state.record else 0
    sequel = f"It went on from step {steps:,} on the CPU." if steps else "It ran on the CPU."
    state.device.frame = state.device.walkers = None
    state.device.left = Notice(why.code, f"{why.reason} {sequel}")
