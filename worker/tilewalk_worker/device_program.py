"""The program of a device process: it runs slices with the engine, and writes their files.

Accelerators are held by processes of its own, which take the sampling steps.
"""

import gc
import logging
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from queue import SimpleQueue

import orjson
from tilewalk_engine.backends.accelerator.link import Link
from tilewalk_engine.backends.accelerator.trouble import DeviceTrouble, Unsuitable
from tilewalk_engine.backends.cpu.kernel import warm_up
from tilewalk_engine.common.faults import Notice, Refusal, RunFailure
from tilewalk_engine.common.processes import Connection, lower_priority
from tilewalk_engine.run.outside import OutsideRun
from tilewalk_engine.run.plan import make_plan
from tilewalk_engine.run.run import Run
from tilewalk_jobs.chains import JobDraws
from tilewalk_jobs.errors import Conflict
from tilewalk_jobs.logs import configure_logging
from tilewalk_jobs.settings import Settings
from tilewalk_jobs.slices import Lease, Numbers, Segment, Slice
from tilewalk_jobs.store import JobFolder

from tilewalk_worker.accelerators import make_link
from tilewalk_worker.device_name import DeviceName
from tilewalk_worker.messages import (
    FROM_DEVICE,
    STORE_IS_DOWN,
    TO_DEVICE,
    Order,
    Outcome,
    RollCall,
    Setback,
)
from tilewalk_worker.rehearsal import rehearse

# Jobs that take turns are loaded again for each, so a turn must be worth its loading.
_SLICE_OVER_LOAD = 4
_LONGEST_TURN_SECONDS = 60
# Likewise its closing, which takes seconds for a large model.
_SLICE_OVER_CLOSING, _LONGEST_CLOSING_SECONDS = 8, 4
_CLOSED_BYTES_A_SECOND = 3 * 2**20  # of one draw

logger = logging.getLogger(__name__)

_sending = threading.Lock()

_Assignment = tuple[Order, set[str]]  # with the interruptions that have come since


class _LoadedJob:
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
        self._run = (OutsideRun if plan.is_outside else Run)(
            model,
            plan,
            self._chain,
            checkpoint=saved,
            extension=lease.extension,
            threads=settings.threads,
            cache=settings.compile_cache,
            link=link,
        )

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
            if not lease.cancelling:
                if lease.seconds_left is not None:
                    self._run.limit_time(lease.seconds_left - load_seconds, self._closing_seconds)
                closing = _SLICE_OVER_CLOSING * min(self._closing_seconds, _LONGEST_CLOSING_SECONDS)
                seconds = max(order.seconds, _SLICE_OVER_LOAD * load_seconds, closing)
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
        )


def _explain(error: Exception, job_id: str) -> Notice | Setback:
    match error:
        case DeviceTrouble():
            return Setback(trouble=error.code, reason=error.message)
        case RunFailure():
            return Notice(error.code, error.message)
        case Refusal() | Conflict():
            return Notice("refused", f"The worker cannot run this job: {error}")
        case MemoryError():
            return Notice("out_of_memory", "The worker ran out of memory. Use fewer walkers.")
        case ConnectionError():
            return Notice(STORE_IS_DOWN, str(error))
        case OSError():
            return Notice(
                "storage",
                f"The job's files could not be read or written: {error.strerror or error}. "
                "Once that is mended, extend the job to go on from its draws so far.",
            )
    logger.error("The job met a bug", exc_info=error, extra={"job": job_id})
    message = f"Tilewalk has a bug ({type(error).__name__}). The worker's log has the details."
    return Notice("internal", message)


def _send(pipe: Connection, reply: Outcome | RollCall) -> None:
    message = FROM_DEVICE.dump_json(reply)
    with _sending:
        pipe.send_bytes(message)


def _listen(pipe: Connection, assignments: SimpleQueue[_Assignment]) -> None:
    """Hear the worker while a slice runs, and end the process when the worker is gone."""
    interruptions: set[str] = set()
    try:
        while True:
            message = TO_DEVICE.validate_json(pipe.recv_bytes())
            if isinstance(message, Order):
                interruptions = set()
                assignments.put((message, interruptions))
            elif message == "roll_call":
                _send(pipe, message)
            else:
                interruptions.add(message)
    finally:
        os._exit(0)


def main() -> None:
    pipe = Connection(int(sys.argv[1]))
    settings = Settings.model_validate_json(pipe.recv_bytes())
    configure_logging(settings)
    lower_priority()  # sampling takes every core, and requests must not queue behind it
    assignments: SimpleQueue[_Assignment] = SimpleQueue()
    threading.Thread(target=_listen, args=(pipe, assignments), daemon=True).start()
    sys.setswitchinterval(1e-4)  # or LLVM's thread would wait 5 ms for the GIL after each call
    warm_up(settings.compile_cache)
    gc.freeze()  # what is loaded lives on, and searching it would slow every small job
    gc.set_threshold(20_000)  # and so would searching a graph again and again while it is built
    link = make_link(DeviceName.read(sys.argv[2]), settings)
    if link:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # so that the link is closed
    try:
        pipe.send_bytes(f"{_start(link)}\n".encode())  # a Windows pipe may lose an empty message
        _serve(pipe, settings, assignments, link)
    finally:
        if link:
            link.close()


def _start(link: Link | None) -> str:
    try:
        if link:
            link.start()
            link.ask_all("check")  # only an attach shows that a device of this number exists
    except DeviceTrouble as trouble:
        if trouble.code in ("missing", "unrecoverable"):  # the others may pass
            return trouble.message
    return ""


def _serve(
    pipe: Connection, settings: Settings, assignments: SimpleQueue[_Assignment], link: Link | None
) -> None:
    job: _LoadedJob | None = None
    rehearsal = rehearse(settings)
    while True:
        while job is None and assignments.empty() and next(rehearsal, False):
            pass
        order, interruptions = assignments.get()
        outcome: Outcome
        try:
            if job is None or order.segments is not None:
                if job:
                    job.close()
                job = None  # frees the last job's memory first
                job = _LoadedJob(settings, order.lease, order.segments or [], link)
            outcome = job.run_slice(order, interruptions)
        except Exception as error:
            outcome = _explain(error, order.lease.job_id)
        _send(pipe, outcome)
        if not isinstance(outcome, Slice) or outcome.report.finished or outcome.next_device:
            if job:
                job.close()
            job = None
            if link:
                link.release()


if __name__ == "__main__":
    main()
