import numpy as np
import pytest
from scipy import stats

from tests.engine import targets
from tests.engine.fitting import assert_right, fit

PAIR = "param theta[2] ~ normal(0, 10)\ny ~ normal(theta, 1)", {"y": [1, 1]}
PAIR_EVIDENCE = 2 * stats.norm.logpdf(1, 0, np.sqrt(101))
EVIDENCES = {
    "pair": (*PAIR, PAIR_EVIDENCE),
    "two modes": (*targets.two_modes()[:2], -5 * np.log(60)),
    "flat prior": ("param a in (-50, 150)\ny ~ normal(a, 0.01)", {"y": 3}, -np.log(200)),
    "cut prior": (
        "param a in (0, inf) ~ normal(0, 1)\ny ~ normal(a, 1)",
        {"y": 0},
        stats.norm.logpdf(0, 0, np.sqrt(2)),
    ),
    "prior with two modes": (
        "param t ~ mixture([0.1, 0.9], [normal(-50, 1), normal(50, 1)])\ny ~ normal(t, 1)",
        {"y": -50},
        np.log(0.1) + stats.norm.logpdf(0, 0, np.sqrt(2)),
    ),
    "data forbids most": (
        "param a ~ uniform(0, 10)\ny ~ uniform(0, a)",
        {"y": 8},
        np.log(np.log(1.25) / 10),
    ),
}


@pytest.mark.parametrize("name", EVIDENCES)
def test_the_evidence_is_within_its_error(name):
    text, data, exact = EVIDENCES[name]
    evidence = fit(text, data, temperatures="auto").report.summary["log_evidence"]
    assert abs(evidence["value"] - exact) < 3.5 * evidence["error"] < 0.35


def test_the_evidences_error_matches_its_scatter():
    runs = [fit(*PAIR, temperatures=5, seed=seed).report for seed in range(30)]
    found = [run.summary["log_evidence"] for run in runs]
    scores = [(each["value"] - PAIR_EVIDENCE) / each["error"] for each in found]
    assert 0.6 < np.sqrt(np.mean(np.square(scores))) < 1.4


def test_an_improper_prior_has_a_posterior_but_no_evidence():
    text, data, exact = targets.line()
    result = fit(text, data, temperatures=4)
    assert_right(result, exact)
    assert result.report.summary["log_evidence"] is None
    assert "`m` and `b` is improper" in result.warnings["no_evidence"]


def test_too_few_rungs_give_no_evidence_rather_than_a_wrong_one():
    result = fit("param a[4] ~ normal(0, 100)\ny ~ normal(a, 0.1)", {"y": [1] * 4}, temperatures=3)
    assert result.report.summary["log_evidence"] is None
    assert "Raise `temperatures`" in result.warnings["no_evidence"]
