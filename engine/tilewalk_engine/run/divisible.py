"""A run on the CPU that can hand its sampling steps to shards, be one, and merge what they did."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from tilewalk_engine.backends.ensemble import Ensemble
from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.common.chain import Chain
from tilewalk_engine.common.streams import Purpose
from tilewalk_engine.graph.work import PER_SECOND
from tilewalk_engine.run.checkpoint import decode
from tilewalk_engine.run.division import Offer, Stride
from tilewalk_engine.run.run import DRAWS_SHARE, Run
from tilewalk_engine.run.state import Sampling
from tilewalk_engine.samplers.sampler import Divisible, Sampler
from tilewalk_engine.samplers.table import SAMPLERS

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
        vars(state).update(vars(other), timings=state.timings)
        self._chain = self._phases.chain = draws
        self._verdict = None
        self._reopen(extension)

    def offer(self, least_seconds: float) -> Offer | None:
        """None, unless there is so much work ahead, and shards would speed it up."""
        phase, plan = self._state.phase, self._plan
        if self.finished or not isinstance(phase, Sampling) or not phase.record.steps:
            return None
        # A shard must keep all its device's threads busy, and each thread needs a block.
        blocks = max(1, plan.walkers // (2 * self._target.lanes()))
        most_shards = plan.ensembles // (self._threads // math.gcd(self._threads, blocks))
        if most_shards < 2 or not isinstance(phase.sampler, Divisible):
            return None
        record, goal = phase.record, min(self._goal(phase), self._room * phase.record.thin)
        stride = max(1, int(policy.STRIDE_SECONDS * PER_SECOND) // self._phases.step_work(phase))
        step_seconds = self._watch.of("sampling") / record.steps
        states = (1 / record.gap(plan.ensembles) + 1 / stride) * plan.ensembles
        step_bytes = (
            states * phase.ensembles[0].state.nbytes + plan.storage.draw_bytes / record.thin
        )
        seconds = (plan.max_seconds or math.inf) - self._seconds_used() - self._closing_reserve()
        steps = min(
            goal - record.steps,
            _TIME_SHARE * seconds / step_seconds,
            DRAWS_SHARE * plan.spare_bytes / step_bytes,
        )
        if steps * step_seconds < least_seconds or step_bytes > _MOST_BYTES_A_SECOND * step_seconds:
            return None
        return Offer(stride, goal, math.ceil(steps), step_seconds, most_shards)

    @cached_property
    def _shard_samplers(self) -> dict[int, Sampler[Any]]:
        """By the number of ensembles, for which a sampler may keep memory."""
        return {}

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

        It stops after about `seconds`, or with the stride that reaches the step `until`.
        """
        phase, phases, deadline = self._sampling, self._phases, time.monotonic() + seconds
        assert isinstance(phase.sampler, Divisible)
        own, tuned = phase.ensembles[ensembles], phase.sampler.part(ensembles)
        walkers, step = [replace(ensemble) for ensemble in own], phase.record.steps
        if latest:
            _put(latest.states, walkers)
            tuned.carried[:], step = latest.carried, latest.stop
        if len(own) not in self._shard_samplers:
            with self._watch.timing("compile"):
                make = SAMPLERS[phase.sampler.name]
                self._shard_samplers[len(own)] = make(phases.posterior, self._plan.options)
        sampler, strides = self._shard_samplers[len(own)], list[Stride]()
        while step < until and not (strides and (time.monotonic() > deadline or interrupted())):
            steps, gap = phases.upcoming(phase, range(step, offer.goal)[: offer.stride])
            before = self._watch.of("sampling")
            with np.errstate(all="ignore"), self._watch.timing("sampling"):
                taken, walks = sampler.step(tuned, walkers, Purpose.SAMPLING, steps, gap)
            took, states = self._watch.of("sampling") - before, [e.state.copy() for e in walkers]
            strides.append(Stride(step, step + taken, took, walks, states, tuned.carried.copy()))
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
        seconds = sum(each.seconds for each in strides)
        self._state.timings["sampling"] += seconds
        self._state.stopping.seconds_before += seconds  # `limit_time` has counted them
        walks = [walk for each in strides for walk in each.walks]
        return self._phases.add(phase, strides[0].stop - strides[0].start, walks)


def _put(states: Iterable[Array], ensembles: Sequence[Ensemble]) -> None:
    for ensemble, state in zip(ensembles, states, strict=True):
        ensemble.state = state.copy()
