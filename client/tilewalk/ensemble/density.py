"""Calls the user's function at many points, for its log probabilities and its blobs."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tilewalk.ensemble.errors import invalid
from tilewalk.ensemble.state import State
from tilewalk.tracing.graph import Array
from tilewalk.tracing.original import Original


@dataclass(frozen=True)
class BoundFunction:
    """A sampler's `log_prob_fn`. It can be sent to a pool, and ArviZ reads its `args`."""

    f: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

    def __call__(self, point: Any) -> Any:
        try:
            return self.f(point, *self.args, **self.kwargs)
        except Exception as error:
            error.add_note(f"The log-probability function was called at {point!r}.")
            raise


@dataclass(frozen=True)
class _Forgiving:
    function: BoundFunction
    vectorized: bool

    def __call__(self, point: Any) -> Any:
        try:
            return self.function(point)
        except (Exception, SystemExit):
            if not self.vectorized:
                return np.nan
        if len(point) == 1:
            return [np.nan]
        return [result for half in np.array_split(point, 2) for result in self(half)]


class Density:
    def __init__(self, original: Original, blobs_dtype: DTypeLike | None) -> None:
        self.original, self._blobs_dtype = original, blobs_dtype
        self.function = BoundFunction(original.function, original.args, original.kwargs)

    def compute(self, coords: ArrayLike, pool: Any = None) -> tuple[Array, Array | None]:
        log_prob, blobs = self._call(self.function, coords, pool)
        if (undefined := np.isnan(log_prob)).any():
            raise invalid(
                f"Probability function returned NaN, at {np.asarray(coords)[undefined][0]}. "
                "For parameters that are not allowed, return -np.inf."
            )
        return log_prob, blobs

    def attempt(self, coords: ArrayLike, pool: Any) -> tuple[Array, Array | None]:
        """For points further out than a walker would go. Where the function raises, it is NaN."""
        with np.errstate(all="ignore"):
            return self._call(_Forgiving(self.function, self.original.vectorized), coords, pool)

    def failure_at(self, point: Array) -> str:
        try:
            self._call(self.function, point[None], None)
        except (Exception, SystemExit) as error:
            return f"raised {error!r}"
        return "gave NaN"

    def _call(
        self, function: Callable[[Any], Any], coords: ArrayLike, pool: Any
    ) -> tuple[Array, Array | None]:
        points = np.array(coords)  # a copy, since the function may write into its argument
        if not np.isfinite(points).all():
            raise invalid("A walker's position is infinite or NaN. Is the posterior proper?")
        if self.original.vectorized:
            results = function(points)
        else:
            keys = self.original.keys
            given: Any = [{k: p[at] for k, at in keys.items()} for p in points] if keys else points
            results = list((map if pool is None else pool.map)(function, given))
        if not hasattr(results, "__len__") or len(results) != len(points):
            raise invalid("The function must give one result for each row that it is given.")
        log_prob, rows = _separated(results)
        return log_prob, self._blobs(rows, log_prob > -np.inf) if any(rows) else None

    def along(self, chain: Array, before: State | None = None) -> tuple[Array, Array]:
        """The log probabilities and blobs of a chain, with a call only where a walker has moved."""
        is_new = np.ones(chain.shape[:2], bool)
        is_new[1:] = (chain[1:] != chain[:-1]).any(axis=2)
        if before is not None:
            is_new[0] = (chain[0] != before.coords).any(axis=1)
        known = [] if before is None else [(before.log_prob, before.blobs)]
        found = [self.compute(chain[is_new])] if is_new.any() else []
        if any(blobs is None for _, blobs in found):
            raise invalid("The function must give blobs at every allowed point or at none.")
        log_prob, blobs = map(np.concatenate, zip(*known, *found, strict=True))
        walkers = chain.shape[1]
        latest = is_new.cumsum().reshape(is_new.shape) - 1 + walkers * len(known)
        places = np.maximum.accumulate(np.where(is_new, latest, np.arange(walkers)))
        return log_prob[places], blobs[places]

    def _blobs(self, rows: list[tuple[Any, ...]], is_allowed: Array) -> Array | None:
        """The allowed points set the type and shape: at others, functions return anything."""
        if not is_allowed.any():
            with suppress(TypeError, ValueError, OverflowError):
                return self._blobs(rows, ~is_allowed)
            return None
        usual = [row for row, allowed in zip(rows, is_allowed, strict=True) if allowed]
        if len(set(map(len, usual))) > 1:
            raise invalid("The function must give the same number of blobs at every allowed point.")
        if not usual[0]:
            return None
        typed = _as_array(usual, self._blobs_dtype)
        blobs = np.zeros((len(rows), *typed.shape[1:]), typed.dtype)
        blobs[is_allowed] = typed
        for place in np.flatnonzero(~is_allowed):
            with suppress(TypeError, ValueError, OverflowError):
                blobs[place] = rows[place] or np.nan
        return blobs.reshape(len(rows), *(size for size in blobs.shape[1:] if size != 1))


def _separated(results: Sequence[Any]) -> tuple[Array, list[tuple[Any, ...]]]:
    """The log probabilities, and what follows each."""
    if isinstance(results[0], float):
        with suppress(TypeError, ValueError):
            return np.array(results, float), []
    parts = [r if isinstance(r, tuple | list) or np.ndim(r) else (r,) for r in results]
    try:
        log_prob = np.array([float(np.asarray(part[0]).item()) for part in parts])
    except (TypeError, ValueError, IndexError) as error:
        raise invalid("The function must return one real number, and then any blobs.") from error
    return log_prob, [tuple(part[1:]) for part in parts]


def _as_array(rows: list[tuple[Any, ...]], dtype: DTypeLike | None) -> Array:
    if dtype is not None and np.dtype(dtype) != object:
        return np.array(rows, dtype)
    for attempt in (dtype, object):
        with suppress(ValueError):  # they have several shapes
            if (blobs := np.array(rows, attempt)).dtype.kind not in "US":  # text varies in length
                return blobs
    blobs = np.empty((len(rows), len(rows[0])), object)
    for row, column in np.ndindex(blobs.shape):
        blobs[row, column] = rows[row][column]
    return blobs


def widened(blobs: Array, new: Array) -> Array:
    """In a type that holds `new` too: a blob that began as the integer 0 must not be cut short."""
    return (
        blobs if blobs.dtype == new.dtype else blobs.astype(np.result_type(blobs, new), copy=False)
    )
