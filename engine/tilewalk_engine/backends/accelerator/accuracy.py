"""Compares a device's densities with the CPU's, wherever a difference could change a chain.

An error of e in the log density changes any probability by a factor of exp(2e) at most.
Proposals are compared as well as walkers, since no walker ever stands where the device wrongly
gives no density. States here are on the host's scale: (ensembles, rungs, rows, walkers).
"""

from collections.abc import Sequence

import numpy as np

from tilewalk_engine.backends.accelerator.kinds import Kind
from tilewalk_engine.backends.accelerator.trouble import Inaccurate
from tilewalk_engine.backends.backend import CompiledGraph, Density
from tilewalk_engine.backends.state_rows import DENSITY, POSITION
from tilewalk_engine.common.array_types import AnyArray, Array

START_TOLERANCE = 0.01
# Wider, since a long run looks at many more points, and further out in the tails.
RUNNING_TOLERANCE = 0.05
_OUT_OF_REACH = 5.0  # below the lowest walker's log density
_RECHECKED = 16  # walkers in each stride, and as many proposals

Faults = tuple[int, Array | None, Array | None]  # the last three fields of a `Walk`


class Comparison:
    """Raises `Inaccurate` at an error past the tolerance, and keeps the largest one within it."""

    def __init__(
        self,
        kind: Kind,
        density: Density,
        on_host: CompiledGraph,
        inverse_temperatures: Array,
        states: Array,
    ) -> None:
        self._kind, self._density, self._on_host = kind, density, on_host
        self._inverse_temperatures, self._states = inverse_temperatures, states
        parts = states[:, :, DENSITY].swapaxes(2, 3)
        lowest = _tempered(parts, inverse_temperatures[..., None]).min(axis=2)
        self._floors = lowest - _OUT_OF_REACH
        self.largest_error = 0.0

    def check_start(self, found: Array) -> None:
        """The states are the CPU's, from before rounding, so that too coarse a grid shows too."""
        places = np.nonzero(np.ones_like(found[:, :, 0], bool))
        ours, theirs = (states.swapaxes(2, 3)[places] for states in (found, self._states))
        self._compare(places[0], places[1], ours, theirs[:, DENSITY], START_TOLERANCE)

    def check_sample(self, tried: Array, step: int) -> None:
        count, rungs, _, walkers = tried.shape
        places = np.random.default_rng(step).integers(0, [count, rungs, walkers], (_RECHECKED, 3)).T
        places[1, ::2] = 0  # half are on the cold rung, whose `log_prob` is stored
        points = np.concatenate([s.swapaxes(2, 3)[tuple(places)] for s in (self._states, tried)])
        numbers, rung_numbers, _ = np.tile(places, 2)
        self._compare(numbers, rung_numbers, points, self._cpu_parts(points), RUNNING_TOLERANCE)

    def check_rejected(self, points: Sequence[Array]) -> None:
        """Proposals on the cold rung, where the device has found no density."""
        if points:
            some = np.array(points[:: -(-len(points) // _RECHECKED)])
            groups = np.full(len(some), self._floors[:, 0].argmin()), np.zeros(len(some), int)
            self._compare(*groups, some, self._cpu_parts(some), RUNNING_TOLERANCE)

    def check_chances(self, found: Array, expected: Array) -> None:
        """Of acceptance, after one leap from each state of the one ensemble."""
        ours, theirs = np.log(np.maximum([found, expected], np.exp(-_OUT_OF_REACH)))
        errors = np.nan_to_num(np.abs(ours - theirs), nan=np.inf)
        self._refuse_past(RUNNING_TOLERANCE, errors, self._states[0, 0].T, "energy after one leap")

    def confirmed_faults(self, counts: AnyArray, points: Array) -> list[Faults]:
        """For each ensemble. A value that the CPU does not share is the device's, not the model's.

        `counts` is (NaN, +inf or -inf; ensembles), and `points` has its rows between those axes.
        """
        confirmed: list[Faults] = [(0, None, None)] * counts.shape[1]
        if not counts.any():
            return confirmed
        kinds, numbers = np.nonzero(counts)
        parts = self._cpu_parts(points := points[kinds, :, numbers])
        self._compare(numbers, np.zeros_like(numbers), points, parts, RUNNING_TOLERANCE)
        for number, point, total in zip(
            numbers, points[:, POSITION], parts.sum(axis=1), strict=True
        ):
            count, nan_point, infinite_point = confirmed[number]
            if np.isnan(total):
                confirmed[number] = max(int(counts[0, number]), 1), point, infinite_point
            elif total == np.inf:
                confirmed[number] = count, nan_point, point
        return confirmed

    def _cpu_parts(self, points: Array) -> Array:
        return self._on_host(points[:, POSITION].T)[0].T

    def _compare(
        self, numbers: AnyArray, rungs: AnyArray, points: Array, cpu_parts: Array, tolerance: float
    ) -> None:
        """`points` are the device's, as rows, each from its ensemble in `numbers` and its rung."""
        errors = np.zeros(len(points))
        # A swap weighs a walker by the inverse temperature of the next colder rung too.
        for group in (numbers, rungs), (numbers, np.maximum(rungs - 1, 0)):
            ours, theirs = (
                _tempered(p[:, DENSITY], self._inverse_temperatures[group])
                for p in (points, cpu_parts)
            )
            matters = np.maximum(ours, theirs) > self._floors[group]
            errors = np.maximum(errors, np.where(matters, np.abs(ours - theirs), 0))
        self._refuse_past(tolerance, errors, points, "log density")

    def _refuse_past(self, tolerance: float, errors: Array, points: Array, what: str) -> None:
        worst, kind = errors.argmax(), self._kind
        if errors[worst] > tolerance:
            point = self._density.describe(points[worst, POSITION])
            reason = (
                f"at {point}, its {kind.precision} {what} is off by {errors[worst]:.2g}, "
                f"and may be off by {tolerance} at most"
            )
            code = "float32_too_coarse" if kind.precision == "float32" else "device_mismatch"
            raise Inaccurate(code, kind.name, reason)
        self.largest_error = max(self.largest_error, float(errors[worst]))


def _tempered(parts: Array, inverse_temperatures: Array) -> Array:
    """For parts along the last axis. As in a step, NaN and +inf count as -inf."""
    likelihood = np.where(inverse_temperatures > 0, inverse_temperatures * parts[..., 1], 0)
    total = parts[..., 0] + likelihood + parts[..., 2]
    return np.where(total < np.inf, total, -np.inf)
