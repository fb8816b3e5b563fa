"""The log evidence from a tempered run, by stepping stones (Xie et al. 2011).

The ratio of two neighbouring rungs' normalisers is the hotter one's mean of the likelihood
raised to the difference of their powers. The last rung's normaliser is the prior's, so the
product of these ratios is the evidence under the prior normalised over its bounds.
"""

from dataclasses import dataclass

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.common.estimate import Estimate
from tilewalk_engine.diagnostics.autocorrelation import variance_of_mean
from tilewalk_engine.diagnostics.series import Series


@dataclass
class Evidence:
    gaps: Array  # (ensembles, rungs - 1): the differences of the powers
    reference: Array  # for each gap, a log likelihood near those that matter
    series: Series

    @staticmethod
    def begin(inverse_temperatures: Array, likelihoods: Array) -> "Evidence":
        """`likelihoods` has the shape (ensembles, rungs, walkers)."""
        series = Series.like(np.zeros_like(likelihoods[:, 1:]))
        reference = np.median(likelihoods[:, :-1], axis=2)
        return Evidence(-np.diff(inverse_temperatures), reference, series)

    def add(self, likelihoods: Array) -> None:
        excess = likelihoods[:, :, 1:] - self.reference[..., None]
        self.series.add(np.exp(self.gaps[..., None] * excess))

    def estimate(self) -> Estimate | None:
        """None where the rungs overlap too little."""
        ratios, squares = self.series.ensemble_means().swapaxes(0, 1)
        overlap = np.min(ratios**2 / squares)
        samples = self.series.count * self.series.walker_sums.shape[2]
        if not (overlap > policy.LEAST_OVERLAP and overlap * samples > policy.LEAST_WEIGHTS):
            return None
        by_ensemble = np.sum(np.log(ratios) + self.gaps * self.reference, axis=1)
        # To first order the logarithm is a plain mean of this series, whose error then includes
        # the dependence between rungs and the discord between ensembles.
        linear = np.sum(self.series.batches[:, :, 0] / ratios - 1, axis=2) + by_ensemble
        variance = variance_of_mean(linear[..., None] - by_ensemble.mean())[0]
        error = float(np.sqrt(variance))
        return Estimate(float(by_ensemble.mean()), error) if error < np.inf else None
