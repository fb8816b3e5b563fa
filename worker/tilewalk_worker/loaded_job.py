"""A job in a device process: it runs slices with the engine, and writes their files."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import orjson
from tilewalk_engine.backends.accelerator.link import Link
from tilewalk_engine.backends.accelerator.trouble import Unsuitable
from tilewalk_engine.run.divisible import DivisibleRun
from tilewalk_engine.run.division import Stride, decode_piece, encode_piece
from tilewalk_engine.run.outside import OutsideRun
from tilewalk_engine.run.plan import make_plan
from tilewalk_engine.run.run import Run
from tilewalk_engine.run.storage import Storage
from tilewalk_jobs.chains import JobDraws
from tilewalk_jobs.errors import Conflict
from tilewalk_jobs.settings import Settings
from tilewalk_jobs.slices import Division, Lease, Numbers, Piece, Segment, Shard, Slice
from tilewalk_jobs.store import JobFolder

from tilewalk_worker.messages import Order

# Jobs that take turns are loaded again for each, so a turn must be worth its loading.
_SLICE_OVER_LOAD = 4
_LONGEST_TURN_SECONDS = 60
# Likewise its closing, which takes seconds for a large model.
_SLICE_OVER_CLOSING, _LONGEST_CLOSING_SECONDS = 8, 4
_CLOSED_BYTES_A_SECOND = 3 * 2**20  # of one draw
_DIVISION_OVER_SLICE = 4  # other devices must load the job, and all wait for the last shard

AnyRun = TypeVar("AnyRun", bound=Run)


@dataclass(frozen=True)
class _Loading:
    lease: Lease  # for which the job was loaded
    folder: JobFolder
    storage: Storage
    chain: JobDraws
    seconds: float


class LoadedJob(ABC, Generic[AnyRun]):
    """A slice's frame: its time, its cancel and its files. Each kind of job has its own work."""

    def __init__(self, run: AnyRun, loading: _Loading) -> None:
        self._run, self._loading = run, loading
        self._folder, self._chain = loading.folder, loading.chain
        self._load_seconds = loading.seconds  # which the first turn reports
        # What the last slice spent on its summary and checkpoint, or at first a guess.
        self._closing_seconds = loading.storage.draw_bytes / _CLOSED_BYTES_A_SECOND

    def follow(self, lease: Lease, segments: list[Segment]) -> bool:
        """Move to where the lease begins, if that can be done with no new loading."""
        return False

    def close(self) -> None:
        self._run.close()

    def take_turn(self, order: Order, interruptions: set[str]) -> Slice | Piece:
        load_seconds, self._load_seconds = self._load_seconds, 0.0
        lease, was_finished = order.lease, self._run.finished
        if lease.seconds_left is not None:
            self._run.limit_time(lease.seconds_left - load_seconds, self._closing_seconds)
        closing = _SLICE_OVER_CLOSING * min(self._closing_seconds, _LONGEST_CLOSING_SECONDS)
        seconds = max(order.seconds, _SLICE_OVER_LOAD * load_seconds, closing)
        with ThreadPoolExecutor(1) as writer:
            self._chain.begin_slice(lease.token, writer)
            next_device = self._work(lease, seconds, interruptions)
            done = self._close_slice(lease, "cancel" in interruptions, was_finished)
        timings = done.timings | {"load": load_seconds}
        return self._with_requests(replace(done, timings=timings, next_device=next_device), seconds)

    @abstractmethod
    def _work(self, lease: Lease, seconds: float, interruptions: set[str]) -> str | None:
        """Return the kind of device that must take the job over, if this one cannot go on."""

    @abstractmethod
    def _with_requests(self, done: Slice, seconds: float) -> Slice:
        """Add what the job would like of others, after a slice of so many seconds."""

    def _close_slice(self, lease: Lease, is_unwanted: bool, was_finished: bool) -> Slice:
        run = self._run
        if cancelled := lease.cancelling and not run.finished:
            run.stop()
        # The final checks may be killed for want of time, so the draws are committed first.
        has_timed_out = run.ran_out_of_time and not was_finished
        is_closing = has_timed_out or (is_unwanted and not run.finished)
        self._chain.write_rest()
        closing_from = time.thread_time()  # a slow disk must not lengthen the turns
        report = run.interim_report() if is_closing else run.report()
        begun = time.perf_counter()
        summary = orjson.dumps(report.summary).decode() if report.summary else None
        # The token keeps a stale worker off another's files.
        self._folder.write(name := f"{lease.token}.checkpoint", checkpoint := run.checkpoint())
        self._closing_seconds = time.thread_time() - closing_from
        written = self._chain.end_slice()
        return Slice(
            replace(report, summary=None),
            name,
            [replace(each, size=self._folder.size(each.name)) for each in written],
            cancelled,
            {"store": time.perf_counter() - begun},
            len(checkpoint),
            summary,
            closing=is_closing,
        )


