"""Claims jobs and sees their slices through a device process. It knows nothing of Celery."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from tilewalk_engine.common.faults import Notice
from tilewalk_jobs.database import OUTAGES, cause
from tilewalk_jobs.leases import LeaseLost, Leases
from tilewalk_jobs.settings import Settings
from tilewalk_jobs.slices import Lease, Slice
from tilewalk_jobs.store import JobFolder

from tilewalk_worker.device_process import DeviceDied, DeviceProcess
from tilewalk_worker.messages import (
    STORE_IS_DOWN,
    Interruption,
    Order,
    Outcome,
    Setback,
)

_LOOK_SECONDS = 0.1  # between looks at the job's row; a slice's outcome is heard at once
_GRACE_SECONDS = 10.0  # for an interrupted device to answer, before it is killed
_RETRY_SLICE_SECONDS = 0.1  # a short first slice proves that a crash was not the job's doing
_OUTAGE_SECONDS = 0.5  # between tries while the database or the store is down

logger = logging.getLogger(__name__)

Result = TypeVar("Result")


class _Abandoned(Exception):
    """The worker is stopping, and the database is down."""


class SliceLoop:
    def __init__(
        self,
        settings: Settings,
        leases: Leases,
        device: DeviceProcess,
        on_change: Callable[[], None],
    ) -> None:
        self.problem: str | None = None  # set while the worker is unfit to take jobs
        self.fault: str | None = None  # set once the device is out of service
        self.stopping = False
        self._resting_until = 0.0
        self._settings = settings
        self._leases = leases
        self._device = device
        self._on_change = on_change
        self._loaded: tuple[str, int, str | None] | None = None  # job, extension and checkpoint
        self._using_device = threading.Lock()

    def run(self) -> None:
        """Run slices until no job is left to claim."""
        with self._using_device, suppress(_Abandoned):
            while self._takes_jobs() and self._prepare_device():
                if not (lease := self._despite_outage(self._leases.claim)):
                    break
                try:
                    self._run_slice(lease)
                except BaseException:
                    self._restart_device()  # it may be in mid-slice; the lease will run out
                    raise
                self._on_change()
            self._on_change()  # a claim may have failed a job that had no attempts left

    def _takes_jobs(self) -> bool:
        return not (self.problem or self.fault) and time.monotonic() >= self._resting_until

    def tend_device(self) -> None:
        """While there are no jobs, see that the device is warm for the next."""
        if not self.fault and self._using_device.acquire(blocking=False):
            try:
                self._prepare_device()
            finally:
                self._using_device.release()

    def stop(self) -> None:
        """Commit the slice in hand, and end the device process."""
        self.stopping = True
        with self._using_device:
            self._device.close()

    def _despite_outage(self, action: Callable[[], Result]) -> Result:
        """Wait for the database, so that a finished slice is not thrown away."""
        is_known = False
        while True:
            try:
                return action()
            except OUTAGES as error:
                self._leases.note_outage()
                if not is_known:
                    logger.warning("Waiting for the database: %s", cause(error))
                is_known = True
            if self.stopping:
                raise _Abandoned
            time.sleep(_OUTAGE_SECONDS)

    def _prepare_device(self) -> bool:
        """Wait for the device, so that no lease is spent on its start. False means stop."""
        if not self.stopping and not self._device.is_alive():
            logger.warning("The device process has died, and is started again.")
            self._restart_device()
        # One that cannot start must still take jobs, so that they fail and do not wait in silence.
        with suppress(DeviceDied):
            while not self.stopping and not self._device.wait_until_ready(_LOOK_SECONDS):
                pass
        return not self.stopping

    def _restart_device(self) -> None:
        self._loaded = None
        self._device.restart()

    def _run_slice(self, lease: Lease) -> None:
        folder = JobFolder(self._settings, lease.job_id)
        begun = time.monotonic()
        outcome = self._outcome(lease)
        seconds = time.monotonic() - begun
        try:
            replaced = self._despite_outage(lambda: self._record(lease, outcome, seconds))
        except LeaseLost:
            self._tidy_after_loss(lease, folder)
            return
        if isinstance(outcome, Slice):
            folder.remove_files(lease.checkpoint, *replaced)
            if not outcome.report.finished and not outcome.next_device:
                self._loaded = (lease.job_id, lease.extension, outcome.checkpoint)
        else:
            folder.remove_files(*folder.names_from(lease.token))

    def _record(self, lease: Lease, outcome: Outcome | None, seconds: float) -> list[str]:
        """Return the names of the segments that no longer count."""
        if outcome is None:
            self._leases.give_up(lease, seconds)
        elif isinstance(outcome, Slice):
            return self._leases.commit(lease, outcome, seconds)
        elif isinstance(outcome, Setback):
            self._set_back(lease, outcome, seconds)
        elif outcome.code == STORE_IS_DOWN:
            logger.warning("The job waits: %s", outcome.message, extra={"job": lease.job_id})
            self._leases.hand_back(lease, outcome)
            time.sleep(_OUTAGE_SECONDS)
        else:
            self._leases.fail(lease, outcome, seconds)
        return []

    def _set_back(self, lease: Lease, setback: Setback, seconds: float) -> None:
        reason = setback.reason.rstrip(".")
        logger.warning("The device has failed: %s.", reason, extra={"job": lease.job_id})
        if setback.trouble == "recoverable":  # the walker program starts again with the next slice
            self._leases.give_up(lease, seconds)
        elif setback.trouble == "busy":
            self._resting_until = time.monotonic() + self._settings.lease_seconds
            message = f"Another program holds the device ({reason}). The job will be tried again."
            self._leases.hand_back(lease, Notice("device_busy", message))
        else:
            self.fault = f"{reason}. Once that is mended, restart its worker."
            self._device.close()
            message = f"A device went out of service ({reason}). The job waits for another."
            self._leases.hand_back(lease, Notice("device_failed", message))

    def _tidy_after_loss(self, lease: Lease, folder: JobFolder) -> None:
        logger.info("The lease has ended, so the slice is dropped", extra={"job": lease.job_id})
        # The database decides, since a commit whose reply was lost also ends the lease.
        named = self._despite_outage(lambda: self._leases.named_files(lease))
        if named is None:
            folder.remove()
        else:
            folder.remove_files(*folder.names_from(lease.token) - named)

    def _outcome(self, lease: Lease) -> Outcome | None:
        """Run one slice. None means that the device died or hung."""
        is_loaded = self._loaded == (lease.job_id, lease.extension, lease.checkpoint)
        self._loaded = None
        seconds = self._settings.slice_seconds
        if lease.attempt > 1:
            seconds = min(seconds, _RETRY_SLICE_SECONDS)
        segments = None if is_loaded else self._despite_outage(lambda: self._leases.segments(lease))
        self._device.send(Order(lease=lease, seconds=seconds, segments=segments))
        try:
            return self._supervise(lease, seconds + self._settings.stall_seconds)
        except DeviceDied as death:
            logger.warning("The device process is lost: %s.", death, extra={"job": lease.job_id})
            self._restart_device()
            return None

    def _supervise(self, lease: Lease, patience: float) -> Outcome:
        stalled_at, killed_at = time.monotonic() + patience, math.inf
        interval = min(_LOOK_SECONDS, self._settings.lease_seconds / 4)
        while (outcome := self._device.receive(interval)) is None:
            if time.monotonic() > min(stalled_at, killed_at):
                raise DeviceDied("it did not answer in time")
            try:
                if interruption := self._interruption(lease):
                    self._device.send(interruption)
                    killed_at = min(killed_at, time.monotonic() + _GRACE_SECONDS)
                elif not lease.cancelling and self._leases.cancellation_waits():
                    self._device.send("pause")  # with no deadline: this job has done no wrong
            except OUTAGES:
                self._leases.note_outage()
        return outcome

    def _interruption(self, lease: Lease) -> Interruption | None:
        if self.stopping:
            return "pause"
        try:
            return "cancel" if self._leases.keep(lease) else None
        except LeaseLost:
            return "pause"
