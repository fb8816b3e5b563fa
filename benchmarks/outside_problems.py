"""Posteriors whose likelihood is a Python function, for counting calls."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Problem:
    """The prior is uniform over a box, which every sampler compared can take."""

    name: str
    low: Array
    high: Array
    log_likelihood: Callable[[Array], float]
    peaks: Array  # rows: where emcee's walkers start, which spares it the search
    exact: tuple[Array, Array] | None = None  # means and sds; else a long run of emcee gives them

    @property
    def model(self) -> str:
        return f"param x[{len(self.low)}] ~ uniform({self.low.tolist()}, {self.high.tolist()})"


def _box(dimensions: int, half_width: float) -> tuple[Array, Array]:
    return np.full(dimensions, -half_width), np.full(dimensions, half_width)


def line() -> Problem:
    """A line with an unknown fractional error, as in emcee's tutorial."""
    generator = np.random.default_rng(0)
    t, errors = np.sort(10 * generator.random(50)), 0.1 + 0.5 * generator.random(50)
    y = 4.3 - 0.96 * t
    y += np.hypot(errors, 0.5 * y) * generator.standard_normal(50)

    def log_likelihood(x: Array) -> float:
        mean = x[0] * t + x[1]
        variance = errors**2 + mean**2 * np.exp(2 * x[2])
        return float(-0.5 * np.sum((y - mean) ** 2 / variance + np.log(variance)))

    low, high = np.array([[-5, 0, -10], [0.5, 10, 1.0]])
    return Problem("line", low, high, log_likelihood, np.array([[-0.96, 4.3, -0.7]]))


def curved() -> Problem:
    """Two bananas, each bent by several of its widths."""

    def log_likelihood(x: Array) -> float:
        return float(-0.5 * np.sum(x[::2] ** 2 + ((x[1::2] - x[::2] ** 2) / 0.5) ** 2))

    exact = np.array([0, 1, 0, 1.0]), np.array([1, 1.5, 1, 1.5])
    return Problem("curved", *_box(4, 30.0), log_likelihood, np.zeros((1, 4)), exact)


def two_modes() -> Problem:
    """Of unequal mass and width, and far apart."""
    peaks, widths = np.array([[-2, -2, 1, 0, 0.0], [3, 2, -1, 1, 0]]), np.array([0.5, 0.3])
    shares = np.array([0.7, 0.3])

    def log_likelihood(x: Array) -> float:
        each = np.log(shares / widths**5) - 0.5 * np.sum((x - peaks) ** 2, axis=1) / widths**2
        return float(np.logaddexp(*each))

    mean = shares @ peaks
    sd = np.sqrt(shares @ ((peaks - mean) ** 2 + widths[:, None] ** 2))
    return Problem("two modes", *_box(5, 10.0), log_likelihood, peaks, (mean, sd))


def transit() -> Problem:
    """Epoch, radius ratio, distance, impact parameter, Kipping's limb darkening, and baseline."""
    import batman

    t, orbit = np.linspace(-0.15, 0.15, 300), batman.TransitParams()
    orbit.per, orbit.ecc, orbit.w, orbit.limb_dark = 3.5, 0.0, 90.0, "quadratic"

    def flux(x: Array) -> Array:
        orbit.t0, orbit.rp, orbit.a, impact, q1, q2, baseline = x
        orbit.inc = np.degrees(np.arccos(impact / orbit.a))
        orbit.u = [2 * q1**0.5 * q2, q1**0.5 * (1 - 2 * q2)]
        return np.asarray(baseline * batman.TransitModel(orbit, t).light_curve(orbit))

    truth = np.array([0.002, 0.1, 9, 0.4, 0.4, 0.3, 1])
    y = flux(truth) + 5e-4 * np.random.default_rng(0).standard_normal(len(t))

    def log_likelihood(x: Array) -> float:
        return float(-0.5 * np.sum(((y - flux(x)) / 5e-4) ** 2))

    low, high = np.array([[-0.05, 0.01, 3, 0, 0, 0, 0.99], [0.05, 0.3, 20, 1, 1, 1, 1.01]])
    return Problem("transit", low, high, log_likelihood, truth[None])


def logistic() -> Problem:
    """A regression on fifteen correlated predictors."""
    generator = np.random.default_rng(0)
    design = generator.standard_normal((300, 15)) + generator.standard_normal((300, 1))
    truth = 0.5 * generator.standard_normal(15)
    signs = np.sign(design @ truth + generator.logistic(size=300))

    def log_likelihood(x: Array) -> float:
        return float(-np.logaddexp(0, -signs * (design @ x)).sum())

    return Problem("logistic", *_box(15, 10.0), log_likelihood, truth[None])


PROBLEMS = [line, curved, two_modes, transit, logistic]
