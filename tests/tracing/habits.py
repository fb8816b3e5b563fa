"""Log-probability functions as people write them. Each takes three parameters and `x, y, yerr`."""

import functools
import math
from collections import namedtuple
from dataclasses import dataclass
from math import exp, log, pi

import numpy as np
from scipy import integrate, interpolate, linalg, special, stats

_generator = np.random.default_rng(1)
X = np.sort(_generator.uniform(0.1, 10, 40))
YERR = _generator.uniform(0.3, 0.8, 40)
Y = 0.7 * X + 1.5 + YERR * _generator.standard_normal(40)
COUNTS = _generator.poisson(3, 40)
COV = np.diag(YERR**2) + 0.1 * np.exp(-np.abs(X[:, None] - X))
GRID = np.linspace(-5, 25, 31)
TABLE = np.sqrt(GRID + 6)
ARGS = (X, Y, YERR)
START = np.array([0.7, 1.5, 0.4])

HABITS = {}


def habit(function):
    HABITS[function.__name__] = function
    return function


def chi_squared(model, y, yerr):
    return np.sum(((y - model) / yerr) ** 2)


def log_likelihood(theta, x, y, yerr):
    m, b, log_f = theta
    model = m * x + b
    sigma2 = yerr**2 + model**2 * np.exp(2 * log_f)
    return -0.5 * np.sum((y - model) ** 2 / sigma2 + np.log(sigma2))


def log_prior(theta):
    m, b, log_f = theta
    if -5.0 < m < 2.5 and 0.0 < b < 10.0 and -10.0 < log_f < 1.0:
        return 0.0
    return -np.inf


@habit
def separate_prior_and_likelihood(theta, x, y, yerr):
    lp = log_prior(theta)
    if not np.isfinite(lp):
        return -np.inf
    return lp + log_likelihood(theta, x, y, yerr)


@habit
def prior_added_without_a_guard(theta, x, y, yerr):
    return log_prior(theta) + log_likelihood(theta, x, y, yerr)


@habit
def slices_of_theta(theta, x, y, yerr):
    line, (scatter,) = theta[:2], theta[-1:]
    first, *rest = theta[::-1]
    return -0.5 * chi_squared(line[0] * x + line[1], y, yerr) - scatter**2 - first * rest[0] ** 2


@habit
def tests_with_or_and_not(theta, x, y, yerr):
    m, b, s = theta
    if m < 0 or m > 3 or not (b >= -2 and s > 0):
        return -np.inf
    elif m + b > 4 or (s > 2 and b < 0):
        return -math.inf
    return log_likelihood(theta, x, y, yerr) + (-s if s < 1 else -(s**2))


@habit
def numpy_any_and_all(theta, x, y, yerr):
    low, high = np.array([0, -1, -3]), np.array([2, 4, 1])
    if np.any(theta < low) or not (theta <= high).all():
        return -np.inf
    if np.all(theta[0] * x + theta[1] > y):
        return -np.inf
    return log_likelihood(theta, x, y, yerr)


@habit
def python_any_and_all(theta, x, y, yerr):
    bounds = [(0, 2), (-1, 4), (-3, 1)]
    if not all(low < value < high for value, (low, high) in zip(theta, bounds, strict=True)):
        return -np.inf
    if any(theta > 3) or any([theta[0] > theta[1], False]):
        return -np.inf
    return log_likelihood(theta, x, y, yerr)


@habit
def finiteness_guards(theta, x, y, yerr):
    model = np.sqrt(theta[0]) * x + np.log(theta[1])
    if np.any(np.isnan(model)) or not np.all(np.isfinite(model)):
        return -np.inf
    value = -0.5 * chi_squared(model, y, yerr) + np.log(theta[2])
    if np.isinf(value) or math.isnan(value) or value == -np.inf:
        return -np.inf
    return value if np.isfinite(value) else -np.inf


@habit
def array_of_theta(theta, x, y, yerr):
    p = np.array(theta)
    q = np.asarray([theta[0], 2.0, theta[1] * theta[2]], dtype=float)
    p[2] = np.exp(p[2])
    matrix = np.array([[p[0], 1], [0, float(p[1])]])
    assert isinstance(p, np.ndarray)
    return -np.sum((p - q) ** 2) - np.sum(matrix.T @ matrix) - theta[2] ** 2


