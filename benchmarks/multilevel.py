"""Hierarchical models with simulated data, each written for Tilewalk and for Stan."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from benchmarks.problems import Problem


def item_response(people: int = 100, items: int = 20) -> Problem:
    """Each item has a difficulty and a discrimination."""
    generator = np.random.default_rng(11)
    ability, difficulty = generator.normal(0, 1, people), generator.normal(0, 1.5, (items, 1))
    chance = expit(generator.lognormal(0, 0.5, (items, 1)) * (ability - difficulty))
    model = """param centre ~ normal(0, 3)
param spread ~ halfnormal(3)
param variety ~ halfnormal(1)
param ability[P] ~ normal(0, 1)
param difficulty[Q] ~ normal(centre, spread)
param slope[Q] ~ lognormal(0, variety)
right ~ bernoulli_logit(slope[:, None] * (ability - difficulty[:, None]))"""
    program = """
data { int P; int Q; array[Q, P] int right; }
parameters {
  real centre; real<lower=0> spread; real<lower=0> variety;
  vector[P] ability; vector[Q] difficulty; vector<lower=0>[Q] slope;
}
model {
  centre ~ normal(0, 3); spread ~ normal(0, 3); variety ~ std_normal(); ability ~ std_normal();
  difficulty ~ normal(centre, spread); slope ~ lognormal(0, variety);
  for (q in 1:Q) right[q] ~ bernoulli_logit(slope[q] * (ability - difficulty[q]));
}"""
    right = (generator.random(chance.shape) < chance).astype(int)
    return Problem("irt-2pl", model, {"P": people, "Q": items, "right": right}, stan=program)


def varying_slopes(groups: int = 150, rows: int = 1_500) -> Problem:
    """Groups of unequal size. Stan gets the non-centred form, and Tilewalk the plain one."""
    generator = np.random.default_rng(12)
    group = generator.choice(groups, rows, p=generator.dirichlet(np.ones(groups)))
    x = generator.standard_normal(rows)
    level, slope = generator.normal(1, 0.5, groups), generator.normal(-0.5, 0.2, groups)
    model = """param centre[2] ~ normal(0, 5)
param spread[2] ~ halfnormal(1)
param noise ~ halfnormal(2)
param level[G] ~ normal(centre[0], spread[0])
param slope[G] ~ normal(centre[1], spread[1])
y ~ normal(level[group - 1] + slope[group - 1] * x, noise)"""
    program = """
data { int N; int G; array[N] int group; vector[N] x; vector[N] y; }
parameters { vector[2] centre; vector<lower=0>[2] spread; real<lower=0> noise; vector[G] u, v; }
model {
  vector[G] level = centre[1] + spread[1] * u;
  vector[G] slope = centre[2] + spread[2] * v;
  centre ~ normal(0, 5); spread ~ std_normal(); noise ~ normal(0, 2);
  u ~ std_normal(); v ~ std_normal();
  y ~ normal(level[group] + slope[group] .* x, noise);
}"""
    y = generator.normal(level[group] + slope[group] * x, 1)
    data = {"N": rows, "G": groups, "group": group + 1, "x": x, "y": y}
    return Problem("varying-slopes", model, data, stan=program)


def overdispersed_counts(sites: int = 1_000) -> Problem:
    """A Poisson regression with an effect for each count."""
    generator = np.random.default_rng(13)
    x = generator.standard_normal((sites, 3))
    counts = generator.poisson(np.exp(generator.normal(1 + x @ [0.4, -0.3, 0.1], 0.5)))
    model = """param level ~ normal(0, 3)
param beta[3] ~ normal(0, 1)
param spread ~ halfnormal(1)
param z[N] ~ normal(0, 1)
counts ~ poisson_log(level + X @ beta + spread * z)"""
    program = """
data { int N; matrix[N, 3] X; array[N] int counts; }
parameters { real level; vector[3] beta; real<lower=0> spread; vector[N] z; }
model {
  level ~ normal(0, 3); beta ~ std_normal(); spread ~ std_normal(); z ~ std_normal();
  counts ~ poisson_log_glm(X, level + spread * z, beta);
}"""
    return Problem("counts", model, {"N": sites, "X": x, "counts": counts}, stan=program)


HIERARCHIES: list[Callable[[], Problem]] = [item_response, varying_slopes, overdispersed_counts]
