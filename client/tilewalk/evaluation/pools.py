"""Where the calls run: here, in processes of our own, or through the user's pool."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial

from tilewalk.errors import Error, refusal
from tilewalk.evaluation.function import Function, Likelihood, Outcome, Pool, Rows

_UNKNOWN_POOL_SIZE = 32  # a guess that is too high only makes handouts larger

_function: Function  # in a process of our own


@dataclass(frozen=True)
class Workers:
    count: int
    map: Callable[[list[Rows]], Iterable[Outcome]]
    tasks: int | None = None  # to split a handout into, if that is not left to their cost


Hire = Callable[[dict[str, list[int]]], AbstractContextManager[Workers]]  # given the shapes


def _adopt(function: Function) -> None:
    global _function
    _function = function
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it with no traceback of its own
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """Or it would outlive one that is killed."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _call(rows: Rows) -> Outcome:
    return _function(rows)


def size_of(pool: Pool) -> int:
    """As MPI's, multiprocessing's and concurrent.futures' pools keep it."""
    sizes = (getattr(pool, name, None) for name in ("size", "_processes", "_max_workers"))
    return next((size for size in sizes if isinstance(size, int) and size > 0), _UNKNOWN_POOL_SIZE)


@contextmanager
def workers_for(
    likelihood: Likelihood,
    vectorize: bool,
    processes: int | None,
    pool: Pool | None,
    shapes: dict[str, list[int]],
) -> Iterator[Workers]:
    function = Function(likelihood, shapes, vectorize)
    count = (processes or 1) if pool is None else size_of(pool)
    tasks = count if vectorize else None
    if processes is not None and (pool is not None or processes < 1):
        raise refusal("Give `processes` of 1 or more, or a `pool`, but not both.")
    if pool is not None:
        yield Workers(count, partial(pool.map, function), tasks)
    elif count == 1:
        yield Workers(1, partial(map, function), tasks)
    else:
        # A fork needs no pickling, so a notebook's functions and closures work.
        context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        executor = ProcessPoolExecutor(count, context, _adopt, (function,))
        try:
            yield Workers(count, partial(executor.map, _call), tasks)
        except BrokenProcessPool:
            raise Error(
                "A process died while it computed the likelihood, as compiled code does when it "
                "crashes or runs out of memory. The job waits, and has lost nothing."
            ) from None
        except BaseException:
            executor.shutdown(wait=False, cancel_futures=True)
            raise
        executor.shutdown()
