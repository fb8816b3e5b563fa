"""Claims jobs and sees their slices through a device process. It knows nothing of Celery."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from tilewalk_engine.common.faults import Notice
from tilewalk_jobs.database import OUTAGES, cause
from tilewalk_jobs.leases import LeaseLost, Leases
from tilewalk_jobs.settings import Settings
from tilewalk_jobs.slices import Lease, Overrun, Piece, Slice
from tilewalk_jobs.store import JobFolder

from tilewalk_worker.device_clock import DeviceClock
from tilewalk_worker.device_process import DeviceDied, DeviceProcess
from tilewalk_worker.messages import STORE_IS_DOWN, Order, Outcome, Setback
from tilewalk_worker.turn import Turn

_LOOK_SECONDS = 0.1  # between looks at whether to stop, while the device starts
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
        beside: "SliceLoop | None" = None,
    ) -> None:
        """A loop `beside` another is the spare's, and works only while that one is overdue."""
        self.turn: Turn | None = None
        self._beside = beside
        self._clock: DeviceClock = beside._clock if beside else DeviceClock()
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
                if not (lease := self._despite_outage(self._claim)):
                    break
                try:
                    self._take_turn(lease)
                except BaseException:
                    self._restart_device()  # it may be in mid-slice; the lease will run out
                    raise
                finally:
                    self.turn = None
                self._on_change()

    def _claim(self) -> Lease | None:
        if not self._beside:
            return self._leases.claim()
        blocking = self._blocking()
        return blocking and self._leases.claim_for_spare(blocking)

    def _blocking(self) -> Lease | None:
        """The overdue slice that this loop works beside."""
        turn = self._beside.turn if self._beside and self._beside._takes_jobs() else None
        return turn.lease if turn and turn.is_overdue else None

    def _takes_jobs(self) -> bool:
        return (
            not (self.problem or self.fault or self.stopping)
            and time.monotonic() >= self._resting_until
        )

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

    def _take_turn(self, lease: Lease) -> None:
        self.turn = turn = Turn(self._settings, self._leases, self._device, lease, self._blocking)
        outcome = self._run_slice(turn)
        is_closing = isinstance(outcome, Slice) and outcome.closing and not self.stopping
        if is_closing and (again := self._despite_outage(lambda: self._leases.claim_again(lease))):
            if again.extension != lease.extension:  # which has given it fresh time
                return self._take_turn(again)
            turn.lease = again
            self._run_slice(turn)
        return None

    def _run_slice(self, turn: Turn) -> Outcome | Overrun | None:
        lease, folder = turn.lease, JobFolder(self._settings, turn.lease.job_id)
        begun = self._clock.enter()
        try:
            outcome = self._outcome(turn)
        finally:
            seconds = self._clock.leave() - begun
        try:
            replaced = self._despite_outage(lambda: self._record(lease, outcome, seconds))
        except LeaseLost:
            self._despite_outage(lambda: self._leases.charge_lost(lease, seconds))
            replaced = None
        if isinstance(outcome, str):  # only now, since an accelerator takes seconds to let go
            self._on_change()
            self._restart_device()
        if replaced is None:
            self._tidy_after_loss(lease, folder)
            return None
        if isinstance(outcome, Slice):
            folder.remove_files(*replaced)
            if not outcome.report.finished and not outcome.next_device:
                self._loaded = (lease.job_id, lease.extension, outcome.checkpoint)
        elif not isinstance(outcome, Piece):
            folder.remove_files(*folder.names_from(lease.token))
        return outcome

    def _record(self, lease: Lease, outcome: Outcome | Overrun | None, seconds: float) -> list[str]:
        """Return the names of the files that no longer count."""
        if lease.shard or isinstance(outcome, Piece):
            self._record_shard(lease, outcome, seconds)
        elif outcome is None:
            self._leases.give_up(lease, seconds)
        elif isinstance(outcome, str):
            logger.info("The slice has overrun (%s)", outcome, extra={"job": lease.job_id})
            self._leases.overrun(lease, outcome, seconds)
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

    def _record_shard(
        self, lease: Lease, outcome: Outcome | Overrun | None, seconds: float
    ) -> None:
        piece = outcome if isinstance(outcome, Piece) else None
        if isinstance(outcome, Setback):  # another device can take the shard
            self._tend_failed_device(lease, outcome)
        is_unfit = not isinstance(outcome, Piece | Setback) and outcome not in (None, "yield")
        self._leases.settle_shard(lease, piece, seconds, is_unfit)

    def _set_back(self, lease: Lease, setback: Setback, seconds: float) -> None:
        if notice := self._tend_failed_device(lease, setback):
            self._leases.hand_back(lease, notice)
        else:
            self._leases.give_up(lease, seconds)

    def _tend_failed_device(self, lease: Lease, setback: Setback) -> Notice | None:
        """Return what to tell the job's owner, unless the device can go on at once."""
        reason = setback.reason.rstrip(".")
        logger.warning("The device has failed: %s.", reason, extra={"job": lease.job_id})
        if setback.trouble == "recoverable":  # the walker program starts again with the next slice
            return None
        if setback.trouble == "busy":
            self._resting_until = time.monotonic() + self._settings.lease_seconds
            message = f"Another program holds the device ({reason}). The job will be tried again."
            return Notice("device_busy", message)
        self.fault = f"{reason}. Once that is mended, restart its worker."
        self._device.close()
        message = f"A device went out of service ({reason}). The job waits for another."
        return Notice("device_failed", message)

    def _tidy_after_loss(self, lease: Lease, folder: JobFolder) -> None:
        logger.info("The lease has ended, so the slice is dropped", extra={"job": lease.job_id})
        # The database decides, since a commit whose reply was lost also ends the lease.
        named = self._despite_outage(lambda: self._leases.named_files(lease))
        if named is None:
            folder.remove()
        else:
            folder.remove_files(*folder.names_from(lease.token) - named)

    def _outcome(self, turn: Turn) -> Outcome | Overrun | None:
        """Run one slice. None means that the device died or froze."""
        lease = turn.lease
        wanted = lease.job_id, lease.extension, lease.checkpoint
        is_loaded = self._loaded == wanted and not lease.shard
        self._loaded = None
        seconds = self._settings.slice_seconds
        if lease.attempt > 1:
            seconds = min(seconds, _RETRY_SLICE_SECONDS)
        segments = None if is_loaded else self._despite_outage(lambda: self._leases.segments(lease))
        self._device.send(Order(lease=lease, seconds=seconds, segments=segments))
        try:
            return turn.supervise(lambda: self.stopping)
        except DeviceDied as death:
            logger.warning("The device process is lost: %s.", death, extra={"job": lease.job_id})
            self._restart_device()
            return None
