"""kombu's `memory://`, with a consumer that waits for a message in place of polling for it."""

import threading
import time
from contextlib import suppress
from typing import Any

from kombu.transport import memory

_news = threading.Condition()


class Channel(memory.Channel):
    published = 0  # messages, by the whole process

    def basic_publish(self, *arguments: Any, **options: Any) -> None:
        super().basic_publish(*arguments, **options)  # type: ignore[no-untyped-call]
        with _news:
            Channel.published += 1
            _news.notify_all()


def _wait_for_more_than(published: int, seconds: float | None) -> bool:
    with _news:
        return _news.wait_for(lambda: Channel.published > published, seconds)


class Transport(memory.Transport):
    Channel = Channel

    def drain_events(self, connection: Any, timeout: float | None = None, **_: Any) -> None:
        begun = time.monotonic()
        while True:
            seen = Channel.published
            with suppress(TimeoutError):
                super().drain_events(connection, timeout=0)  # type: ignore[no-untyped-call]
                return
            if not _wait_for_more_than(seen, timeout and begun + timeout - time.monotonic()):
                raise TimeoutError
