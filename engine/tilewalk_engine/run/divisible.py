"""A run that can hand its sampling steps to shards, be one, and merge what they did."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np

from tilewalk_engine.backends.ensemble import Ensemble
from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.common.chain import Chain
from tilewalk_engine.common.streams import Purpose
from tilewalk_engine.graph.work import PER_SECOND
from tilewalk_engine.run.checkpoint import decode
from tilewalk_engine.run.division import Offer, Stride
from tilewalk_engine.run.run import DRAWS_SHARE, Abandoned, Run
from tilewalk_engine.run.state import Sampling
from tilewalk_engine.samplers.sampler import Divisible, TakesShards

# One process merges all that the shards leave. At this rate that takes a tenth of a shard's time.
_MOST_BYTES_A_SECOND = 0.1 * 8 * PER_SECOND / policy.STORING_WORK
_TIME_SHARE = 0.8  # of what is left of `max_seconds`, since some devices may be slower


class DivisibleRun(Run):
    _merging: Sequence[Stride] = ()

    @property
    def is_sampling(self) -> bool:
        return isinstance(self._state.phase, Sampling)

    @property
    def _sampling(self) -> Sampling:
        assert isinstance(self._state.phase, Sampling)
        return self._state.phase

    def restore(self, checkpoint: bytes, draws: Chain) -> None:
        """Move to another moment of its sampling, and keep what is compiled."""
        state, other = self._state, decode(checkpoint)
        extension = state.extension
        state.timings.update(other.timings)  # which the stopwatch holds
        vars(state.device).update(vars(other.device))  # and this the back end
        vars(state).update(vars(other), timings=state.timings, device=state.device)
        self._chain = self._phases.chain = draws
        self._verdict = None
        self._reopen(extension)

    def offer(self, least_seconds: float) -> Offer | None:
        """None, unless there is so much work ahead, and shards would speed it up."""
        phase, plan = self._state.phase, self._plan
        if self.finished or not isinstance(phase, Sampling) or not phase.record.steps:
            return None
        if plan.ensembles < 2 or not isinstance(sampler := self._phases.sampler, TakesShards):
            return None
        batch = sampler.batch(phase.ensembles)
        if (most_shards := plan.ensembles // max(batch, self._ensembles_for_threads())) < 2:
            return None
        record, goal = phase.record, min(self._goal(phase), self._room * phase.record.thin)
        stride = sampler.stride(phase.sampler, phase.ensembles)
        step_seconds = self._watch.of("sampling") / record.steps
        copies = 2 if self._link else 1  # of the last state, which a device has in its own bits too
        states = (1 / record.gap(plan.ensembles) + copies / stride) * plan.ensembles
        step_bytes = (
            states * phase.ensembles[0].state.nbytes + plan.storage.draw_bytes / record.thin
        )
        seconds = (plan.max_seconds or math.inf) - self._seconds_used() - self._closing_reserve()
        ahead = min(goal - record.steps, _TIME_SHARE * seconds / step_seconds)
        if ahead * step_seconds < policy.WORTH_OVER_COMPILE * self._joining_seconds():
            return None
        steps = min(ahead, DRAWS_SHARE * plan.spare_bytes / step_bytes)
        if steps * step_seconds < least_seconds or step_bytes > _MOST_BYTES_A_SECOND * step_seconds:
            return None
        # Each shard's device must load the job, so even the least work is worth only two.
        most_shards = int(min(most_shards, 2 * steps * step_seconds / max(least_seconds, 1e-9)))
        return Offer(stride, goal, math.ceil(steps), step_seconds, most_shards, batch)

    def _ensembles_for_threads(self) -> int:
        """A shard must keep all its CPU's threads busy, and each thread needs a block."""
        blocks = max(1, self._plan.walkers // (2 * self._target.lanes()))
        return 1 if self._link else self._threads // math.gcd(self._threads, blocks)

    def _joining_seconds(self) -> float:
        """Another accelerator may have to compile, though this one found the executable cached."""
        if not self._link:
            return 0.0
        return max(self._link.kind.compile_seconds or 0.0, self._watch.of("compile"))

    def walk_shard(
        self,
        ensembles: slice,
        latest: Stride | None,
        offer: Offer,
        until: int,
        seconds: float,
        interrupted: Callable[[], bool],
    ) -> list[Stride]:
        """Go on from the shard's `latest` stride, or else from the run's own state.

        It stops after about `seconds`, or with the stride that reaches the step `until`. There
        is one stride at least, unless it is `interrupted` while an accelerator compiles.
        """
        phase, phases, deadline = self._sampling, self._phases, time.monotonic() + seconds
        device, self._interrupted = self._state.device, interrupted
        assert isinstance(phase.sampler, Divisible)
        own, tuned = phase.ensembles[ensembles], phase.sampler.part(ensembles)
        walkers, step = [replace(ensemble) for ensemble in own], phase.record.steps
        bits = None if device.walkers is None else device.walkers[ensembles]
        if latest:
            _put(latest.states, walkers)
            tuned.carried[:], step = latest.carried, latest.stop
            bits = latest.device.walkers if latest.device else None
        strides: list[Stride] = []
        with device.apart(bits), np.errstate(all="ignore"), suppress(Abandoned):
            while step < until and not (strides and (time.monotonic() > deadline or interrupted())):
                steps, gap = phases.upcoming(phase, range(step, offer.goal)[: offer.stride])
                before = self._watch.of("sampling")
                with self._watch.timing("sampling"):
                    taken, walks = phases.sampler.step(tuned, walkers, Purpose.SAMPLING, steps, gap)
                took = self._watch.of("sampling") - before
                left = [e.state.copy() for e in walkers], tuned.carried.copy(), device.take_work()
                strides.append(Stride(step, step + taken, took, walks, *left))
                step += taken
        return strides

    def merge(self, shards: Sequence[Iterable[Stride]]) -> None:
        """Take the strides that all shards have, as far as they fit the run's own goal."""
        phase = self._sampling
        merged = phase.record.steps
        fresh = [(stride for stride in shard if stride.start >= merged) for shard in shards]
        self._interrupted = lambda: False
        for strides in zip(*fresh, strict=False):
            spans, stop = {(each.start, each.stop) for each in strides}, strides[0].stop
            if self.finished or spans != {(phase.record.steps, stop)} or stop > self._goal(phase):
                break
            self._merging = strides
            with np.errstate(all="ignore"):
                self._stride()
        self._end_if_late()

    def _take_steps(self, phase: Sampling, until: int) -> None:
        strides, self._merging = self._merging, ()
        if not strides:
            return super()._take_steps(phase, until)
        assert isinstance(phase.sampler, Divisible)
        _put(chain.from_iterable(each.states for each in strides), phase.ensembles)
        phase.sampler.carried[:] = np.concatenate([each.carried for each in strides])
        if on_devices := [each.device for each in strides if each.device]:
            self._state.device.merge(on_devices)
        seconds = sum(each.seconds for each in strides)
        self._state.timings["sampling"] += seconds
        self._state.stopping.seconds_before += seconds  # `limit_time` has counted them
        walks = [walk for each in strides for walk in each.walks]
        return self._phases.add(phase, strides[0].stop - strides[0].start, walks)


def _put(states: Iterable[Array], ensembles: Sequence[Ensemble]) -> None:
    for ensemble, state in zip(ensembles, states, strict=True):
        ensemble.state = state.copy()
