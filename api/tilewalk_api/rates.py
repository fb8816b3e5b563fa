"""Each user's rate of requests, as a token bucket in this process."""

import math
import time

from tilewalk_api.errors import http_error

_BURST_SECONDS = 2


class Rates:
    """For the event loop alone, so it needs no lock."""

    def __init__(self) -> None:
        self._buckets: dict[str, tuple[float, float]] = {}  # requests left, and when

    def check(self, user: str, per_second: float | None) -> None:
        if per_second is None:
            return
        now, size = time.monotonic(), max(1.0, _BURST_SECONDS * per_second)
        left, then = self._buckets.get(user, (size, now))
        left = min(size, left + (now - then) * per_second)
        if left < 1:
            message = (
                f"You are over your rate of {per_second:g} requests a second. "
                "Slow down, and follow a job with `?wait=` in place of polling."
            )
            headers = {"Retry-After": str(math.ceil((1 - left) / per_second))}
            raise http_error(429, "requests_per_second", message, headers=headers)
        self._buckets[user] = left - 1, now
