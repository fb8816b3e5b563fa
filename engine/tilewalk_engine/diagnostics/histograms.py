"""Order statistics and ranks of many values at once, by counting into bins instead of sorting."""

from functools import cached_property, lru_cache

import numpy as np
from scipy.special import ndtri

from tilewalk_engine.common.array_types import AnyArray, Array

_BINS, _SAMPLES_IN_A_BIN = (256, 4096), 16
_COARSE_SHARE = 0.03  # of the samples; with more in one bin, their ranks would be too rough


@lru_cache(maxsize=2)
def normal_scores(count: int) -> Array:
    """For the ranks 1, 1.5, 2 and so on, since ties share the mean of theirs."""
    return np.asarray(ndtri((np.arange(2, 2 * count + 1) / 2 - 0.375) / (count + 0.25)))


class Histograms:
    """One for each row, with even bins from its least entry to its greatest."""

    def __init__(self, rows: Array) -> None:
        self.rows, (values, samples) = rows, rows.shape
        bins = int(np.clip(samples // _SAMPLES_IN_A_BIN, *_BINS))
        least = rows.min(axis=1, keepdims=True)
        span = rows.max(axis=1, keepdims=True) - least
        self.undefined = np.isnan(least[:, 0])
        self.varies = span[:, 0] > 0
        scale = (bins - 0.5) / span
        # Where each bin holds a single number, as with counts, nothing is left to sort.
        self._tied = (span == 0)[:, 0]
        for row in np.flatnonzero(self.varies & (span < bins // 2)[:, 0] & (span % 1 == 0)[:, 0]):
            self._tied[row] = np.array_equal(rows[row], np.floor(rows[row]))
        self._least, self._scale = least, scale
        self.scaled = np.subtract(rows, least)
        self.scaled *= scale
        self.scaled[~(np.isfinite(scale) & (scale > 0))[:, 0]] = 0
        self._firsts = np.arange(values)[:, None] * bins
        self.codes = self.scaled.astype(np.intp)  # places in the flattened `counts`
        self.codes += self._firsts
        self.counts = np.bincount(self.codes.ravel(), minlength=values * bins).reshape(values, bins)

    @cached_property
    def _running(self) -> AnyArray:
        return self.counts.cumsum()

    def _bins_of(self, ranks: AnyArray) -> tuple[AnyArray, AnyArray]:
        """For each row and rank from 0: the bin that holds it, and how many there lie above it."""
        overall = np.arange(len(self.rows))[:, None] * self.rows.shape[1] + ranks
        bins = np.searchsorted(self._running, overall, side="right")
        return bins, self._running[bins] - 1 - overall

    def order_statistics(self, ranks: AnyArray) -> Array:
        """Exactly `np.sort(rows)[:, ranks]`. Only the bins that hold them are sorted."""
        bins, above = self._bins_of(ranks)
        wanted = np.zeros(self.counts.size, bool)
        wanted[bins[~self._tied]] = True
        running = (self.counts * wanted.reshape(self.counts.shape)).cumsum(axis=1)
        chosen = np.full((len(self.rows), max(running[:, -1].max(), 1)), np.nan)
        filled = np.arange(chosen.shape[1]) < running[:, -1:]
        chosen[filled] = self.rows.take(np.flatnonzero(wanted.take(self.codes)))
        chosen.sort(axis=1)
        found = np.take_along_axis(chosen, np.maximum(running.take(bins) - 1 - above, 0), axis=1)
        counted = self._least + np.round((bins - self._firsts + 0.5) / self._scale)
        return np.where(self._tied[:, None], counted, found)

    def quantiles(self, shares: Array) -> Array:
        """As NumPy interpolates them: (rows, shares)."""
        places = shares * (self.rows.shape[1] - 1)
        below = places.astype(int)
        ranks = np.concatenate([below, np.ceil(places).astype(int)])
        low, high = np.split(self.order_statistics(ranks), 2, axis=1)
        return np.where(self.undefined[:, None], np.nan, low + (places - below) * (high - low))

    @property
    def coarse(self) -> AnyArray:
        """Marks the rows whose `scores` are too rough, as with a very long tail."""
        return np.asarray(
            self.varies
            & ~self._tied
            & (self.counts.max(axis=1) > _COARSE_SHARE * self.rows.shape[1])
        )

    def scores(self) -> tuple[AnyArray, AnyArray]:
        """Normal scores of each entry's rank, and of its distance from the median, in float32.

        Entries in one bin count as tied.
        """
        samples, (values, bins) = self.rows.shape[1], self.counts.shape
        median = self._bins_of(np.array([samples // 2]))[0] - self._firsts
        distances = np.abs(np.arange(bins) - median) + self._firsts
        folded = np.bincount(distances.ravel(), self.counts.ravel(), values * bins).astype(int)
        plain, outwards = (
            normal_scores(samples).take(2 * counts.cumsum(axis=1) - counts - 1, mode="clip")
            for counts in (self.counts, folded.reshape(values, bins))
        )
        return (
            plain.astype(np.float32).take(self.codes, mode="clip"),
            outwards.take(distances).astype(np.float32).take(self.codes, mode="clip"),
        )

    def kurtosis(self) -> Array:
        centred = self.scaled.astype(np.float32)
        centred -= centred.mean(axis=1, keepdims=True)
        second = np.vecdot(centred, centred)
        squares = np.square(centred, out=centred)
        return np.asarray(np.vecdot(squares, squares) * squares.shape[1] / second**2, float)
