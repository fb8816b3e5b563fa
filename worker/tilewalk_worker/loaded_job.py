"""A job in a device process: it runs slices with the engine, and writes their files."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import orjson
from tilewalk_engine.backends.accelerator.link import Link
from tilewalk_engine.backends.accelerator.trouble import Unsuitable
from tilewalk_engine.run.divisible import DivisibleRun
from tilewalk_engine.run.division import Stride, decode_piece, encode_piece
from tilewalk_engine.run.outside import OutsideRun
from tilewalk_engine.run.plan import make_plan
from tilewalk_engine.run.run import Run
from tilewalk_jobs.chains import JobDraws
from tilewalk_jobs.errors import Conflict
from tilewalk_jobs.settings import Settings
from tilewalk_jobs.slices import Lease, Numbers, Piece, Segment, Slice
from tilewalk_jobs.store import JobFolder

from tilewalk_worker.messages import (
    Order,
)

# Jobs that take turns are loaded again for each, so a turn must be worth its loading.
_SLICE_OVER_LOAD = 4
_LONGEST_TURN_SECONDS = 60
# Likewise its closing, which takes seconds for a large model.
_SLICE_OVER_CLOSING, _LONGEST_CLOSING_SECONDS = 8, 4
_CLOSED_BYTES_A_SECOND = 3 * 2**20  # of one draw
_DIVISION_OVER_SLICE = 4  # other devices must load the job, and all wait for the last shard


class LoadedJob:
    def __init__(
        self, settings: Settings, lease: Lease, segments: list[Segment], link: Link | None
    ) -> None:
        begun = time.perf_counter()
        self._folder = JobFolder(settings, lease.job_id)
        spec = self._folder.read_spec(lease.amendments)
        self._link, self._may_move, self._resumed = link, spec.device == "auto", bool(segments)
        model = spec.compile(settings)
        plan = make_plan(model, spec.sampler, settings, device=spec.device, walkers=lease.walkers)
        self._chain = JobDraws(self._folder, plan.storage, segments)
        # What the last slice spent on its summary and checkpoint, or at first a guess.
        self._closing_seconds = plan.storage.draw_bytes / _CLOSED_BYTES_A_SECOND
        saved = self._folder.read(lease.checkpoint) if lease.checkpoint else None
        self._load_seconds = time.perf_counter() - begun
        self._identity, self._storage = (lease.job_id, lease.extension), plan.storage
        self._run = (OutsideRun if plan.is_outside else Run if link else DivisibleRun)(
            model,
            plan,
            self._chain,
            checkpoint=saved,
            extension=lease.extension,
            threads=settings.threads,
            cache=settings.compile_cache,
            link=link,
        )

    @property
    def _divisible(self) -> DivisibleRun:
        assert isinstance(self._run, DivisibleRun)
        return self._run

    def can_follow(self, lease: Lease) -> bool:
        """A divided job passes from device to device, and must not be compiled at each turn."""
        is_same = (lease.job_id, lease.extension) == self._identity
        return is_same and lease.division is not None and self._divisible.is_sampling

    def follow(self, lease: Lease, segments: list[Segment]) -> None:
        if not (lease.shard and lease.shard.piece):  # which holds all the state that a shard needs
            assert lease.checkpoint is not None
            self._chain = JobDraws(self._folder, self._storage, segments)
            self._divisible.restore(self._folder.read(lease.checkpoint), self._chain)

    def _strides(self, pieces: list[str]) -> Iterator[Stride]:
        for name in pieces:
            yield from decode_piece(self._folder.read(name))

    def run_shard(self, order: Order, interruptions: set[str]) -> Piece:
        load_seconds, self._load_seconds = self._load_seconds, 0.0
        shard, division = order.lease.shard, order.lease.division
        assert shard is not None
        assert division is not None
        earlier = list(self._strides([shard.piece])) if shard.piece else [None]
        if not earlier:
            raise Conflict("Its shards were begun by another version of Tilewalk.")
        strides = self._divisible.walk_shard(
            slice(shard.first, shard.first + shard.count),
            earlier[-1],
            division.offer,
            division.until,
            max(order.seconds, _SLICE_OVER_LOAD * load_seconds),
            lambda: bool(interruptions),
        )
        self._folder.write(name := f"{order.lease.token}.piece", encode_piece(strides))
        return Piece(name, strides[-1].stop, load_seconds)

    def _advance(self, seconds: float, interruptions: set[str]) -> str | None:
        """Return the kind of device that must take the job over, if this one cannot go on."""
        link = self._link
        before = link.loading_seconds if link else 0.0
        try:
            self._run.advance(seconds, lambda: bool(interruptions))
            loading = link.loading_seconds - before if link else 0.0
            if loading and self._resumed and not interruptions:
                seconds = min(_SLICE_OVER_LOAD * loading, _LONGEST_TURN_SECONDS)
                self._run.advance(seconds, lambda: bool(interruptions))
        except Unsuitable as why:
            if not self._may_move:
                raise
            self._run.leave_device(why)
            return "cpu"
        return None

    def close(self) -> None:
        self._run.close()

    def run_slice(self, order: Order, interruptions: set[str]) -> Slice:
        load_seconds, self._load_seconds = self._load_seconds, 0.0
        lease, next_device = order.lease, None
        if lease.values and isinstance(self._run, OutsideRun):
            self._run.supply(lease.values.first, lease.values.flat)
        # The token keeps a stale worker off another's files.
        checkpoint_name = f"{lease.token}.checkpoint"
        with ThreadPoolExecutor(1) as writer:
            self._chain.begin_slice(lease.token, writer)
            was_finished = self._run.finished
            if lease.seconds_left is not None:
                self._run.limit_time(lease.seconds_left - load_seconds, self._closing_seconds)
            closing = _SLICE_OVER_CLOSING * min(self._closing_seconds, _LONGEST_CLOSING_SECONDS)
            seconds = max(order.seconds, _SLICE_OVER_LOAD * load_seconds, closing)
            if lease.division:
                self._divisible.merge([self._strides(names) for names in lease.pieces])
            elif not lease.cancelling:
                next_device = self._advance(seconds, interruptions)
            if cancelled := lease.cancelling and not self._run.finished:
                self._run.stop()
            # The final checks may be killed for want of time, so the draws are committed first.
            is_closing = ("cancel" in interruptions and not self._run.finished) or (
                self._run.ran_out_of_time and not was_finished
            )
            self._chain.write_rest()
            closing_from = time.thread_time()  # a slow disk must not lengthen the turns
            report = self._run.interim_report() if is_closing else self._run.report()
            begun = time.perf_counter()
            summary = orjson.dumps(report.summary).decode() if report.summary else None
            checkpoint = self._run.checkpoint()
            self._folder.write(checkpoint_name, checkpoint)
            self._closing_seconds = time.thread_time() - closing_from
            written = self._chain.end_slice()
        segments = [replace(each, size=self._folder.size(each.name)) for each in written]
        batch = self._run.batch if isinstance(self._run, OutsideRun) else None
        run, least_seconds = self._run, _DIVISION_OVER_SLICE * seconds
        timings = {"load": load_seconds, "store": time.perf_counter() - begun}
        return Slice(
            replace(report, summary=None),
            checkpoint_name,
            segments,
            cancelled,
            timings,
            len(checkpoint),
            summary,
            next_device,
            Numbers.of(batch.first, batch.values) if batch else None,
            is_closing,
            run.offer(least_seconds) if isinstance(run, DivisibleRun) else None,
        )
