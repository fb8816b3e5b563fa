"""Each user's rate of requests, as a token bucket that all API processes share through Redis."""

import logging
import math
import threading
import time

from redis import RedisError
from tilewalk_jobs.redis_access import open_redis

from tilewalk_api.errors import http_error

_BURST_SECONDS = 2
_PATIENCE_SECONDS, _RETRY_SECONDS = 0.25, 5.0  # so a frozen Redis delays few requests, and briefly

# As `Rates._take_here`, by Redis's clock. A bucket that would be full again is forgotten.
_TAKE = """
local rate, size, clock = tonumber(ARGV[1]), tonumber(ARGV[2]), redis.call('TIME')
local now, bucket = clock[1] + clock[2] / 1e6, redis.call('HMGET', KEYS[1], 'left', 'time')
local left = math.min(size, (bucket[1] or size) + math.max(0, now - (bucket[2] or now)) * rate)
if left >= 1 then
    redis.call('HSET', KEYS[1], 'left', left - 1, 'time', now)
    redis.call('EXPIRE', KEYS[1], math.ceil(size / rate))
end
return tostring(left)
"""

logger = logging.getLogger(__name__)


class Rates:
    """With no broker, or while it is down, this process keeps buckets of its own."""

    def __init__(self, broker_url: str | None, installation: str) -> None:
        redis = open_redis(broker_url, _PATIENCE_SECONDS) if broker_url else None
        self._take_shared = redis.register_script(_TAKE) if redis else None
        self._prefix, self._alone_until = f"tilewalk.rate.{installation}.", 0.0
        self._buckets: dict[str, tuple[float, float]] = {}  # requests left, and when
        self._lock = threading.Lock()

    def check(self, user: str, per_second: float | None) -> None:
        if per_second is None:
            return
        if (left := self._take(user, per_second, max(1.0, _BURST_SECONDS * per_second))) < 1:
            message = (
                f"You are over your rate of {per_second:g} requests a second. "
                "Slow down, and follow a job with `?wait=` in place of polling."
            )
            headers = {"Retry-After": str(math.ceil((1 - left) / per_second))}
            raise http_error(429, "requests_per_second", message, headers=headers)

    def _take(self, user: str, per_second: float, size: float) -> float:
        """Return the requests that were left. If there was a whole one, it is now spent."""
        if self._take_shared and time.monotonic() >= self._alone_until:
            try:
                return float(self._take_shared([self._prefix + user], [per_second, size]))
            except RedisError as error:
                self._alone_until = time.monotonic() + _RETRY_SECONDS
                logger.warning("For now, this process counts requests alone: %s", error)
        return self._take_here(user, per_second, size)

    def _take_here(self, user: str, per_second: float, size: float) -> float:
        with self._lock:
            now = time.monotonic()
            left, then = self._buckets.get(user, (size, now))
            if (left := min(size, left + (now - then) * per_second)) >= 1:
                self._buckets[user] = left - 1, now
            return left
