import numpy as np
import pytest
from scipy import integrate, special, stats
from tilewalk_engine.common import policy
from tilewalk_engine.model.prior_mass import prior_mass

from tests.engine import targets
from tests.engine.fitting import assert_right, fit, prepare

PAIR = "param theta[2] ~ normal(0, 10)\ny ~ normal(theta, 1)", {"y": [1, 1]}
PAIR_EVIDENCE = 2 * stats.norm.logpdf(1, 0, np.sqrt(101))
AT_ZERO = stats.norm.logpdf(0, 0, np.sqrt(2))
THREE = np.array([0.4, -2.5, 1.1])


def under_a_vague_variance(y, shape=0.001):
    after = shape + len(y) / 2
    normaliser = shape * np.log(shape) - special.gammaln(shape) - len(y) / 2 * np.log(2 * np.pi)
    return normaliser + special.gammaln(after) - after * np.log(shape + y @ y / 2)


def hierarchy(groups):
    """Centred, with weak data. Given the scale, all else is Gaussian."""
    y = np.random.default_rng(0).normal(1, 1.1, groups)
    variance = 1 + stats.halfcauchy.ppf((np.arange(40_000) + 0.5) / 40_000) ** 2
    logarithms = stats.norm.logpdf(y.mean(), 0, np.sqrt(25 + variance / groups))
    logarithms -= (groups - 1) / 2 * np.log(2 * np.pi * variance) + np.log(groups) / 2
    logarithms -= groups * y.var() / (2 * variance)
    text = f"""param mu ~ normal(0, 5)
param tau ~ halfcauchy(1)
param theta[{groups}] ~ normal(mu, tau)
y ~ normal(theta, 1)"""
    return text, {"y": y}, special.logsumexp(logarithms) - np.log(len(variance))


def cut_by_a_parent():
    """The bound cuts more from the prior as its mean falls, and nothing renormalises that."""
    prior = stats.norm(0, np.sqrt(2)).pdf
    integral, _ = integrate.quad(lambda a: prior(a) * stats.norm.pdf(1, a, 0.5), 0, 20)
    text = "param m ~ normal(0, 1)\nparam a in (0, inf) ~ normal(m, 1)\ny ~ normal(a, 0.5)"
    return text, {"y": 1}, np.log(2 * integral)


EVIDENCES = {
    "pair": (*PAIR, PAIR_EVIDENCE),
    "two modes": (*targets.two_modes()[:2], -5 * np.log(60)),
    "flat prior": ("param a in (-50, 150)\ny ~ normal(a, 0.01)", {"y": 3}, -np.log(200)),
    "cut prior": ("param a in (0, inf) ~ normal(0, 1)\ny ~ normal(a, 1)", {"y": 0}, AT_ZERO),
    "cut from a vast prior": (
        "param a in (0, 1) ~ normal(0, 1e20)\ntarget += log(a)",
        {},
        -np.log(2),
    ),
    "correlation": ("param R[2, 2] ~ lkj_corr(2)\ntarget += log(R[0, 1]**2)", {}, -np.log(5)),
    "prior with two modes": (
        "param t ~ mixture([0.1, 0.9], [normal(-50, 1), normal(50, 1)])\ny ~ normal(t, 1)",
        {"y": -50},
        np.log(0.1) + AT_ZERO,
    ),
    "data forbids most": (
        "param a ~ uniform(0, 10)\ny ~ uniform(0, a)",
        {"y": 8},
        np.log(np.log(1.25) / 10),
    ),
    "data forbids nearly all": (
        "param c ~ uniform(0, 1e4)\ny ~ uniform(c - 1, c + 1)",
        {"y": [70.3, 70.0]},
        np.log(1.7 / 4 / 1e4),
    ),
    "vague variance": (
        "param v ~ inv_gamma(0.001, 0.001)\ny ~ normal(0, sqrt(v))",
        {"y": THREE},
        under_a_vague_variance(THREE),
    ),
    "vague precision": (
        "param p ~ gamma(0.001, 0.001)\ny ~ normal(0, 1 / sqrt(p))",
        {"y": THREE},
        under_a_vague_variance(THREE),
    ),
    "vague parent": (
        "param p ~ gamma(0.001, 0.001)\nparam a[3] ~ normal(0, p**-0.5)\ny ~ normal(a, 0.001)",
        {"y": THREE},
        under_a_vague_variance(THREE),
    ),
    "vague share": (
        "param p ~ beta(0.001, 0.001)\ny ~ binomial(9, p)",
        {"y": 4},
        stats.betabinom.logpmf(4, 9, 0.001, 0.001),
    ),
    "ordered": (
        "param a[2] in ordered ~ normal(0, 1)\ny ~ normal(a, 1)",
        {"y": [0, 0]},
        2 * AT_ZERO,
    ),
    "flat weights": ("param w[4] in simplex\ntarget += log(w[0])", {}, -np.log(4)),
    "weights": ("param w[3] ~ dirichlet([1, 2, 3])\ntarget += log(w[1])", {}, -np.log(3)),
    "angle": ("param a in circle(-pi, pi)\ntarget += 3 * cos(a - 3)", {}, np.log(special.i0(3))),
    "bound by a parameter": (
        "param a in (0, 1)\nparam b in (0, a)\ntarget += log(a)",
        {},
        np.log(2 / 3),
    ),
    "cut by a parent": cut_by_a_parent(),
    "two priors": (
        "param a ~ normal(0, sqrt(2))\na ~ normal(0, sqrt(2))\ny ~ normal(a, 1)",
        {"y": 0},
        AT_ZERO,
    ),
    "scale with no bound": (
        "param s ~ uniform(-1, 3)\nparam a ~ normal(0, s)\ntarget += 2 * log(abs(s))",
        {},
        np.log(3),
    ),
    "random walk": (
        "param a[3]\na[0] ~ normal(0, 1)\na[1:] ~ normal(a[:-1], 1)\ny ~ normal(a[2], 1)",
        {"y": 1},
        stats.norm.logpdf(1, 0, 2),
    ),
    "centred hierarchy": hierarchy(8),
    "large centred hierarchy": hierarchy(300),
}
TEMPERED = ["pair", "two modes", "vague precision", "data forbids nearly all"]