@habit
def assignment_into_zeros(theta, x, y, yerr):
    model = np.zeros(len(x))
    model[:20] = theta[0] * x[:20]
    model[20:] += theta[0] * x[20:] + theta[2]
    model[[0, 5]] = theta[2]
    model[x > 5] -= 0.1
    model += theta[1]
    every_other = model[::2]
    every_other *= 1.01
    residual = y.copy()
    residual -= model
    residual[3] = 0
    table = np.empty((2, len(x)))
    table[0], table[1, :] = residual, yerr
    return -0.5 * np.sum((table[0] / table[1]) ** 2)


@habit
def masks_of_parameters(theta, x, y, yerr):
    m, b, knee = theta
    late = x > 10 * knee
    model = np.zeros_like(x)
    model[late] = m * x[late] + b
    model[~late] = b + m * x[~late] ** 2 / (10 * knee)
    model[model < 1.6] = 1.6
    model[late] += 0.01
    far = np.where(np.abs(y - model) > 1)[0]
    near = np.abs(y - model) <= 1
    penalty = len(far) + np.sum(np.abs(y[far] - model[far])) + np.count_nonzero(late) / 40
    return -0.5 * np.sum(((y - model)[near] / yerr[near]) ** 2) - penalty


@habit
def loop_over_rows(theta, x, y, yerr):
    total = 0.0
    for i in range(len(x)):
        mu = np.dot([x[i], 1.0], theta[:2])
        variance = yerr[i] ** 2 + theta[2] ** 2
        total -= 0.5 * (y[i] - mu) ** 2 / variance
        total += -0.5 * math.log(2 * math.pi * variance)
    return total


@habit
def loop_that_fills_an_array(theta, x, y, yerr):
    model, terms = np.empty(len(x)), []
    for i, xi in enumerate(x):
        model[i] = theta[0] * xi + theta[1]
        terms.append(theta[2] * math.sin(xi))
    return -0.5 * chi_squared(model + np.array(terms), y, yerr)


@habit
def recurrence(theta, x, y, yerr):
    level, total = theta[1], 0
    for value, error in zip(y, yerr, strict=True):
        total += -0.5 * ((value - level) / error) ** 2
        level = level + np.tanh(theta[2]) * (value - level) + 0.25 * theta[0]
    return total


@habit
def kalman_filter(theta, x, y, yerr):
    mean, variance, total = 0.0, 1.0, 0
    for i in range(len(x)):
        variance += theta[2] ** 2
        spread, surprise = variance + yerr[i] ** 2, y[i] - theta[0] * x[i] - theta[1] - mean
        total -= 0.5 * (surprise**2 / spread + math.log(spread))
        mean += variance / spread * surprise
        variance *= 1 - variance / spread
    return total


@habit
def two_lags(theta, x, y, yerr):
    model = np.zeros(len(x))
    for i in range(2, len(x)):
        previous = 0.5 * np.sin(theta[2]) * model[i - 1] - 0.2 * model[i - 2]
        model[i] = max(previous + theta[0] * x[i] + theta[1] * COUNTS[i], -1)
    return -0.5 * chi_squared(model, y, yerr)


@habit
def steps_of_an_ode(theta, x, y, yerr):
    def slope(state):
        return np.array([state[1], theta[1] - theta[0] ** 2 * np.sin(state[0])])

    state, path = np.array([0.0, theta[2]]), []
    for step in np.diff(x, prepend=0) / 5:
        state = state + step * slope(state + 0.5 * step * slope(state))
        path.append(state[0])
    return -0.5 * chi_squared(np.array(path), y, yerr)


@habit
def guard_in_a_loop_over_rows(theta, x, y, yerr):
    def log_poisson():
        total = 0
        for xi, count in zip([*x, *(x + 1)], np.tile(COUNTS, 2), strict=False):
            rate = theta[0] * xi + theta[1]
            if count > 0:
                if rate <= 0:
                    return -np.inf
                total += count * math.log(rate)
            total -= rate
        return total

    return max(log_poisson(), -1e4) - theta[2] ** 2


@habit
def if_in_a_loop_over_rows(theta, x, y, yerr):
    total, outliers, model, kept = 0.0, 0, np.zeros(len(x)), []
    for i in range(len(x)):
        if x[i] < 10 * theta[2]:
            model[i] = theta[1] + theta[0] * x[i]
        else:
            model[i] = theta[1] + theta[0] * x[i] + 0.1
        z = (y[i] - model[i]) / yerr[i]
        if z > 1 or z < -2:
            outliers += 1
            kept.append(abs(z))
            continue
        kept.append(0.5 * z * z)
        total -= 0.1 if z > 0 else 0.2
    return total - sum(kept) - 0.5 * outliers


