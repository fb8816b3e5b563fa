"""Keeps BLAS on one thread, since its rounding, and so a chain, could depend on their number."""

from functools import cache

from threadpoolctl import threadpool_limits


@cache
def use_one_thread() -> None:
    threadpool_limits(1, "blas")
