"""The moves that emcee has, with its names and settings, for steps that are taken here."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tilewalk.ensemble.errors import BadUse, invalid
from tilewalk.ensemble.moves import MHMove, Proposal, Random, RedBlueMove
from tilewalk.installed import optional
from tilewalk.tracing.graph import Array


def _partners(complement: list[Array], walkers: int, count: int, random: Random) -> Array:
    """`count` different partners for each walker, in the shape (count, walkers, dimensions)."""
    others = np.concatenate(complement)
    if count > len(others):
        message = f"The move needs {count} partners for a walker, and has {len(others)}."
        raise invalid(f"{message} Use more walkers.", BadUse)
    if count * count > len(others):
        places = random.rand(len(others), walkers).argsort(axis=0)[:count]
    else:  # few of many: each skips those before it, which spares sorting them all
        places = np.empty((count, walkers), int)
        for turn in range(count):
            places[turn] = random.randint(len(others) - turn, size=walkers)
            for earlier in np.sort(places[:turn], axis=0):
                places[turn] += places[turn] >= earlier
    chosen: Array = others[places]
    return chosen


class StretchMove(RedBlueMove):
    """Along the line through a partner. Goodman and Weare (2010), CAMCoS 5, 65."""

    def __init__(self, a: float = 2.0, **kwargs: Any) -> None:
        if not 1 < a < np.inf:
            raise invalid("The stretch move's `a` must be above 1.")
        super().__init__(**kwargs)
        self.a = a

    def get_proposal(self, sample: Array, complement: list[Array], random: Random) -> Proposal:
        walkers, dimensions = sample.shape
        (partner,) = _partners(complement, walkers, 1, random)
        stretch = random.uniform(self.a**-0.5, self.a**0.5, walkers) ** 2
        return partner + stretch[:, None] * (sample - partner), (dimensions - 1) * np.log(stretch)


class WalkMove(RedBlueMove):
    """A normal step with the covariance of `s` partners, or of all. Goodman and Weare (2010)."""

    def __init__(self, s: int | None = None, **kwargs: Any) -> None:
        if s is not None and s < 2:
            raise invalid("The walk move's `s` must be 2 or more.")
        super().__init__(**kwargs)
        self.s = s

    def get_proposal(self, sample: Array, complement: list[Array], random: Random) -> Proposal:
        count = self.s or max(2, sum(map(len, complement)))
        partners = _partners(complement, len(sample), count, random)
        terms = random.randn(count, len(sample), 1) * (partners - partners.mean(axis=0))
        return sample + terms.sum(axis=0) / np.sqrt(count - 1), np.zeros(len(sample))


class DEMove(RedBlueMove):
    """Along the difference of two partners, times `gamma0`, which `sigma` varies in proportion.

    Ter Braak (2006), Statistics and Computing 16, 239.
    """

    def __init__(self, sigma: float = 1e-5, gamma0: float | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.sigma, self.gamma0 = sigma, gamma0

    def get_proposal(self, sample: Array, complement: list[Array], random: Random) -> Proposal:
        walkers, dimensions = sample.shape
        first, second = _partners(complement, walkers, 2, random)
        usual = 2.38 / np.sqrt(2 * dimensions) if self.gamma0 is None else self.gamma0
        length = usual * random.normal(1, self.sigma, (walkers, 1))
        return sample + length * (first - second), np.zeros(walkers)


class DESnookerMove(RedBlueMove):
    """Along the line through one partner, by the difference of two others projected on to it.

    Ter Braak and Vrugt (2008), Statistics and Computing 18, 435.
    """

    def __init__(self, gammas: float = 1.7, **kwargs: Any) -> None:
        kwargs.setdefault("nsplits", 4)
        super().__init__(**kwargs)
        self.gammas = gammas

    def get_proposal(self, sample: Array, complement: list[Array], random: Random) -> Proposal:
        anchor, first, second = _partners(complement, len(sample), 3, random)
        line = sample - anchor
        length = (line * line).sum(axis=1)
        along = self.gammas * (line * (first - second)).sum(axis=1)
        stretch = 1 + along / np.where(length > 0, length, 1)
        return anchor + stretch[:, None] * line, (sample.shape[1] - 1) * np.log(np.abs(stretch))


class KDEMove(RedBlueMove):
    """A draw from SciPy's kernel density estimate of the other walkers. It needs many walkers."""

    def __init__(self, bw_method: Any = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.bw_method = bw_method
        self._estimator = optional("scipy.stats", "KDEMove").gaussian_kde

    def get_proposal(self, sample: Array, complement: list[Array], random: Random) -> Proposal:
        density = self._estimator(np.concatenate(complement).T, self.bw_method)
        points = density.resample(len(sample), random).T
        back, forth = density.logpdf(np.concatenate([sample, points]).T).reshape(2, -1)
        return points, back - forth


class GaussianMove(MHMove):
    """A normal step. `cov` is a variance, a variance for each parameter, or a covariance matrix.

    `mode` moves the whole "vector", or one parameter: at "random", or "sequential" in turn.
    With `factor`, each step's width is multiplied by a log-uniform number within that factor of 1.
    """

    def __init__(self, cov: ArrayLike, mode: str = "vector", factor: float | None = None) -> None:
        given = np.asarray(cov, float)
        if given.ndim > 2 or len(set(given.shape)) > 1 or not np.isfinite(given).all():
            raise invalid("`cov` must be a finite number, vector or square matrix.")
        if mode not in ("vector", "random", "sequential") or (given.ndim == 2 and mode != "vector"):
            raise invalid("`mode` must be 'vector' or, without a matrix, 'random' or 'sequential'.")
        if factor is not None and factor < 1:
            raise invalid("`factor` must be 1 or more.")
        variances, axes = np.linalg.eigh(given) if given.ndim == 2 else (given, 1.0)
        if variances.min() < -1e-8 * variances.max():  # more than rounding
            raise invalid("`cov` must have no negative variance, in any direction.")
        self._root = axes * np.sqrt(np.maximum(variances, 0))
        self._mode, self._log_factor, self._turn = mode, np.log(factor or 1), 0
        super().__init__(self._step, len(given) if given.size > 1 else None)

    def _step(self, coords: Array, random: Random) -> Proposal:
        walkers, dimensions = coords.shape
        noise = random.randn(walkers, dimensions)
        step = noise @ self._root.T if np.ndim(self._root) == 2 else noise * self._root
        step *= np.exp(self._log_factor * random.uniform(-1, 1))
        if self._mode == "random":
            step *= np.arange(dimensions) == random.randint(dimensions, size=(walkers, 1))
        elif self._mode == "sequential":
            step *= np.arange(dimensions) == self._turn % dimensions
            self._turn += 1
        return coords + step, np.zeros(walkers)
