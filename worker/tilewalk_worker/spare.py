"""A second device process on a CPU, for the jobs that would wait behind an overdue slice.

A compile, a round of the search, one evaluation and a check can each outlast a slice, and none can
be saved in its middle. So the slice runs on, and the system shares the cores between the two.
"""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from tilewalk_jobs.database import OUTAGES
from tilewalk_jobs.leases import Leases
from tilewalk_jobs.settings import Settings

from tilewalk_worker.device_process import DeviceProcess
from tilewalk_worker.slice_loop import SliceLoop
from tilewalk_worker.turn import LEAST_DUE_SECONDS

_LOOK_SECONDS = 0.1
_START_SECONDS = 0.75  # before a slice is overdue, so that the process is nearly ready by then
_KEPT_SECONDS = 600  # unused, after which its memory is given back

logger = logging.getLogger(__name__)


class Spare:
    """Its process starts when a job first waits for it."""

    def __init__(
        self, settings: Settings, leases: Leases, main: SliceLoop, on_change: Callable[[], None]
    ) -> None:
        self._settings, self._leases = settings, leases
        self._main, self._on_change = main, on_change
        self._loop: SliceLoop | None = None
        self._wanted_at = 0.0
        self._stopped = threading.Event()
        self._changing = threading.Lock()

    @property
    def is_busy(self) -> bool:
        return bool((loop := self._loop) and loop.turn)

    def run(self) -> None:
        while not self._stopped.wait(_LOOK_SECONDS):
            try:
                if self._is_wanted() and (loop := self._started()):
                    loop.run()
                    self._wanted_at = time.monotonic()
                elif time.monotonic() > self._wanted_at + _KEPT_SECONDS:
                    self._end_process()
            except Exception:  # the thread must outlive it
                logger.exception("The spare device process met a bug")

    def stop(self) -> None:
        self._stopped.set()
        self._end_process()

    def _is_wanted(self) -> bool:
        turn, now = self._main.turn, time.monotonic()
        lead = 0 if self._loop else _START_SECONDS
        if turn and now > max(turn.overdue_at - lead, turn.begun + LEAST_DUE_SECONDS):
            with suppress(*OUTAGES):
                return self._leases.spare_has_work()
        return False

    def _started(self) -> SliceLoop | None:
        with self._changing:
            if not self._loop and not self._stopped.is_set():
                device = DeviceProcess("cpu", self._settings)
                self._loop = SliceLoop(
                    self._settings, self._leases, device, self._on_change, beside=self._main
                )
            return self._loop

    def _end_process(self) -> None:
        with self._changing:
            if self._loop:
                self._loop.stop()
            self._loop = None
