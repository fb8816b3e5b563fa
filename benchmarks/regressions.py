"""Multilevel regressions with a spline, in the style that brms writes, for a dozen families."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from benchmarks.problems import Problem

_ROWS, _GROUPS, _KNOTS = 400, 20, 6
_PROGRAM = """
functions {{
  matrix scale_r_cor(matrix z, vector SD, matrix L) {{
    return transpose(diag_pre_multiply(SD, L) * z);
  }}
  {functions}
}}
data {{
  int<lower=1> N; {response} int<lower=1> K; matrix[N, K] X; int<lower=1> Kc;
  int Ks; matrix[N, Ks] Xs; int nb_1; array[nb_1] int knots_1; matrix[N, knots_1[1]] Zs_1_1;
  int<lower=1> N_1; int<lower=1> M_1; array[N] int<lower=1> J_1; vector[N] Z_1_1; vector[N] Z_1_2;
  int<lower=1> NC_1; int prior_only;
}}
transformed data {{
  matrix[N, Kc] Xc; vector[Kc] means_X;
  for (i in 2:K) {{ means_X[i - 1] = mean(X[, i]); Xc[, i - 1] = X[, i] - means_X[i - 1]; }}
}}
parameters {{
  vector[Kc] b; {intercept} Intercept; vector[Ks] bs;
  vector[knots_1[1]] zs_1_1; vector<lower=0>[nb_1] sds_1; {parameters}
  vector<lower=0>[M_1] sd_1; matrix[M_1, N_1] z_1; cholesky_factor_corr[M_1] L_1;
}}
transformed parameters {{
  vector[knots_1[1]] s_1_1; matrix[N_1, M_1] r_1; vector[N_1] r_1_1; vector[N_1] r_1_2;
  real lprior = 0;
  s_1_1 = sds_1[1] * zs_1_1;
  r_1 = scale_r_cor(z_1, sd_1, L_1); r_1_1 = r_1[, 1]; r_1_2 = r_1[, 2];
  lprior += student_t_lpdf(Intercept | 3, 0, 2.5);
  lprior += student_t_lpdf(sds_1 | 3, 0, 2.5) - 1 * student_t_lccdf(0 | 3, 0, 2.5);
  {priors}
  lprior += student_t_lpdf(sd_1 | 3, 0, 2.5) - 2 * student_t_lccdf(0 | 3, 0, 2.5);
  lprior += lkj_corr_cholesky_lpdf(L_1 | 1);
}}
model {{
  if (!prior_only) {{
    vector[N] mu = rep_vector(0.0, N);
    mu += {start} Xs * bs + Zs_1_1 * s_1_1;
    for (n in 1:N) {{ mu[n] += r_1_1[J_1[n]] * Z_1_1[n] + r_1_2[J_1[n]] * Z_1_2[n]; }}
    {likelihood}
  }}
  target += lprior;
  target += std_normal_lpdf(zs_1_1);
  target += std_normal_lpdf(to_vector(z_1));
}}
generated quantities {{
  {intercept_again} b_Intercept = Intercept - dot_product(means_X, b);
  corr_matrix[M_1] Cor_1 = multiply_lower_tri_self_transpose(L_1);
  vector<lower=-1, upper=1>[NC_1] cor_1;
  for (k in 1:M_1) {{
    for (j in 1:(k - 1)) {{ cor_1[choose(k - 1, 2) + j] = Cor_1[j, k]; }}
  }}
}}"""
_COUNTS = "array[N] int Y;"
_SIGMA = (
    "real<lower=0> sigma;",
    "lprior += student_t_lpdf(sigma | 3, 0, 2.5) - 1 * student_t_lccdf(0 | 3, 0, 2.5);",
)
_SHAPE = "real<lower=0> shape;", "lprior += gamma_lpdf(shape | 0.01, 0.01);"
_INFLATED = """
  real zero_inflated_poisson_log_lpmf(int y, real eta, real zi) {
    if (y == 0) {
      return log_sum_exp(bernoulli_lpmf(1 | zi),
                         bernoulli_lpmf(0 | zi) + poisson_log_lpmf(0 | eta));
    } else {
      return bernoulli_lpmf(0 | zi) + poisson_log_lpmf(y | eta);
    }
  }"""
_CUMULATIVE = """
  real cumulative_logit_lpmf(int y, real mu, real disc, vector thres) {
    int nthres = num_elements(thres);
    if (y == 1) {
      return log_inv_logit(disc * (thres[1] - mu));
    } else if (y == nthres + 1) {
      return log1m_inv_logit(disc * (thres[nthres] - mu));
    } else {
      return log_inv_logit_diff(disc * (thres[y] - mu), disc * (thres[y - 1] - mu));
    }
  }"""
_CENSORED = """mu = exp(mu);
    for (n in 1:N) {
      if (cens[n] == 0) {
        target += weibull_lpdf(Y[n] | shape, mu[n] / tgamma(1 + 1 / shape));
      } else if (cens[n] == 1) {
        target += weibull_lccdf(Y[n] | shape, mu[n] / tgamma(1 + 1 / shape));
      } else if (cens[n] == -1) {
        target += weibull_lcdf(Y[n] | shape, mu[n] / tgamma(1 + 1 / shape));
      }
    }"""


class _Family(NamedTuple):
    simulate: Callable[[np.random.Generator, Any], Any]  # from the linear predictor
    likelihood: str
    own: tuple[str, str] = ("", "")  # its further parameters, and their priors
    response: str = "vector[N] Y;"
    functions: str = ""


FAMILIES = {
    "gaussian": _Family(
        lambda g, eta: g.normal(eta, 0.7),
        "target += normal_id_glm_lpdf(Y | Xc, mu, b, sigma);",
        _SIGMA,
    ),
    "student": _Family(
        lambda g, eta: eta + 0.7 * g.standard_t(5, eta.shape),
        "target += student_t_lpdf(Y | nu, mu, sigma);",
        (
            f"{_SIGMA[0]} real<lower=1> nu;",
            f"{_SIGMA[1]} lprior += gamma_lpdf(nu | 2, 0.1) - 1 * gamma_lccdf(1 | 2, 0.1);",
        ),
    ),
    "lognormal": _Family(
        lambda g, eta: g.lognormal(eta, 0.6), "target += lognormal_lpdf(Y | mu, sigma);", _SIGMA
    ),
    "gamma": _Family(
        lambda g, eta: g.gamma(3, np.exp(eta) / 3),
        "mu = exp(mu); target += gamma_lpdf(Y | shape, shape ./ mu);",
        _SHAPE,
    ),
    "weibull": _Family(
        lambda g, eta: np.minimum(g.weibull(2, eta.shape) * np.exp(eta), 4),
        _CENSORED,
        _SHAPE,
        "vector[N] Y; array[N] int<lower=-1, upper=2> cens;",
    ),
    "beta": _Family(
        lambda g, eta: g.beta(12 * expit(eta), 12 * expit(-eta)),
        "mu = inv_logit(mu); target += beta_lpdf(Y | mu * shape, (1 - mu) * shape);",
        _SHAPE,
    ),
    "bernoulli": _Family(
        lambda g, eta: g.binomial(1, expit(eta)),
        "target += bernoulli_logit_glm_lpmf(Y | Xc, mu, b);",
        response=_COUNTS,
    ),
    "binomial": _Family(
        lambda g, eta: g.binomial(8, expit(eta)),
        "target += binomial_logit_lpmf(Y | trials, mu);",
        response=f"{_COUNTS} array[N] int trials;",
    ),
    "poisson": _Family(
        lambda g, eta: g.poisson(np.exp(eta)),
        "target += poisson_log_glm_lpmf(Y | Xc, mu, b);",
        response=_COUNTS,
    ),
    "negbinomial": _Family(
        lambda g, eta: g.poisson(g.gamma(2, np.exp(eta) / 2)),
        "target += neg_binomial_2_log_glm_lpmf(Y | Xc, mu, b, shape);",
        _SHAPE,
        _COUNTS,
    ),
    "zero_inflated_poisson": _Family(
        lambda g, eta: g.poisson(np.exp(eta)) * (g.random(eta.shape) > 0.2),
        "for (n in 1:N) { target += zero_inflated_poisson_log_lpmf(Y[n] | mu[n], zi); }",
        ("real<lower=0, upper=1> zi;", "lprior += beta_lpdf(zi | 1, 1);"),
        _COUNTS,
        _INFLATED,
    ),
    "cumulative": _Family(
        lambda g, eta: 1 + np.digitize(g.logistic(eta), [-0.7, 0.5, 1.6]),
        "for (n in 1:N) { target += cumulative_logit_lpmf(Y[n] | mu[n], 1, Intercept); }",
        response=_COUNTS,
        functions=_CUMULATIVE,
    ),
}


def regression(name: str) -> Problem:
    family, generator = FAMILIES[name], np.random.default_rng(1)
    x, group = generator.normal(size=(_ROWS, 2)), generator.integers(_GROUPS, size=_ROWS)
    t, effects = generator.uniform(-1, 1, _ROWS), generator.normal(0, [0.5, 0.3], (_GROUPS, 2))
    eta = (
        0.5
        + x @ [0.4, -0.3]
        + 0.7 * np.sin(3 * t)
        + effects[group, 0]
        + effects[group, 1] * x[:, 0]
    )
    waves = np.arange(2, _KNOTS + 2)
    basis = np.cos(np.pi * waves * (t[:, None] + 1) / 2) / waves
    y = family.simulate(generator, eta)
    data = {"N": _ROWS, "Y": y, "K": 3, "Kc": 2, "X": np.c_[np.ones(_ROWS), x], "prior_only": 0}
    data |= {"Ks": 1, "Xs": t[:, None], "nb_1": 1, "knots_1": [_KNOTS], "Zs_1_1": basis}
    data |= {"N_1": _GROUPS, "M_1": 2, "NC_1": 1, "J_1": group + 1}
    data |= {"Z_1_1": np.ones(_ROWS), "Z_1_2": x[:, 0].copy()}
    data |= {"trials": np.full(_ROWS, 8), "cens": (y == 4).astype(int)}
    is_ordinal = name == "cumulative"
    text = _PROGRAM.format(
        functions=family.functions,
        response=family.response,
        parameters=family.own[0],
        priors=family.own[1],
        likelihood=family.likelihood,
        intercept="ordered[3]" if is_ordinal else "real",
        intercept_again="vector[3]" if is_ordinal else "real",
        start="Intercept + " * (not is_ordinal) + "Xc * b + " * ("_glm_" not in family.likelihood),
    )
    return Problem(name, text, data, stan=text, language="stan")