class _OutsideJob(LoadedJob[OutsideRun]):
    def _work(self, lease: Lease, seconds: float, interruptions: set[str]) -> None:
        if lease.values:
            self._run.supply(lease.values.first, lease.values.flat)
        if not lease.cancelling:
            self._run.advance(seconds, lambda: bool(interruptions))

    def _with_requests(self, done: Slice, seconds: float) -> Slice:
        batch = self._run.batch
        return replace(done, points=Numbers.of(batch.first, batch.values)) if batch else done


class _DivisibleJob(LoadedJob[DivisibleRun]):
    def __init__(
        self, run: DivisibleRun, loading: _Loading, link: Link | None, may_move: bool
    ) -> None:
        super().__init__(run, loading)
        self._link, self._may_move = link, may_move

    def follow(self, lease: Lease, segments: list[Segment]) -> bool:
        """A divided job passes from device to device, and must not be compiled at each turn."""
        own = self._loading.lease
        is_same = (lease.job_id, lease.extension) == (own.job_id, own.extension)
        if not (is_same and lease.division and self._run.is_sampling):
            return False
        if not (lease.shard and lease.shard.piece):  # which holds all the state that a shard needs
            assert lease.checkpoint is not None
            self._chain = JobDraws(self._folder, self._loading.storage, segments)
            self._run.restore(self._folder.read(lease.checkpoint), self._chain)
        return True

    def take_turn(self, order: Order, interruptions: set[str]) -> Slice | Piece:
        if (shard := order.lease.shard) and (division := order.lease.division):
            return self._walk_shard(order, shard, division, interruptions)
        return super().take_turn(order, interruptions)

    def _work(self, lease: Lease, seconds: float, interruptions: set[str]) -> str | None:
        try:
            if lease.division:
                self._run.merge([self._strides(names) for names in lease.pieces])
            elif not lease.cancelling:
                for span in self._spans(seconds, interruptions):
                    self._run.advance(span, lambda: bool(interruptions))
        except Unsuitable as why:
            if not self._may_move:
                raise
            self._run.leave_device(why)
            return "cpu"
        return None

    def _with_requests(self, done: Slice, seconds: float) -> Slice:
        if done.next_device:
            return done
        return replace(done, offer=self._run.offer(_DIVISION_OVER_SLICE * seconds))

    @property
    def _device_loading(self) -> float:
        return self._link.loading_seconds if self._link else 0.0

    def _spans(self, seconds: float, interruptions: set[str]) -> Iterator[float]:
        """A turn's seconds, and then more if an accelerator has had to load the job again."""
        before = self._device_loading
        yield seconds
        loading = self._device_loading - before
        if loading and self._loading.lease.checkpoint and not interruptions:
            yield min(_SLICE_OVER_LOAD * loading, _LONGEST_TURN_SECONDS)

    def _strides(self, pieces: list[str]) -> Iterator[Stride]:
        for name in pieces:
            yield from decode_piece(self._folder.read(name))

    def _walk_shard(
        self, order: Order, shard: Shard, division: Division, interruptions: set[str]
    ) -> Piece:
        load_seconds, self._load_seconds = self._load_seconds, 0.0
        earlier = list(self._strides([shard.piece])) if shard.piece else [None]
        if not earlier:
            raise Conflict("Its shards were begun by another version of Tilewalk.")
        ensembles, before = slice(shard.first, shard.first + shard.count), self._device_loading
        strides: list[Stride] = []
        seconds = max(order.seconds, _SLICE_OVER_LOAD * load_seconds)
        if (left := order.lease.seconds_left) is not None:
            # When time runs out, steps beyond the slowest shard are lost. So they close in level.
            seconds = min(seconds, (left - load_seconds) / (2 * division.offer.most_shards))
        for span in self._spans(seconds, interruptions):
            latest, offer, until = (strides or earlier)[-1], division.offer, division.until
            strides += self._run.walk_shard(
                ensembles, latest, offer, until, span, lambda: bool(interruptions)
            )
        if not strides:
            raise Conflict("Its shard was stopped before the device had compiled it.")
        self._folder.write(name := f"{order.lease.token}.piece", encode_piece(strides))
        return Piece(name, strides[-1].stop, load_seconds + self._device_loading - before)


def load_job(
    settings: Settings, lease: Lease, segments: list[Segment], link: Link | None
) -> LoadedJob[Any]:
    begun, folder = time.perf_counter(), JobFolder(settings, lease.job_id)
    spec = folder.read_spec(lease.amendments)
    model = spec.compile(settings)
    plan = make_plan(model, spec.sampler, settings, device=spec.device, walkers=lease.walkers)
    chain = JobDraws(folder, plan.storage, segments)
    options: dict[str, Any] = {
        "checkpoint": folder.read(lease.checkpoint) if lease.checkpoint else None,
        "extension": lease.extension,
        "threads": settings.threads,
        "cache": settings.compile_cache,
        "link": link,
    }
    loading = _Loading(lease, folder, plan.storage, chain, time.perf_counter() - begun)
    if plan.is_outside:
        return _OutsideJob(OutsideRun(model, plan, chain, **options), loading)
    run = DivisibleRun(model, plan, chain, **options)
    return _DivisibleJob(run, loading, link, may_move=spec.device == "auto")
