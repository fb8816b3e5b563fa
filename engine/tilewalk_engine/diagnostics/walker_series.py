"""Running statistics of walkers that are independent chains, in memory that no length changes.

Products of draws a few lags apart give a steady error wherever the correlation dies within those
lags. Each walker's sums over batches give a noisier one, which sees any slow change and any
discord between walkers. It is used where the first falls short.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.diagnostics.autocorrelation import (
    LEAST_LENGTH,
    lagged_products,
    least_tau,
    monotone_pairs,
)
from tilewalk_engine.diagnostics.chance import worst_of
from tilewalk_engine.diagnostics.series import CACHED_NUMBERS, Moments, by_value, centre_and_scale

RunAll = Callable[[Sequence[Callable[[], None]]], object]

_LAGS, _RECENT_NUMBERS = (6, 12), 2**22
_BATCHES, _BATCH_NUMBERS = (8, 64), 2**18  # where the fewest do not fit, there is only one


@dataclass
class WalkerSeries:
    centre: Array  # (values,): sums are taken about it, in units of `scale`, to keep their digits
    scale: Array
    batch_sums: Array  # (2, values, batches, walkers): of offsets, and of their squares
    products: Array  # (values, lags): of offsets so many draws apart
    first: Array  # (values, lags - 1): the first draws' offsets, summed over the walkers
    recent: AnyArray  # (values, lags - 1, walkers): the last draws' offsets, in float32
    count: int = 0
    batch_length: int = 1

    @staticmethod
    def like(draw: Array) -> "WalkerSeries":
        """An empty series for draws like this one, of shape (ensembles, values, walkers)."""
        values, walkers = draw.shape[1], draw.shape[0] * draw.shape[2]
        lags = int(np.clip(_RECENT_NUMBERS // draw.size // 2 * 2, *_LAGS))
        batches = min(_BATCH_NUMBERS // (2 * draw.size) // 2 * 2, _BATCHES[1])
        return WalkerSeries(
            *centre_and_scale(draw),
            np.zeros((2, values, batches if batches >= _BATCHES[0] else 1, walkers)),
            np.zeros((values, lags)),
            np.zeros((values, lags - 1)),
            np.zeros((values, lags - 1, walkers), np.float32),
        )

    def add(self, draws: Array, run_all: RunAll) -> None:
        _, values, batches, walkers = self.batch_sums.shape
        while self.count + len(draws) > batches * self.batch_length:
            self._merge()
        places = np.arange(self.count, self.count + len(draws)) // self.batch_length
        group = max(1, CACHED_NUMBERS // ((len(draws) + self.first.shape[1] // 2) * walkers))
        groups = [slice(first, first + group) for first in range(0, values, group)]
        run_all([partial(self._add, draws[:, :, some], some, places) for some in groups])
        self.count += len(draws)

    @np.errstate(all="ignore")
    def _add(self, draws: Array, some: slice, places: AnyArray) -> None:
        count, _, values, _ = draws.shape
        offsets = by_value(draws).reshape(values, count, -1)
        offsets -= self.centre[some, None, None]
        offsets *= 1 / self.scale[some, None, None]
        held = self.first.shape[1]
        window = np.concatenate([self.recent[some], offsets], axis=1, dtype=np.float32)
        self.products[some] += lagged_products(window, held + 1)
        self.recent[some] = window[:, -held:]
        if (missing := held - self.count) > 0:
            self.first[some, self.count : self.count + count] = offsets[:, :missing].sum(axis=2)
        touched = slice(places[0], places[-1] + 1)
        members = (np.arange(touched.start, touched.stop)[:, None] == places).astype(float)
        for power, sums in enumerate(self.batch_sums):
            terms = np.square(offsets, out=offsets) if power else offsets
            sums[some, touched] += members @ terms if count > 1 else terms

    def _merge(self) -> None:
        sums, half = self.batch_sums, self.batch_sums.shape[2] // 2
        if half:
            sums[:, :, :half] = sums[:, :, ::2] + sums[:, :, 1::2]
            sums[:, :, half:] = 0
        self.batch_length *= 2

    def moments(self) -> Moments:
        _, values, batches, walkers = self.batch_sums.shape
        samples = self.count * walkers
        totals = self.batch_sums.reshape(2, values, -1) @ np.ones(batches * walkers)
        offset, square = totals / samples
        variance = np.maximum(square - offset**2, 0) * samples / (samples - 1)
        by_batches, variance_error, freedom = self._errors_by_batches(offset)
        pairs = monotone_pairs(self._correlations(offset))
        tau = np.maximum(2 * pairs.sum(axis=1) - 1, least_tau(samples))
        noise = np.sqrt(worst_of(values, 1, policy.BEYOND_CHANCE) * 2 * tau / samples)
        died = pairs[:, -1] < np.maximum(noise, policy.SPENT_CORRELATION)
        slack = np.where(died, worst_of(values, freedom, policy.BEYOND_CHANCE), 1)
        error = np.maximum(variance * tau / samples, by_batches / slack)
        if self.count < LEAST_LENGTH:
            error[:] = np.nan
        return Moments(
            mean=self.centre + self.scale * offset,
            sd=self.scale * np.sqrt(variance),
            mcse=self.scale * np.sqrt(error),
            ess=variance / error,
            sd_error=0.5 * np.sqrt(variance_error) / variance,
            freedom=freedom,
        )

    def _correlations(self, offset: Array) -> Array:
        """About the mean of all walkers, so that their discord shows at every lag."""
        walkers, lags = self.recent.shape[2], min(self.products.shape[1], max(self.count, 2))
        ends = self.first + (self.recent @ np.ones(walkers, np.float32))[:, ::-1]
        unpaired = np.pad(ends[:, : lags - 1].cumsum(axis=1), [(0, 0), (1, 0)])
        mean, pairs = offset[:, None], (self.count - np.arange(lags)) * walkers
        paired = 2 * self.count * walkers * mean - unpaired
        covariances = (self.products[:, :lags] - mean * paired) / pairs + mean**2
        return np.asarray(covariances / covariances[:, :1])

    def _errors_by_batches(self, offset: Array) -> tuple[Array, Array, float]:
        """The squared errors of the mean and of the variance, and their degrees of freedom."""
        batches, walkers = self.batch_sums.shape[2:]
        closed, length = self.count // self.batch_length, self.batch_length
        if batches > 1 and closed >= LEAST_LENGTH:
            first, second = self.batch_sums[:, :, :closed]
        else:
            first, second = self.batch_sums.sum(axis=2, keepdims=True)
            closed, length = 1, self.count
        mean, variance = (
            _long_run_variance(sums) / (length * self.count * walkers)
            for sums in (first, second - 2 * offset[:, None, None] * first)
        )
        return mean, variance, max(walkers - 1, walkers * closed / policy.TAUS_FOR_A_FREEDOM)


def _long_run_variance(sums: Array) -> Array:
    """Of one batch's sum, with its neighbours' covariances, from (values, batches, walkers).

    Chains this short cannot be centred each on its own mean, which would hide their correlation.
    """
    values, batches, walkers = sums.shape
    padded = np.zeros((values, 2 * batches - 1, walkers))
    np.subtract(sums, sums.mean(axis=(1, 2), keepdims=True), out=padded[:, batches - 1 :])
    covariances = lagged_products(padded, batches) / (batches * walkers - 1)
    if batches == 1:
        return np.asarray(covariances[:, 0])
    total = 2 * monotone_pairs(covariances).sum(axis=1) - covariances[:, 0]
    return np.asarray(np.maximum(total, covariances[:, 0] * least_tau(batches * walkers)))
