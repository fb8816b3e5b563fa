"""Summarises each angle about its circular mean, so that π ± 0.1 does not become 0 ± 3."""

from dataclasses import replace

import numpy as np

from tilewalk_engine.common.array_types import Array, Shape
from tilewalk_engine.common.chain import Chain
from tilewalk_engine.diagnostics.series import Moments
from tilewalk_engine.model.angles import Angles

_SAMPLES = 2**18


def unwrapped(draws: Array, angles: Angles, starts: Array, first: int = 0) -> Array:
    """Draws, of values from column `first` on, with each angle within a turn from its start."""
    draws = draws.copy() if len(angles) else draws
    for column, start, period in zip(angles.columns - first, starts, angles.period, strict=True):
        if 0 <= column < draws.shape[2]:
            draws[:, :, column] -= period * np.floor((draws[:, :, column] - start) / period)
    return draws


class CentredChain:
    """A chain whose angles each lie within half a turn of their circular mean."""

    def __init__(self, chain: Chain, shape: Shape, angles: Angles) -> None:
        self._chain, self._angles = chain, angles
        stride = -(-len(chain) * shape[0] * shape[2] // _SAMPLES)
        rows = range((len(chain) - 1) % stride, len(chain), stride)
        self._means, self._sds = np.empty((2, len(angles)))
        for place, (column, period) in enumerate(zip(angles.columns, angles.period, strict=True)):
            turns = chain.read(rows, slice(column, column + 1)) / period
            mean = np.angle(np.exp(2j * np.pi * turns).mean()) / (2 * np.pi)
            offsets = turns - mean - np.round(turns - mean)
            self._means[place], self._sds[place] = mean * period, offsets.std(ddof=1) * period
        self._means = angles.turned(self._means, angles.low)

    def __len__(self) -> int:
        return len(self._chain)

    def append(self, draws: Array) -> None:
        self._chain.append(draws)

    def read(self, rows: range, values: slice) -> Array:
        starts = self._means - 0.5 * self._angles.period
        return unwrapped(self._chain.read(rows, values), self._angles, starts, values.start or 0)

    def corrected(self, moments: Moments) -> Moments:
        """Running moments are about the middle of the walkers' window, which may be elsewhere."""
        mean, sd, columns = moments.mean.copy(), moments.sd.copy(), self._angles.columns
        mean[columns], sd[columns] = self._means, self._sds
        mcse = moments.mcse.copy()
        mcse[columns] = self._sds / np.sqrt(moments.ess[columns])
        return replace(moments, mean=mean, sd=sd, mcse=mcse)
