"""The windows of the ensemble sampler's warm-up, and whether walkers have settled in one."""

import numpy as np

from tilewalk_engine.backends.ensemble import Ensemble
from tilewalk_engine.backends.state_rows import LOG_LIKELIHOOD, POSITION
from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.samplers.sampler import Window

_TRACE_NUMBERS = 2**19


def following(steps: int, asked: int | None, ensemble: Ensemble) -> Window | None:
    """The window after so many steps, in a warm-up that may have an `asked` length."""
    return _following(steps, asked, ensemble.state[..., : policy.TRACED_WALKERS].size)


def most_records(asked: int | None, numbers: int) -> int:
    """In any window, if each record holds so many numbers."""
    steps = most = 0
    while steps < (asked or policy.MOST_WARMUP) and (window := _following(steps, asked, numbers)):
        most = max(most, window.end // window.gap - window.start // window.gap)
        steps = window.end
    return most


def _following(steps: int, asked: int | None, numbers: int) -> Window | None:
    length = steps + policy.FIRST_WINDOW
    if asked is not None and steps + 3 * length > asked:  # no room for a longer one
        length = asked - steps
    records = int(np.clip(_TRACE_NUMBERS // numbers, *policy.WINDOW_RECORDS))
    return Window(steps, steps + length, max(1, length // records)) if length else None


def watched(ensemble: Ensemble, trace: Array) -> Array:
    """What must settle. With no prior to hold them, hot rungs may never do so."""
    rungs = slice(None if ensemble.inverse_temperatures[-1] == 0 else 1)
    return np.concatenate([trace[:, 0, POSITION], trace[:, rungs, LOG_LIKELIHOOD]], axis=1)


def memory_and_drift(trace: Array) -> tuple[float, bool]:
    """The slowest autocorrelation time as a part of the window, and whether anything drifts.

    `trace` has the shape (records, quantities, walkers).
    """
    offsets = trace - trace.mean(axis=0).mean(axis=1, keepdims=True)
    square = np.einsum("rqw,rqw->q", offsets, offsets) / (len(trace) * trace.shape[2])
    halves = np.array_split(offsets, 2)
    # The sums of each walker's offsets, and then of their sizes.
    early, late = (np.vstack([half.sum(axis=0), np.abs(half).sum(axis=0)]) for half in halves)
    means = (early + late) / len(trace)
    spread = np.sqrt(np.tile(square, 2) - means.mean(axis=1) ** 2)
    memory = means.var(axis=1) / spread**2
    shifts = (late / len(halves[1]) - early / len(halves[0])) / spread[:, None]
    noise = shifts.std(axis=1) / np.sqrt(trace.shape[2])
    drifts = np.abs(shifts.mean(axis=1)) > policy.DRIFT_SDS + policy.DRIFT_ERRORS * noise
    return float(np.nan_to_num(memory).max()) - 1 / len(trace), bool(drifts.any())
