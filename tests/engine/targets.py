"""Models whose posteriors are known exactly: (text, data, {name: (mean, sd)})."""

from typing import NamedTuple

import numpy as np


class Known(NamedTuple):
    text: str
    data: dict
    exact: dict


def line():
    x = np.arange(10.0)
    y = 1 + 2 * x + 0.5 * (-1) ** x
    design = np.stack([x, np.ones(10)], axis=1)
    means = np.linalg.lstsq(design, y)[0]
    sds = 0.5 * np.sqrt(np.linalg.inv(design.T @ design).diagonal())
    exact = {"m": (means[0], sds[0]), "b": (means[1], sds[1])}
    return Known("param m\nparam b\ny ~ normal(m * x + b, 0.5)", {"x": x, "y": y}, exact)


def gaussian(points=10_000):
    """Flat priors on a mean and a scale: the variance is inverse gamma, of shape n/2 - 1."""
    from scipy.special import gammaln

    y = np.random.default_rng(0).normal(0.3, 1.4, points)
    shape, scale = points / 2 - 1, points * y.var() / 2
    variance = scale / (shape - 1)
    sigma = np.sqrt(scale) * np.exp(gammaln(shape - 0.5) - gammaln(shape))
    exact = {
        "mu": (y.mean(), np.sqrt(variance / points)),
        "sigma": (sigma, np.sqrt(variance - sigma**2)),
    }
    return Known("param mu\nparam sigma in (0, inf)\ny ~ normal(mu, sigma)", {"y": y}, exact)


def correlated_covariance(dimensions):
    places, widths = np.arange(dimensions), np.logspace(-3, 3, dimensions)
    return 0.9 ** np.abs(places - places[:, None]) * np.outer(widths, widths)


def correlated(dimensions):
    """Written as a likelihood, so that no prior gives the answer away to the search."""
    covariance = correlated_covariance(dimensions)
    sds = np.sqrt(covariance.diagonal())
    whitener = np.linalg.inv(np.linalg.cholesky(covariance / np.outer(sds, sds))) / sds
    text = f"param x[{dimensions}]\ntarget += -0.5 * (whitener @ (x - centre))**2"
    exact = {f"x[{i}]": (3 * sd, sd) for i, sd in enumerate(sds)}
    return Known(text, {"whitener": whitener, "centre": 3 * sds}, exact)


def two_modes():
    """Weights of 0.25 and 0.75, forty sds apart."""
    text = """param x[5] ~ uniform(-30, 30)
target += logaddexp(log(0.25) + sum(logpdf(normal(-10, 1), x)),
                    log(0.75) + sum(logpdf(normal(10, 1), x)))"""
    return Known(text, {}, {f"x[{i}]": (5, np.sqrt(76)) for i in range(5)})


def funnel():
    """The sd of x rests on draws that a million do not include, so its logarithm stands in."""
    text = "param v ~ normal(0, 3)\nparam x[9] ~ normal(0, exp(v / 2))\nderived size = log(abs(x))"
    size = -(np.euler_gamma + np.log(2)) / 2, np.sqrt(9 / 4 + np.pi**2 / 8)
    return Known(text, {}, {"v": (0, 3)} | {f"size[{i}]": size for i in range(9)})


def hidden_funnel(size=9, sd=3):
    """No prior reveals it, so it cannot be non-centred."""
    text = f"""param v ~ normal(0, {sd})
param x[{size}]
target += logpdf(normal(0, exp(v / 2)), x)"""
    return Known(text, {}, {"v": (0, sd)})


def ring(width=0.05):
    text = f"param x[2]\nsqrt(sum(x**2)) ~ normal(1, {width})"
    sd = np.sqrt((1 + 3 * width**2) / 2)
    return Known(text, {}, {f"x[{i}]": (0, sd) for i in range(2)})


def far_modes(dimensions=100):
    """Weights of 0.25 and 0.75, ten sds apart along every axis."""
    text = f"""param x[{dimensions}] ~ uniform(-30, 30)
target += logaddexp(log(0.25) + sum(logpdf(normal(-5, 1), x)),
                    log(0.75) + sum(logpdf(normal(5, 1), x)))"""
    return Known(text, {}, {f"x[{i}]": (2.5, np.sqrt(19.75)) for i in range(dimensions)})


def step(dimensions=10):
    """The density of each coordinate of a Gaussian falls to a fifth above 0."""
    text = f"param x[{dimensions}] ~ normal(0, 1)\ntarget += log(0.2) * (x > 0)"
    mean = -np.sqrt(2 / np.pi) * 2 / 3
    return Known(text, {}, {f"x[{i}]": (mean, np.sqrt(1 - mean**2)) for i in range(dimensions)})


def skewed(dimensions=12):
    text = f"param x[{dimensions}] ~ gamma(1.5, 1)"
    return Known(text, {}, {f"x[{i}]": (1.5, 1.5**0.5) for i in range(dimensions)})


