"""Each distribution as SciPy has it, with ordinary values of its arguments."""

import numpy as np
import pytest
from scipy import special, stats

CONTINUOUS = {
    "normal": (stats.norm, (1.5, 2.0)),
    "halfnormal": (lambda sigma: stats.halfnorm(0, sigma), (2.0,)),
    "lognormal": (lambda mu, sigma: stats.lognorm(sigma, 0, np.exp(mu)), (0.4, 0.7)),
    "student_t": (stats.t, (3.5, -1.0, 2.0)),
    "cauchy": (stats.cauchy, (1.0, 0.5)),
    "halfcauchy": (lambda s: stats.halfcauchy(0, s), (2.5,)),
    "laplace": (stats.laplace, (-1.0, 3.0)),
    "uniform": (lambda a, b: stats.uniform(a, b - a), (-2.0, 5.0)),
    "loguniform": (stats.loguniform, (0.125, 64.0)),
    "exponential": (lambda rate: stats.expon(0, 1 / rate), (3.0,)),
    "gamma": (lambda shape, rate: stats.gamma(shape, 0, 1 / rate), (2.5, 4.0)),
    "inv_gamma": (lambda shape, scale: stats.invgamma(shape, 0, scale), (3.0, 2.0)),
    "beta": (stats.beta, (2.0, 5.5)),
    "weibull": (lambda shape, scale: stats.weibull_min(shape, 0, scale), (1.7, 3.0)),
}
DISCRETE = {
    "bernoulli": (stats.bernoulli, (0.3,)),
    "bernoulli_logit": (lambda eta: stats.bernoulli(special.expit(eta)), (0.8,)),
    "binomial": (stats.binom, (12.0, 0.3)),
    "binomial_logit": (lambda n, eta: stats.binom(n, special.expit(eta)), (9.0, -0.6)),
    "poisson": (stats.poisson, (4.5,)),
    "poisson_log": (lambda eta: stats.poisson(np.exp(eta)), (1.2,)),
    "neg_binomial_2": (lambda mu, phi: stats.nbinom(phi, phi / (mu + phi)), (6.0, 2.5)),
    "nbinom": (stats.nbinom, (3.5, 0.4)),
}
_COMMON = {*CONTINUOUS, *DISCRETE}
CONTINUOUS |= {
    "double_exponential": (stats.laplace, (-1.0, 3.0)),
    "logistic": (stats.logistic, (1.0, 2.0)),
    "gumbel": (stats.gumbel_r, (0.5, 4.0)),
    "skew_normal": (lambda xi, omega, alpha: stats.skewnorm(alpha, xi, omega), (1.0, 3.0, 1.5)),
    "skew_double_exponential": (
        lambda mu, sigma, tau: stats.laplace_asymmetric(
            np.sqrt(tau / (1 - tau)), mu, sigma / (2 * np.sqrt(tau * (1 - tau)))
        ),
        (0.7, 2.0, 0.3),
    ),
    "exp_mod_normal": (lambda mu, s, rate: stats.exponnorm(1 / (s * rate), mu, s), (1.0, 2.0, 0.8)),
    "chi_square": (stats.chi2, (3.5,)),
    "inv_chi_square": (lambda nu: stats.invgamma(nu / 2, 0, 0.5), (3.5,)),
    "scaled_inv_chi_square": (lambda nu, s: stats.invgamma(nu / 2, 0, nu * s**2 / 2), (3.0, 1.2)),
    "rayleigh": (lambda sigma: stats.rayleigh(0, sigma), (2.0,)),
    "frechet": (lambda alpha, sigma: stats.invweibull(alpha, 0, sigma), (0.3, 0.8)),
    "loglogistic": (lambda alpha, beta: stats.fisk(beta, 0, alpha), (2.0, 1.5)),
    "pareto": (lambda y_min, alpha: stats.pareto(alpha, 0, y_min), (0.5, 2.5)),
    "pareto_type_2": (lambda mu, scale, alpha: stats.lomax(alpha, mu, scale), (-1.0, 2.0, 3.0)),
    "beta_proportion": (lambda mu, kappa: stats.beta(mu * kappa, (1 - mu) * kappa), (0.3, 7.0)),
}
DISCRETE |= {
    "neg_binomial": (lambda alpha, beta: stats.nbinom(alpha, beta / (1 + beta)), (3.5, 0.7)),
    "neg_binomial_2_log": (
        lambda eta, phi: stats.nbinom(phi, phi / (np.exp(eta) + phi)),
        (1.5, 2.5),
    ),
    "beta_binomial": (stats.betabinom, (12.0, 1.5, 2.5)),
    "beta_neg_binomial": (stats.betanbinom, (4.0, 3.5, 2.5)),
    "hypergeometric": (lambda n, a, b: stats.hypergeom(a + b, a, n), (14.0, 12.0, 13.0)),
    "discrete_range": (lambda lower, upper: stats.randint(lower, upper + 1), (-1.0, 9.0)),
    "yule_simon": (stats.yulesimon, (1.3,)),
}
REFERENCES = CONTINUOUS | DISCRETE
RARE = [name for name in REFERENCES if name not in _COMMON]  # one quick test covers them all
SUMMED = ["beta_binomial", "beta_neg_binomial", "hypergeometric"]  # their tails' lengths are data


def cases(names):
    return [pytest.param(name, marks=[pytest.mark.long] * (name in RARE)) for name in names]


# With some two hundred such checks, one fails by chance for one choice of seeds in 5,000.
LEAST_P_VALUE = 1e-6


def example(name):
    """The distribution as a model writes it, and as SciPy's."""
    reference, arguments = REFERENCES[name]
    return f"{name}({', '.join(map(str, arguments))})", reference(*arguments)


def follows(draws, cdf):
    return stats.kstest(np.ravel(draws), cdf).pvalue > LEAST_P_VALUE


def assert_agrees(found, expected, label="", floor=1e-300):
    """To 1e-10 of each value, with the same shape, and NaN and infinities in the same places."""
    found, expected = np.asarray(found, float), np.asarray(expected, float)
    np.testing.assert_allclose(found, expected, 1e-10, floor, err_msg=label, strict=True)
