"""A Monte Carlo estimate."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    value: float
    error: float  # a standard error

    def __sub__(self, other: "Estimate") -> "Estimate":
        """The two must be independent."""
        return Estimate(self.value - other.value, math.hypot(self.error, other.error))
