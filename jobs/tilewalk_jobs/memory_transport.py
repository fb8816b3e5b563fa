"""kombu's `memory://`, with a consumer that waits for a message in place of polling for it."""

from typing import Any

from kombu.transport import memory

_WAIT_SECONDS = 1.0  # after which Celery gets its turn to do other things


class Channel(memory.Channel):
    def _get(self, queue: str, timeout: float | None = None) -> Any:
        """It would starve a second queue, but each worker has only one."""
        messages = self._queue_for(queue)  # type: ignore[no-untyped-call]
        return messages.get(timeout=_WAIT_SECONDS)


class Transport(memory.Transport):
    Channel = Channel
