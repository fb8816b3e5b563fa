"""Climbs that take few values of the density, in few batches.

Each climber has axes that are about one sd long. A pair of points along each gives the slope and
the curvature there, BFGS's update turns the axes towards conjugate directions (Powell 1987), and a
few points along the step are tried at once. In few dimensions the next pairs go into the same
batch, which saves a round trip whenever the full step is good.
"""

from dataclasses import dataclass

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import AnyArray, Array

_FULL = policy.TRIED_LENGTHS.index(1)


def _damped(step: Array, rows: Array) -> Array:
    """Shortened until no row of it is too long, along flat directions first (Levenberg 1944)."""
    squares, directions = np.linalg.eigh(rows.T @ rows)
    along, damping = step @ directions, 0.25 * np.maximum(squares, 0) / max(squares[-1], 1e-300)
    while np.abs(rows @ step).max(initial=0) > policy.LONGEST_BOUNDED_STEP:
        step, damping = directions @ (along / (1 + damping)), 2 * damping + 1e-9
    return step


@dataclass
class Climber:
    point: Array
    log_density: float
    axes: Array  # as columns
    slopes: Array  # along the axes, where they were last measured
    step: Array  # along the axes: the one to try, or else the last that was taken
    gains: list[float]  # of each iteration
    is_trying: bool = False
    is_scaled: bool = False  # the last curvatures agreed with the axes
    has_ended: bool = False
    reach: float = 1.0
    finds: int = 1  # with the climbers that joined it

    @staticmethod
    def at(point: Array, log_density: float, widths: Array) -> "Climber":
        return Climber(point, log_density, np.diag(widths), 0 * point, 0 * point, [])

    @property
    def looks_ahead(self) -> bool:
        return len(self.point) <= policy.CHEAP_STENCIL_DIMENSIONS

    @property
    def is_near_top(self) -> bool:
        return self.has_ended or (self.is_scaled and len(self.gains) >= policy.OWN_ITERATIONS)

    @property
    def log_mass(self) -> float:
        """By Laplace's approximation."""
        volume = np.linalg.slogdet(self.axes)[1] + 0.5 * len(self.axes) * np.log(2 * np.pi)
        return self.log_density + float(volume)

    def squared_distance(self, point: Array) -> float:
        scales = np.abs(self.axes).max(axis=1)
        offsets = np.linalg.lstsq(self.axes / scales[:, None], (point - self.point) / scales)[0]
        return float(offsets @ offsets)

    def ask(self) -> Array:
        stencil = policy.STENCIL_SDS * np.concatenate([self.axes.T, -self.axes.T])
        if not self.is_trying:
            return np.asarray(self.point + stencil)
        tried = self.point + np.outer(policy.TRIED_LENGTHS, self.axes @ self.step)
        return np.concatenate([tried, tried[_FULL] + stencil]) if self.looks_ahead else tried

    def tell(self, log_densities: Array, bounded: AnyArray) -> None:
        """`bounded` marks the coordinates that a transform flattens far out."""
        if self.is_trying:
            tried, log_densities = np.split(log_densities, [len(policy.TRIED_LENGTHS)])
            if not self._move(tried):
                self.is_trying = False
                return
        self._turn(*self._measure(log_densities.reshape(2, -1) - self.log_density))
        self.step, self.is_trying = _damped(self.reach * self.slopes, self.axes[bounded]), True
        if self.is_scaled and self.slopes @ self.slopes < 2 * policy.THRIFTY_GAIN:
            self.has_ended = True

    def _measure(self, rises: Array) -> tuple[Array, Array]:
        """The slopes and curvatures. Beside a wall, an axis shrinks and leads only away from it."""
        width = policy.STENCIL_SDS
        inside = np.isfinite(rises) & (-rises / (1 + np.abs(rises[::-1])) < policy.CLIFF)
        uphill = np.maximum(rises, 0)
        slopes = np.where(inside.all(axis=0), (rises[0] - rises[1]) / 2, uphill[0] - uphill[1])
        curvatures = np.abs(rises.sum(axis=0)) / width**2
        walled = np.where(inside.any(axis=0), 2.0, 100.0)
        curvatures = np.where(inside.all(axis=0), curvatures, walled)
        curvatures = np.clip(curvatures, *policy.THRIFTY_CURVATURES)
        self.is_scaled = bool(np.abs(np.log(curvatures)).max() < policy.SCALED_CURVATURE)
        return np.clip(slopes / width, -policy.STEEPEST, policy.STEEPEST), curvatures

    def _turn(self, slopes: Array, curvatures: Array) -> None:
        roots = np.sqrt(curvatures)
        step, change = self.step * roots, (self.slopes - slopes) / roots
        turn = np.eye(len(step))
        if (product := step @ change) > 1e-3 * np.linalg.norm(step) * np.linalg.norm(change):
            # The first axis follows the step, and the older ones keep their order behind it.
            rotation = np.linalg.qr(np.column_stack([step, turn[:, :-1]]))[0]
            turn = rotation - np.outer(step, change @ rotation) / product
            turn[:, 0] = step / np.sqrt(product)
        turn = turn / roots[:, None]
        if np.abs(axes := self.axes @ turn).max() < policy.LONGEST_STEP:
            self.axes, self.slopes = axes, slopes @ turn
        else:
            self.has_ended = True

    def _move(self, log_densities: Array) -> bool:
        """Return whether it went where it had looked ahead."""
        gains, lengths = log_densities - self.log_density, policy.TRIED_LENGTHS
        is_good = bool(gains[_FULL] > max(0, policy.GOOD_STEP * gains.max()))
        is_measured = is_good and self.looks_ahead
        best = _FULL if is_measured else int(gains.argmax())
        if gain := max(0.0, float(gains[best])):
            self.point, self.log_density = self.ask()[best], float(log_densities[best])
            self.step = self.step * lengths[best]
            self.reach = self.reach * lengths[-1] if gains[-1] == gains.max() else 1.0
        else:
            self.step, self.reach = 0 * self.step, self.reach * policy.TRIED_LENGTHS[0] ** 2
        self.gains.append(gain)
        recent = self.gains[-policy.STALLED_ITERATIONS * (1 if self.is_scaled else 3) :]
        if len(recent) < len(self.gains) and sum(recent) < policy.THRIFTY_GAIN:
            self.has_ended = True
        return is_measured
