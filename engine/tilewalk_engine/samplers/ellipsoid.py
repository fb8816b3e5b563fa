"""A centre and a metric in the unconstrained space: a mode's extent, or a fitted proposal."""

import math
from dataclasses import dataclass

import numpy as np

from tilewalk_engine.common.array_types import Array
from tilewalk_engine.samplers.metric import AnyMetric


@dataclass(frozen=True)
class Ellipsoid:
    """Points are rows here."""

    centre: Array
    metric: AnyMetric

    @property
    def log_normaliser(self) -> float:
        """Of the Gaussian of this shape."""
        return self.metric.log_volume + 0.5 * len(self.centre) * math.log(2 * math.pi)

    def place(self, whitened: Array) -> Array:
        return self.centre + self.metric.colour(whitened)

    def squared_distance(self, points: Array) -> Array:
        whitened = self.metric.whiten(points - self.centre)
        return np.asarray(np.einsum("...i,...i", whitened, whitened))
