"""Runs native calls, which release the GIL, side by side."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from queue import Empty, SimpleQueue


@cache
def _pool(helpers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(helpers, "tilewalk-kernel")


def run_all(calls: Sequence[Callable[[], None]], threads: int) -> None:
    """Start the calls in order. This thread takes part, so short work waits for no other."""
    waiting: SimpleQueue[Callable[[], None]] = SimpleQueue()
    for call in calls:
        waiting.put(call)

    def work() -> None:
        while True:
            try:
                call = waiting.get_nowait()
            except Empty:
                return
            call()

    helpers = [_pool(threads - 1).submit(work) for _ in range(min(threads, len(calls)) - 1)]
    try:
        work()
    finally:
        wait(started := [helper for helper in helpers if not helper.cancel()])
    for helper in started:
        helper.result()
