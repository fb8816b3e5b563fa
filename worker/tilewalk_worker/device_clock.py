"""The time for which a slice is charged, where two may share a device."""

import threading
from time import monotonic


class DeviceClock:
    """It runs at half speed while two slices are under way, so that they pay for one device."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._slices, self._reading, self._since = 0, 0.0, 0.0

    def enter(self) -> float:
        return self._change(+1)

    def leave(self) -> float:
        return self._change(-1)

    def _change(self, slices: int) -> float:
        with self._lock:
            now = monotonic()
            if self._slices:
                self._reading += (now - self._since) / self._slices
            self._slices, self._since = self._slices + slices, now
            return self._reading