def assert_evidence(name, most_error=0.03, **sampler):
    text, data, exact = EVIDENCES[name]
    result = fit(text, data, **sampler)
    evidence = result.report.summary["log_evidence"]
    assert evidence, result.warnings
    assert abs(evidence["value"] - exact) < 3.5 * evidence["error"] < 3.5 * most_error


@pytest.mark.parametrize("name", EVIDENCES)
def test_the_evidence_is_within_its_error(name):
    assert_evidence(name, evidence="always")


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in TEMPERED else pytest.mark.long) for n in EVIDENCES]
)
def test_a_tempered_job_has_it_unasked(name):
    assert_evidence(name, temperatures="auto")


@pytest.mark.parametrize("name", ["pair", "cut prior", "prior with two modes"])
def test_stepping_stones_stand_in_for_the_bridge(name, monkeypatch):
    monkeypatch.setattr(policy, "MOST_BRIDGED_DIMENSIONS", 0)
    assert_evidence(name, most_error=0.1, temperatures="auto")


@pytest.mark.parametrize(
    ("case", "rungs", "advice"),
    [
        (EVIDENCES["vague variance"][:2], "auto", "Extend the job."),
        (("param a[4] ~ normal(0, 100)\ny ~ normal(a, 0.1)", {"y": [1] * 4}), 3, "`temperatures`"),
    ],
)
def test_stepping_stones_that_would_be_wrong_are_withheld(case, rungs, advice, monkeypatch):
    monkeypatch.setattr(policy, "MOST_BRIDGED_DIMENSIONS", 0)
    result = fit(*case, temperatures=rungs)
    assert result.report.summary["log_evidence"] is None
    assert advice in result.warnings["no_evidence"]


@pytest.mark.long
@pytest.mark.parametrize("name", ["cut prior", "cut by a parent", "centred hierarchy"])
@pytest.mark.parametrize("stones", [False, True])
def test_the_error_matches_the_scatter(name, stones, monkeypatch):
    text, data, exact = EVIDENCES[name]
    monkeypatch.setattr(policy, "MOST_BRIDGED_DIMENSIONS", 0 if stones else 100)
    sampler = {"temperatures": "auto"} if stones else {"evidence": "always"}
    runs = [fit(text, data, seed=seed, **sampler).report for seed in range(30)]
    found = [run.summary["log_evidence"] for run in runs]
    scores = [(each["value"] - exact) / each["error"] for each in found]
    assert 0.6 < np.sqrt(np.mean(np.square(scores))) < 1.4


def test_a_prior_whose_mass_is_unknown_needs_tempering():
    text = "param a[2] in ordered ~ normal([0, 1], 1)\ntarget += log(1 + (a[1] - a[0] > 1))"
    assert '`temperatures: "auto"`' in fit(text, evidence="always").warnings["no_evidence"]
    evidence = fit(text, temperatures=4).report.summary["log_evidence"]
    exact = np.log1p(0.5 / stats.norm.cdf(1 / np.sqrt(2)))
    assert abs(evidence["value"] - exact) < 3.5 * evidence["error"] < 0.05


WALK = "a ~ normal(concatenate([zeros(1), a[:-1]]), 1)"


@pytest.mark.parametrize(
    "prior",
    [
        f"param a[2] in (0, inf)\n{WALK}",
        f"param a[2]\n{WALK}\nparam b ~ normal(a[1], 1)\nb ~ normal(0, 1)",
        f"param a[2]\n{WALK}\nparam b in (1, inf) ~ normal(a[1], 1)",
    ],
)
def test_the_mass_of_a_random_walk_that_is_cut_is_not_guessed(prior):
    model, _ = prepare(prior)
    assert prior_mass(model, np.random.default_rng(0), 1000).logarithm is None


def test_tempering_weighs_a_random_walk_within_bounds():
    """Of two steps that stay above 0, with a chance of 3/8, the second rises with one of 1/4."""
    text = f"param a[2] in (0, inf)\n{WALK}\ntarget += log(1 + 3 * (a[1] > a[0]))"
    evidence = fit(text, temperatures=4).report.summary["log_evidence"]
    assert abs(evidence["value"] - np.log(3)) < 3.5 * evidence["error"] < 0.05


def test_an_improper_prior_has_a_posterior_but_no_evidence():
    text, data, exact = targets.line()
    result = fit(text, data, temperatures=4)
    assert_right(result, exact)
    assert result.report.summary["log_evidence"] is None
    assert "`m` and `b` is improper" in result.warnings["no_evidence"]


def test_a_plain_job_spends_nothing_on_it():
    assert fit(*PAIR).report.summary["log_evidence"] is None