def groups(count=150):
    """Groups of 1 to 40 rows, so that some are held by their data, and others by their prior."""
    generator = np.random.default_rng(0)
    sizes = generator.choice([1, 1, 2, 5, 40], count)
    group = np.repeat(np.arange(count), sizes)
    y = generator.normal(3, 0.25, count)[group] + generator.normal(size=len(group))
    means, tau = np.bincount(group, y) / sizes, np.geomspace(1e-4, 3, 3000)[:, None]
    weights = 1 / (1 / sizes + tau**2)
    precision = weights.sum(axis=1, keepdims=True)
    mu = (weights * means).sum(axis=1, keepdims=True) / precision
    log_mass = 0.5 * (np.log(weights) - weights * (means - mu) ** 2).sum(axis=1, keepdims=True)
    log_mass += np.log(tau) - 0.5 * (np.log(precision) + tau**2)
    mass, pull = np.exp(log_mass - log_mass.max()), weights / sizes
    centres = np.hstack([mu, tau, pull * mu + (1 - pull) * means])
    variances = np.hstack([1 / precision, 0 * tau, pull * tau**2 + pull**2 / precision])
    mean = (mass * centres).sum(axis=0) / mass.sum()
    sd = np.sqrt((mass * (variances + centres**2)).sum(axis=0) / mass.sum() - mean**2)
    names = ["mu", "tau", *(f"theta[{i}]" for i in range(count))]
    text = f"""param mu
param tau ~ halfnormal(1)
param theta[{count}] ~ normal(mu, tau)
y ~ normal(theta[group], 1)"""
    exact = dict(zip(names, zip(mean, sd, strict=True), strict=True))
    return Known(text, {"y": y, "group": group}, exact)


def centred_schools():
    """Rubin's (1981) eight estimates and errors. Given tau all is Gaussian, so a grid is exact."""
    y = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    sigma = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    tau = np.exp(np.linspace(-14, 9, 20_000))[:, None]
    weights = 1 / (sigma**2 + tau**2)
    mu_variance = 1 / (weights.sum(axis=1, keepdims=True) + 1 / 25)
    mu = mu_variance * (weights * y).sum(axis=1, keepdims=True)
    log_mass = 0.5 * (np.log(weights) - weights * y**2).sum(axis=1, keepdims=True)
    log_mass += 0.5 * (np.log(mu_variance) + mu**2 / mu_variance) + np.log(tau / (25 + tau**2))
    mass = np.exp(log_mass - log_mass.max())
    pull = sigma**2 * weights
    means = np.hstack([mu, tau, pull * mu + (1 - pull) * y])
    variances = np.hstack([mu_variance, 0 * tau, pull * tau**2 + pull**2 * mu_variance])
    mean = (mass * means).sum(axis=0) / mass.sum()
    sd = np.sqrt((mass * (variances + means**2)).sum(axis=0) / mass.sum() - mean**2)
    names = ["mu", "tau", *(f"theta[{i}]" for i in range(8))]
    text = """param mu ~ normal(0, 5)
param tau ~ halfcauchy(5)
param theta[8] ~ normal(mu, tau)
y ~ normal(theta, sigma)"""
    exact = dict(zip(names, zip(mean, sd, strict=True), strict=True))
    return Known(text, {"y": y, "sigma": sigma}, exact)


def banana():
    text = "param a\nparam b\n0 ~ normal(a, 1)\n0 ~ normal(b - 2 * a**2, 0.5)"
    return Known(text, {}, {"a": (0, 1), "b": (2, np.sqrt(8.25))})


def bent_arm():
    """A Gaussian core, and a thin arm that bends away from it with a third of the mass."""
    text = """param a
param b
target += -0.5 * a**2 * (a < 1.3) + (0.4 * (1.3 - a) - 0.845) * (a >= 1.3)
0 ~ normal(b - maximum(a - 1, 0)**0.5 * 3 * tanh(maximum(a - 1, 0)), 0.1)"""
    a = np.linspace(-10, 80, 900_001)
    mass = np.exp(np.where(a < 1.3, -0.5 * a**2, 0.4 * (1.3 - a) - 0.845))
    past = np.maximum(a - 1, 0)
    exact = {}
    for name, x, noise in [("a", a, 0), ("b", 3 * np.sqrt(past) * np.tanh(past), 0.1)]:
        mean = np.average(x, weights=mass)
        exact[name] = (mean, np.sqrt(np.average((x - mean) ** 2, weights=mass) + noise**2))
    return Known(text, {}, exact)


def saturation():
    """Six points of a curve that levels off. An arm with 0.1% of the mass widens `a` by 14%."""
    x, y = np.array([1, 2, 3, 5, 7, 10]), np.array([117, 145, 179, 159, 196, 221])
    grid = np.linspace(0.5, 999.5, 1000), np.geomspace(0.005, 10, 300), np.geomspace(1, 100, 50)
    a, k, s = np.ix_(*grid)
    misfit = sum(
        (level - a * (1 - np.exp(-k * time))) ** 2 for time, level in zip(x, y, strict=True)
    )
    mass = np.exp(-0.5 * misfit / s**2) * s**-5 * k
    mass[:, -1] /= 2
    mass[:, :, -1] /= 2
    mean = np.sum(mass * a) / mass.sum()
    exact = {"a": (mean, np.sqrt(np.sum(mass * (a - mean) ** 2) / mass.sum()))}
    text = """param a in (0, 1000)
param k in (0, 10)
param s in (0, 100)
y ~ normal(a * (1 - exp(-k * x)), s)"""
    return Known(text, {"x": x, "y": y}, exact)
