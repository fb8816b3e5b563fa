"""Claims jobs and sees their slices through a device process. It knows nothing of Celery."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from tilewalk_engine.faults import Notice
from tilewalk_jobs.leases import LeaseLost, Leases
from tilewalk_jobs.settings import Settings
from tilewalk_jobs.slices import Lease
from tilewalk_jobs.store import JobFolder

from tilewalk_worker.device_process import DeviceDied, DeviceProcess
from tilewalk_worker.messages import Interruption, Order, Outcome, file_names

_LOOK_SECONDS = 0.1  # between looks at the job's row; a slice's outcome is heard at once
_GRACE_SECONDS = 10.0  # for an interrupted device to answer, before it is killed
_RETRY_SLICE_SECONDS = 0.1  # a short first slice proves that a crash was not the job's doing

logger = logging.getLogger(__name__)


class SliceLoop:
    def __init__(
        self,
        settings: Settings,
        leases: Leases,
        device: DeviceProcess,
        on_change: Callable[[], None],
    ) -> None:
        self._settings = settings
        self._leases = leases
        self._device = device
        self._on_change = on_change
        self._loaded: tuple[str, int, str | None] | None = None  # job, extension and checkpoint
        self._stopping = False
        self._using_device = threading.Lock()

    def run(self) -> None:
        """Run slices until no job is left to claim."""
        with self._using_device:
            while self._prepare_device() and (lease := self._leases.claim()):
                try:
                    self._run_slice(lease)
                except BaseException:
                    self._restart_device()  # it may be in mid-slice; the lease will run out
                    raise
                self._on_change()
            self._on_change()  # a claim may have failed a job that had no attempts left

    def tend_device(self) -> None:
        """While there are no jobs, see that the device is warm for the next."""
        if self._using_device.acquire(blocking=False):
            try:
                self._prepare_device()
            finally:
                self._using_device.release()

    def stop(self) -> None:
        """Commit the slice in hand, and end the device process."""
        self._stopping = True
        with self._using_device:
            self._device.close()

    def _prepare_device(self) -> bool:
        """Wait for the device, so that no lease is spent on its start. False means stop."""
        if not self._stopping and not self._device.is_alive():
            logger.warning("The device process has died, and is started again.")
            self._restart_device()
        # One that cannot start must still take jobs, so that they fail and do not wait in silence.
        with suppress(DeviceDied):
            while not self._stopping and not self._device.wait_until_ready(_LOOK_SECONDS):
                pass
        return not self._stopping

    def _restart_device(self) -> None:
        self._loaded = None
        self._device.restart()

    def _run_slice(self, lease: Lease) -> None:
        folder = JobFolder(self._settings, lease.job_id)
        unwanted: tuple[str | None, ...] = file_names(lease)
        try:
            outcome = self._outcome(lease)
            if outcome is None:
                self._leases.give_up(lease)
            elif isinstance(outcome, Notice):
                self._leases.fail(lease, outcome)
            else:
                self._leases.commit(lease, outcome)
                unwanted = (lease.checkpoint,)
                if not outcome.report.finished:
                    self._loaded = (lease.job_id, lease.extension, outcome.checkpoint)
        except LeaseLost:
            if not (folder.path / "spec.json").exists():  # deleted while the slice was written
                folder.remove()
        folder.remove_files(*unwanted)

    def _outcome(self, lease: Lease) -> Outcome | None:
        """Run one slice. None means that the device died or hung."""
        is_loaded = self._loaded == (lease.job_id, lease.extension, lease.checkpoint)
        self._loaded = None
        seconds = self._settings.slice_seconds
        if lease.attempt > 1:
            seconds = min(seconds, _RETRY_SLICE_SECONDS)
        segments = None if is_loaded else self._leases.segments(lease)
        self._device.send(Order(lease=lease, seconds=seconds, segments=segments))
        try:
            return self._supervise(lease, seconds + self._settings.stall_seconds)
        except DeviceDied as death:
            logger.warning("The device process is lost with job %s: %s.", lease.job_id, death)
            self._restart_device()
            return None

    def _supervise(self, lease: Lease, patience: float) -> Outcome:
        stalled_at, killed_at = time.monotonic() + patience, math.inf
        interval = min(_LOOK_SECONDS, self._settings.lease_seconds / 4)
        while (outcome := self._device.receive(interval)) is None:
            if interruption := self._interruption(lease):
                self._device.send(interruption)
                killed_at = min(killed_at, time.monotonic() + _GRACE_SECONDS)
            if time.monotonic() > min(stalled_at, killed_at):
                raise DeviceDied("it did not answer in time")
        return outcome

    def _interruption(self, lease: Lease) -> Interruption | None:
        try:
            if self._leases.keep(lease):
                return "cancel"
        except LeaseLost:
            return "pause"
        return "pause" if self._stopping else None