def _huber(z):
    if abs(z) < 1:
        return 0.5 * z**2
    return abs(z) - 0.5


@habit
def branching_helper_for_each_row(theta, x, y, yerr):
    z = (y - theta[0] * x - theta[1]) / yerr
    return -sum(_huber(value) for value in z) - np.vectorize(_huber)(z * theta[2]).sum()


@habit
def math_functions(theta, x, y, yerr):
    a, b, c = theta
    if c <= 0 or b <= 0:
        return -math.inf
    terms = [exp(-(a**2)), log(c), math.log(b, 2), math.sqrt(b), math.pow(c, 1.5), math.erf(a)]
    terms += [math.lgamma(b), math.atan2(a, b), math.hypot(a, b), math.fabs(a), math.cos(pi * a)]
    terms += [math.asinh(a), math.floor(b), math.log10(c), math.radians(a), math.tanh(a)]
    return -math.fsum(term**2 for term in terms)


@habit
def python_builtins(theta, x, y, yerr):
    m, b, s = theta
    width = max(abs(s), 0.1, min(m, b) / 10)
    residual = abs(y - m * x - b)
    steps = int(b) + round(m) + pow(s, 2)
    return -sum(residual / width) - max(residual) + min(theta) - len(x) * log(width) - steps**2


@habit
def scipy_special(theta, x, y, yerr):
    rate = special.expit(theta[0]) * x + np.exp(theta[1])
    poisson = special.xlogy(COUNTS, rate) - rate - special.gammaln(COUNTS + 1)
    mixed = special.logsumexp([poisson, poisson - theta[2] ** 2], axis=0, b=[[0.3], [0.7]])
    others = special.erfc(theta[2]) + special.log_ndtr(theta[2]) + special.ndtr(theta[0])
    line = special.voigt_profile(x - 5, 1 + theta[0] ** 2, 1 + theta[2] ** 2).sum()
    return (
        mixed.sum()
        + others
        + line
        - special.betaln(1 + rate[0], 2)
        - special.gamma(2 + np.sin(theta[1]))
    )


FROZEN = stats.norm(0.5, 2)


@habit
def scipy_stats(theta, x, y, yerr):
    m, b, s = theta
    prior = FROZEN.logpdf(m) + stats.uniform.logpdf(b, -1, 5) + stats.halfnorm(scale=2).logpdf(s)
    if not np.isfinite(prior):
        return -np.inf
    upper_limits = stats.norm.logcdf(y[:3], m * x[:3] + b, s).sum()
    measured = stats.t(4, loc=m * x + b, scale=np.hypot(yerr, s)).logpdf(y)
    return prior + upper_limits + np.sum(measured) + stats.poisson.logpmf(COUNTS, 3 * s).sum()


@habit
def interp_polyval_dot_trapezoid(theta, x, y, yerr):
    shifted = np.interp(x * theta[0] + theta[2], GRID, TABLE, right=0)
    through_knots = np.interp(x, [0, 5, 10], theta)
    model = np.polyval(theta[:2], x) + np.dot(np.vander(x / 10, 3), theta) + shifted
    area = np.trapezoid(np.exp(-(through_knots**2)), x)
    return -0.5 * chi_squared(model + np.poly1d(theta)(x / 10), y, yerr) + area


@habit
def integrals_on_a_grid(theta, x, y, yerr):
    z = np.linspace(0, 1 + theta[2] ** 2, 21)
    inverse = 1 / np.sqrt(theta[0] ** 2 * (1 + z) ** 3 + 1)
    distance = integrate.cumulative_trapezoid(inverse, z, initial=0)
    model = theta[1] * np.interp(x / 10, z, distance) + integrate.simpson(inverse, dx=z[1])
    smooth = np.convolve(model, [0.25, 0.5, 0.25], mode="same")
    return -0.5 * chi_squared(smooth, y, yerr) - np.sum(np.diff(np.cumsum(theta)) ** 2)


LINEAR = interpolate.interp1d(GRID, TABLE, bounds_error=False, fill_value=(0, 6))
SPLINE = interpolate.CubicSpline(GRID, TABLE)


@habit
def scipy_interpolators(theta, x, y, yerr):
    at = theta[0] * x + theta[1]
    own = interpolate.interp1d([0, 4, 8], theta, fill_value="extrapolate")(x)
    return -0.5 * chi_squared(LINEAR(at) + SPLINE(at) + own, y, yerr)


