"""The program of a device process: it takes its worker's orders, one slice at a time.

Accelerators are held by processes of its own, which take the steps.
"""

import gc
import logging
import os
import signal
import sys
import threading
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from tilewalk_engine.backends.accelerator.link import Link
from tilewalk_engine.backends.accelerator.trouble import DeviceTrouble
from tilewalk_engine.backends.cpu.kernel import warm_up
from tilewalk_engine.common.faults import Notice, Refusal, RunFailure
from tilewalk_engine.common.processes import Connection, lower_priority
from tilewalk_jobs.errors import Conflict
from tilewalk_jobs.logs import configure_logging
from tilewalk_jobs.settings import Settings
from tilewalk_jobs.slices import Piece, Slice

from tilewalk_worker.accelerators import make_link
from tilewalk_worker.device_name import DeviceName
from tilewalk_worker.loaded_job import LoadedJob, load_job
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

logger = logging.getLogger(__name__)

_HOLDING_SECONDS = 2.0  # of an idle accelerator, whose job may go on or may have ended elsewhere

_sending = threading.Lock()

_Assignment = tuple[Order, set[str]]  # with the interruptions that have come since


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


def _next(assignments: SimpleQueue[_Assignment], link: Link | None) -> _Assignment:
    if link:
        with suppress(Empty):
            return assignments.get(timeout=_HOLDING_SECONDS)
        link.release()
    return assignments.get()


def _serve(
    pipe: Connection, settings: Settings, assignments: SimpleQueue[_Assignment], link: Link | None
) -> None:
    job: LoadedJob[Any] | None = None
    rehearsal = rehearse(settings)
    while True:
        while job is None and assignments.empty() and next(rehearsal, False):
            pass
        order, interruptions = _next(assignments, link)
        outcome: Outcome
        try:
            if job and order.segments is not None and not job.follow(order.lease, order.segments):
                job.close()
                job = None  # frees the last job's memory first
            job = job or load_job(settings, order.lease, order.segments or [], link)
            outcome = job.take_turn(order, interruptions)
        except Exception as error:
            outcome = _explain(error, order.lease.job_id)
        _send(pipe, outcome)
        goes_on = isinstance(outcome, Slice) and not (
            outcome.report.finished or outcome.next_device
        )
        if not goes_on and not isinstance(outcome, Piece):
            if job:
                job.close()
            job = None
            if link:
                link.release()


if __name__ == "__main__":
    main()
