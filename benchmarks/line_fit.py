"""A straight line whose error bars are too small by a fraction `f`, fitted as emcee users do."""

import json
import time

import emcee
import numpy as np
from scipy.optimize import minimize

np.random.seed(2024)
slope, intercept, fraction = -0.8, 3.9, 0.45
x = np.sort(np.random.uniform(0, 10, 50))
yerr = np.random.uniform(0.1, 0.6, 50)
y = slope * x + intercept
y += fraction * np.abs(y) * np.random.randn(50) + yerr * np.random.randn(50)


def log_likelihood(theta, x, y, yerr):
    m, b, log_f = theta
    line = m * x + b
    variance = yerr**2 + line**2 * np.exp(2 * log_f)
    return -0.5 * np.sum((y - line) ** 2 / variance + np.log(variance))


def log_prior(theta):
    m, b, log_f = theta
    if -4 < m < 1 and 0 < b < 12 and -8 < log_f < 1:
        return 0.0
    return -np.inf


def log_posterior(theta, x, y, yerr):
    lp = log_prior(theta)
    if not np.isfinite(lp):
        return -np.inf
    return lp + log_likelihood(theta, x, y, yerr)


best = minimize(lambda theta: -log_likelihood(theta, x, y, yerr), [-1, 4, -1]).x
walkers = best + 1e-4 * np.random.randn(32, 3)

sampler = emcee.EnsembleSampler(32, 3, log_posterior, args=(x, y, yerr))
began = time.perf_counter()
sampler.run_mcmc(walkers, 5000)
seconds = time.perf_counter() - began

draws = sampler.get_chain(discard=200, flat=True)
report = {
    "seconds": seconds,
    "draws": len(draws),
    "mean": draws.mean(axis=0).tolist(),
    "sd": draws.std(axis=0).tolist(),
    "tau": sampler.get_autocorr_time(discard=200).tolist(),
    "acceptance": sampler.acceptance_fraction.mean(),
}
print(json.dumps(report))
