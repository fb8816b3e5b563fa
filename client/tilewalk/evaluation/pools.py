"""Where the calls run: here, in processes of our own, or through the user's pool."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from tilewalk.errors import Error, refusal
from tilewalk.evaluation.function import Function, Outcome, Pool, Rows

_UNKNOWN_POOL_SIZE = 32  # a guess that is too high only makes handouts larger

_function: Function  # in a process of our own


@dataclass(frozen=True)
class Workers:
    count: int
    map: Callable[[list[Rows]], Iterable[Outcome]]


def _adopt(function: Function) -> None:
    global _function
    _function = function
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it with no traceback of its own
    threading.Thread(target=_end_with_parent, args=(os.getppid(),), daemon=True).start()


def _end_with_parent(parent: int) -> None:
    """Or it would outlive one that is killed."""
    while os.getppid() == parent:
        threading.Event().wait(1)
    os._exit(1)


def _call(rows: Rows) -> Outcome:
    return _function(rows)


def _size_of(pool: Pool) -> int:
    """As MPI's, multiprocessing's and concurrent.futures' pools keep it."""
    sizes = (getattr(pool, name, None) for name in ("size", "_processes", "_max_workers"))
    return next((size for size in sizes if isinstance(size, int) and size > 0), _UNKNOWN_POOL_SIZE)


@contextmanager
def workers_for(function: Function, processes: int | None, pool: Pool | None) -> Iterator[Workers]:
    if processes is not None and (pool is not None or processes < 1):
        raise refusal("Give `processes` of 1 or more, or a `pool`, but not both.")
    if pool is not None:
        yield Workers(_size_of(pool), partial(pool.map, function))
    elif processes is None or processes == 1:
        yield Workers(1, partial(map, function))
    else:
        # A fork needs no pickling, so a notebook's functions and closures work.
        context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        executor = ProcessPoolExecutor(processes, context, _adopt, (function,))
        try:
            yield Workers(processes, partial(executor.map, _call))
        except BrokenProcessPool:
            raise Error(
                "A process died while it computed the likelihood, as compiled code does when it "
                "crashes or runs out of memory. The job waits, and has lost nothing."
            ) from None
        except BaseException:
            executor.shutdown(wait=False, cancel_futures=True)
            raise
        executor.shutdown()
