"""A job's time on a device: a slice, and the final checks if that slice cuts it short.

Every deadline is kept here, from outside, so it holds whatever the engine is in the middle of. The
process is asked to stop, and killed if it does not. The job then stands as its last slice left it.
"""

import time
from collections.abc import Callable

from tilewalk_jobs.database import OUTAGES
from tilewalk_jobs.leases import LeaseLost, Leases
from tilewalk_jobs.settings import Settings
from tilewalk_jobs.slices import Lease, Overrun

from tilewalk_worker.device_process import DeviceDied, DeviceProcess
from tilewalk_worker.messages import Outcome

LEAST_DUE_SECONDS = 0.5  # a shorter wait is not worth a second process
# Between looks at the job's row. With the grace, it leaves a cancel time to be recorded in 2 s.
_LOOK_SECONDS = 0.2
_STOPPING_SECONDS = 10.0  # for a slice to end when its worker stops
_YIELDING_SECONDS = 0.3  # and when the spare is wanted by a job that has no other way through
_OVERDUE = 1.25  # slices, which leaves an ordinary one time to close


class Turn:
    def __init__(
        self,
        settings: Settings,
        leases: Leases,
        device: DeviceProcess,
        lease: Lease,
        blocking: Callable[[], Lease | None],
    ) -> None:
        """On a spare, `blocking` gives the overdue slice that it works beside."""
        self._settings, self._leases, self._device = settings, leases, device
        self.lease, self._blocking = lease, blocking
        self.begun = time.monotonic()
        self.overdue_at = self.begun + max(_OVERDUE * settings.slice_seconds, LEAST_DUE_SECONDS)
        self._deadlines: dict[Overrun, float] = {}
        if lease.seconds_left is not None:
            self._allow("time", max(lease.seconds_left, 0) + settings.grace_seconds)
        self._allow("stall", settings.slice_seconds + settings.stall_seconds)

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() > self.overdue_at

    def supervise(self, is_stopping: Callable[[], bool]) -> Outcome | Overrun:
        """Wait for the slice that the device has been given, or for the first deadline."""
        interval = min(_LOOK_SECONDS, self._settings.lease_seconds / 4)
        while True:
            why, due = min(self._deadlines.items(), key=lambda deadline: deadline[1])
            if outcome := self._device.receive(max(0, min(interval, due - time.monotonic()))):
                return outcome
            if due <= time.monotonic():
                if why == "stall" and not self._device.answers(self._settings.grace_seconds):
                    raise DeviceDied("it is frozen")
                return why
            if is_stopping():
                self._device.send("pause")
                self._allow("yield", _STOPPING_SECONDS)
            try:
                self._look()
            except OUTAGES:
                self._leases.note_outage()

    def _allow(self, why: Overrun, seconds: float) -> None:
        """A deadline is never put off."""
        self._deadlines.setdefault(why, time.monotonic() + seconds)

    def _look(self) -> None:
        """Keep the lease, and interrupt the slice if it should end."""
        try:
            is_unwanted, cancellation_waits = self._leases.keep(self.lease)
        except LeaseLost:
            is_unwanted, cancellation_waits = True, False
        if is_unwanted:
            self._device.send("cancel")
            self._allow("cancel", self._settings.grace_seconds)
        elif self._is_in_the_way():
            self._device.send("pause")
            self._allow("yield", _YIELDING_SECONDS)
        elif cancellation_waits and not self._has_relief():
            self._device.send("pause")  # with no deadline: this job has done no wrong

    def _is_in_the_way(self) -> bool:
        """Whether both are overdue, and a job waits. The blocker's may oust only their own."""
        if not (self.is_overdue and (blocking := self._blocking())):
            return False
        return self._leases.small_job_waits(except_owners={blocking.owner} - {self.lease.owner})

    def _has_relief(self) -> bool:
        """Then a pause is not needed, and it could throw a long round of the search away."""
        return self._device.kind == "cpu" and self.is_overdue