INVERSE, FACTOR = np.linalg.inv(COV), linalg.cho_factor(COV)


@habit
def fixed_covariance(theta, x, y, yerr):
    r = y - theta[0] * x - theta[1] - theta[2] * x**2 / 100
    ways = [
        r @ np.linalg.solve(COV, r),
        np.dot(r.T, np.dot(INVERSE, r)),
        r.dot(np.linalg.inv(COV)).dot(r),
        r @ linalg.cho_solve(FACTOR, r),
        np.einsum("i,ij,j", r, INVERSE, r),
        np.sum(linalg.solve_triangular(np.linalg.cholesky(COV), r, lower=True) ** 2),
        -2 * stats.multivariate_normal.logpdf(y, mean=y - r, cov=COV),
    ]
    return -0.5 * np.mean(ways) - 0.5 * np.linalg.slogdet(COV)[1]


@habit
def covariance_of_parameters(theta, x, y, yerr):
    x, y, yerr = x[::8], y[::8], yerr[::8]
    r = y - theta[0] * x - theta[1]
    cov = np.sin(theta[2]) ** 2 * np.exp(-0.5 * np.subtract.outer(x, x) ** 2)
    cov[np.diag_indices_from(cov)] += yerr**2
    whitened = np.linalg.solve(np.linalg.cholesky(cov), r)
    return -0.25 * (r @ np.linalg.inv(cov) @ r + whitened @ whitened) - np.linalg.slogdet(cov)[1]


def _closure(x, y, power):
    def log_prob(theta, *_, weights=1 / YERR):
        import numpy

        keep = x > theta[2]
        return -numpy.sum(abs((y - theta[0] * x - theta[1]) * weights)[keep] ** power)

    return log_prob


HABITS["closure"] = _closure(X, Y, 1.5)
HABITS["lambda_on_globals"] = lambda p, *_: -chi_squared(p[0] * X + p[1], Y, YERR) - p[2] ** 4
Settings = namedtuple("Settings", "pivot weights")


def _with_settings(theta, x, y, yerr, settings, data):
    model = theta[0] * (x - settings.pivot) + theta[1]
    return -np.sum((settings.weights * (data["y"] - model) ** 2)[data["x"] > theta[2]])


HABITS["partial_with_containers"] = functools.partial(
    _with_settings, settings=Settings(2.0, 1 / YERR), data={"x": X, "y": Y}
)


class Model:
    centre = np.array([1.0, 1.0, 0.0])

    def __init__(self, x):
        self.x, self.buffer, self.calls = x, np.zeros(len(x)), 0

    def predict(self, theta):
        self.buffer[:] = theta[0] * self.x + theta[1]
        return self.buffer

    @staticmethod
    def penalty(gaps):
        return math.sqrt(1 + gaps @ gaps)


class Posterior(Model):
    @property
    def weights(self):
        return np.array([1 / error for error in YERR])

    def predict(self, theta):
        return super().predict(theta) + math.sin(theta[2])

    def __call__(self, theta, *_):
        self.calls += 1
        self.latest = self.predict(theta)
        return -np.sum(((Y - self.latest) * self.weights) ** 2) - self.penalty(theta - self.centre)


@dataclass(frozen=True, slots=True)
class Likelihood:
    x: np.ndarray
    y: np.ndarray

    def log_prob(self, theta, *_):
        return -np.mean((self.y - theta[0] * self.x - theta[1])[self.x < 20 + theta[2] ** 2] ** 2)


HABITS["callable_object"] = Posterior(X)
HABITS["bound_method"] = Likelihood(X, Y).log_prob


@habit
def try_round_the_model(theta, x, y, yerr):
    try:
        if theta[2] > 2:
            raise ValueError("unphysical")
        model = math.sqrt(theta[0]) * x + theta[1]
    except Exception:
        return -np.inf
    return -0.5 * chi_squared(model, y, yerr) - theta[2] ** 2


@habit
def gaps_in_the_data(theta, x, y, yerr):
    y = np.where(x > 8, np.nan, y)
    yerr = np.where(x < 1, np.inf, yerr)
    return -0.5 * np.nansum(((y - theta[0] * x - theta[1]) / yerr) ** 2) - theta[2] ** 2


@habit
def blobs_after_the_value(theta, x, y, yerr):
    if not np.isfinite(lp := log_prior(theta)):
        return -np.inf, np.nan
    return lp + log_likelihood(theta, x, y, yerr), theta[0] * 2
