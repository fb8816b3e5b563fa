"""What is known of a posterior's modes: where samplers start, and what their draws must cover."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import chdtri

from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.samplers.ellipsoid import Ellipsoid

REAL_SHARE = 0.003  # below the 1% that matters, since a mass is only an estimate


@dataclass
class Mode:
    extent: Ellipsoid
    log_density: float  # at the centre
    log_mass: float
    finds: int  # the climbs that ended here
    isolated: bool = True  # no shallow way leads to another mode, so only a search can find it

    def misfit(self, points: Array) -> Array:
        """Minus the log density of the mode's Gaussian, and infinite well outside it."""
        distance = self.extent.squared_distance(points)
        inside = distance < 1.5 * chdtri(len(self.extent.centre), 0.001)
        misfit = 0.5 * distance + self.extent.metric.log_volume - self.log_mass
        return np.where(inside, misfit, np.inf)

    def holds(self, points: Array) -> AnyArray:
        return np.asarray(self.misfit(points) < np.inf)


@dataclass
class Modes:
    found: list[Mode] = field(default_factory=list)  # the heaviest first

    @property
    def shares(self) -> Array:
        log_masses = np.array([mode.log_mass for mode in self.found])
        highest = log_masses.max()  # which is infinite, on a spike that cannot be normalised
        relative = np.where(log_masses == highest, 1, np.exp(log_masses - highest))
        return np.asarray(relative / relative.sum())

    @property
    def real(self) -> list[Mode]:
        return self.found[: int(np.sum(self.shares >= REAL_SHARE))] if self.found else []

    def copy(self) -> "Modes":
        return Modes([replace(mode) for mode in self.found])
