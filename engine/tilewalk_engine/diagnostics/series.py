"""Running statistics of a chain, in bounded memory.

Walkers of one ensemble are not independent chains, so errors come from the series of each
ensemble's average. When a series grows too long, neighbouring entries are merged.
"""

from dataclasses import dataclass

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.diagnostics.autocorrelation import variance_of_mean
from tilewalk_engine.diagnostics.chance import allowance

CACHED_NUMBERS = 2**17
_LENGTHS = (64, 2048)
_NUMBERS = 2**19
_SHORTEST, _MOST_NUMBERS = 8, 2**23  # with very many derived values


@dataclass(frozen=True)
class Moments:
    """One entry for each value."""

    mean: Array
    sd: Array
    mcse: Array
    ess: Array
    sd_error: Array  # the sd's own MCSE, as a part of the sd
    freedom: float  # the most degrees of freedom that `sd_error` can have


def by_value(draws: Array) -> Array:
    """A copy of (draws, ensembles, values, walkers), with the values first."""
    if draws.strides[-1] != draws.itemsize:
        draws = draws.copy()
    runs = draws.view(f"V{draws.itemsize * draws.shape[-1]}")  # NumPy copies short rows slowly
    return runs.transpose(2, 0, 1, 3).copy().view(float)


def centre_and_scale(draw: Array) -> tuple[Array, Array]:
    """Rough ones for each value, from a draw of shape (ensembles, values, walkers)."""
    centre = np.nan_to_num(np.median(draw[0], axis=-1), posinf=0, neginf=0)
    scale = np.abs(draw - centre[:, None]).mean(axis=(0, 2))
    return centre, np.where(np.isfinite(scale) & (scale > 1e-300), scale, 1)


@dataclass
class Series:
    centre: Array  # (values,): sums are taken about it, in units of `scale`, to keep their digits
    scale: Array
    batches: Array  # (time, ensembles, 2, values): the mean offset and squared offset
    batch_length: int
    open_sum: Array  # of the draws that do not fill a batch yet
    open_count: int
    walker_sums: Array  # (ensembles, values, walkers)

    @staticmethod
    def like(draw: Array) -> "Series":
        """An empty series for draws like this one, of shape (ensembles, values, walkers)."""
        centre, scale = centre_and_scale(draw)
        empty = np.zeros((len(draw), 2, len(centre)))
        return Series(centre, scale, empty[None][:0], 1, empty, 0, np.zeros(draw.shape))

    @property
    def count(self) -> int:
        return len(self.batches) * self.batch_length + self.open_count

    def add(self, draws: Array) -> None:
        count, ensembles, values, walkers = draws.shape
        rows = np.empty((count, ensembles, 2, values))
        group = max(1, CACHED_NUMBERS // (count * ensembles * walkers))
        for some in (slice(first, first + group) for first in range(0, values, group)):
            offsets = draws[:, :, some] - self.centre[some, None]
            self.walker_sums[:, some] += offsets.sum(axis=0)
            rows[:, :, 0, some] = np.einsum("...w->...", offsets)
            rows[:, :, 1, some] = np.einsum("...w,...w", offsets, offsets)
        rows /= np.array([self.scale, self.scale**2]) * walkers
        length = self.batch_length
        head, rest = np.split(rows, [length - self.open_count])
        self.open_sum, self.open_count = (
            self.open_sum + head.sum(axis=0),
            self.open_count + len(head),
        )
        if self.open_count == length:
            whole, tail = np.split(rest, [len(rest) // length * length])
            closed = whole.reshape(-1, length, *rows.shape[1:]).mean(axis=1)
            self.batches = np.concatenate([self.batches, self.open_sum[None] / length, closed])
            self.open_sum, self.open_count = tail.sum(axis=0), len(tail)
        most = np.clip(_NUMBERS // self.open_sum.size, *_LENGTHS)
        while len(self.batches) > min(most, max(_SHORTEST, _MOST_NUMBERS // self.open_sum.size)):
            self._merge()

    def _merge(self) -> None:
        if len(self.batches) % 2:
            self.open_sum = self.open_sum + self.batches[-1] * self.batch_length
            self.open_count += self.batch_length
        self.batches = 0.5 * (self.batches[:-1:2] + self.batches[1::2])
        self.batch_length *= 2

    def ensemble_means(self) -> Array:
        """(ensembles, 2, values), in the units of `batches`."""
        return np.asarray(
            (self.batches.sum(axis=0) * self.batch_length + self.open_sum) / self.count
        )

    def moments(self) -> Moments:
        ensembles, values, walkers = self.walker_sums.shape
        samples = self.count * ensembles * walkers
        offset, square = self.ensemble_means().mean(axis=0)
        variance = np.maximum(square - offset**2, 0) * samples / (samples - 1)
        covered = 1 - self.open_count / self.count
        first, second = self.batches[:, :, 0], self.batches[:, :, 1]
        # Walkers that hardly move give a steady average, which would pass for a precise one. Their
        # own means then differ, and that sets a floor, less an allowance for its noise.
        walker_means = self.walker_sums / (self.count * self.scale[:, None])
        noise = policy.WALKER_NOISE * allowance(values, ensembles * walkers - 1)
        floor = walker_means.var(axis=(0, 2), ddof=1) / (ensembles * walkers * noise)
        error = np.maximum(variance_of_mean(first) * covered, floor)
        variance_error = np.sqrt(variance_of_mean(second - 2 * offset * first) * covered)
        return Moments(
            mean=self.centre + self.scale * offset,
            sd=self.scale * np.sqrt(variance),
            mcse=self.scale * np.sqrt(error),
            ess=variance / error,
            sd_error=0.5 * variance_error / variance,
            freedom=ensembles * len(self.batches) / policy.TAUS_FOR_A_FREEDOM,
        )
