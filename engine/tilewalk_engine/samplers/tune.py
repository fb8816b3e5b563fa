"""What an ensemble learns from one warm-up window of its own."""

import numpy as np

from tilewalk_engine.backends.state_rows import LOG_LIKELIHOOD, POSITION
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.run import ladder
from tilewalk_engine.samplers.ensemble import Ensemble, Tuning
from tilewalk_engine.samplers.fit import refit
from tilewalk_engine.samplers.mode import Mode
from tilewalk_engine.samplers.moves import MOVES

_DE_ACCEPTANCE = 0.22
_GAUSSIAN_ACCEPTANCE = 0.6  # of `fitted`, which gets above 0.7 on a Gaussian of any size
WARMUP_SHARES = {name: move.warmup_share for name, move in MOVES.items()}


def first_tuning(modes: list[Mode], stretch_scale: float) -> Tuning:
    """The proposal begins as the search's Laplace approximations."""
    weights = np.full(len(modes), 1 / len(modes))
    return Tuning(stretch_scale, 1.0, [mode.extent for mode in modes], weights)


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
    drifts = np.abs(shifts.mean(axis=1)) > 0.1 + 4 * noise
    return float(np.nan_to_num(memory).max()) - 1 / len(trace), bool(drifts.any())


def _acceptance(ensemble: Ensemble, move: str, rung: int) -> float | None:
    steps = ensemble.steps_taken.get(move)
    return ensemble.tallies[move][rung, -1] / (steps * ensemble.state.shape[-1]) if steps else None


def is_far_from_gaussian(ensembles: list[Ensemble]) -> bool:
    acceptances = [_acceptance(ensemble, "fitted", 0) or 0 for ensemble in ensembles]
    return bool(np.median(acceptances) < _GAUSSIAN_ACCEPTANCE)


def tune(ensemble: Ensemble, trace: Array) -> None:
    """`trace` has the shape (records, rungs, dimensions + 3, walkers)."""
    for rung, tuning in enumerate(ensemble.tunings):
        refit(tuning, trace[:, rung, POSITION].swapaxes(1, 2))
        if (acceptance := _acceptance(ensemble, "de", rung)) is not None:
            change = np.clip(np.sqrt(acceptance / _DE_ACCEPTANCE), 0.5, 1.5)
            tuning.de_scale = float(np.clip(tuning.de_scale * change, 0.05, 1.2))
    if len(ensemble.heats) > 2:
        ensemble.heats = ladder.respaced(ensemble.heats, trace[:, :, LOG_LIKELIHOOD])


def chosen_shares(ensemble: Ensemble, trace: Array) -> dict[str, float]:
    """Share the steps by each move's mean squared jump, in its worst coordinate."""
    variances = trace[:, 0, POSITION].var(axis=(0, 2))
    jumps = {
        name: np.nan_to_num(np.min(ensemble.tallies[name][0, :-1] / variances / steps), posinf=0)
        for name, steps in ensemble.steps_taken.items()
        if steps
    }
    total = sum(jumps.values())
    if len(jumps) < len(MOVES) or not total > 0:
        return dict(WARMUP_SHARES)
    spare = 1 - sum(move.least_share for move in MOVES.values())
    return {n: float(move.least_share + spare * jumps[n] / total) for n, move in MOVES.items()}
