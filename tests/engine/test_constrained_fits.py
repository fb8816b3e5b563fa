"""Fits of constrained vectors and matrices, whose posteriors and evidences are known exactly."""

import numpy as np
import pytest
from scipy import special, stats
from tilewalk_engine.common.faults import Refusal
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.run.given_points import evaluate_points

from tests.engine.fitting import assert_right, fit, prepare
from tests.engine.language.models import build

COV = np.array([[2, 0.6, -0.3], [0.6, 1, 0.2], [-0.3, 0.2, 0.5]])
Y = np.random.default_rng(0).multivariate_normal(np.zeros(3), COV, 30)
SCATTER = np.eye(3) + Y.T @ Y
POSTERIOR = stats.invwishart(35, SCATTER)
CONJUGATE = (
    {
        f"S[{i},{j}]": (POSTERIOR.mean()[i, j], POSTERIOR.var()[i, j] ** 0.5)
        for i, j in np.ndindex(3, 3)
    },
    special.multigammaln(17.5, 3)
    - special.multigammaln(2.5, 3)
    - 17.5 * np.linalg.slogdet(SCATTER).logabsdet
    - 45 * np.log(np.pi),
)
BALANCED = 4 * (np.eye(3) - 1 / 3)
# The text, some means and sds, and the log evidence.
CASES = {
    "covariance": ("param S[3, 3] ~ inv_wishart(5, eye(3))\ny ~ multi_normal(0, S)", *CONJUGATE),
    "cholesky_covariance": (
        "param L[3, 3] ~ inv_wishart_cholesky(5, eye(3))\ny ~ multi_normal_cholesky(0, L)\n"
        "derived S = L @ transpose(L)",
        *CONJUGATE,
    ),
    "correlation": (
        "param R[2, 4, 4] ~ lkj_corr(2)\ntarget += logpdf(lkj_corr(1.5), R[0]) "
        "- logpdf(lkj_corr(2), R[0])",
        {"R[0,3,2]": (0, 6**-0.5), "R[1,0,1]": (0, 7**-0.5)},
        0,
    ),
    "flat correlation": (
        "param R[3, 3] in correlation\ntarget += logpdf(lkj_corr(3), R)",
        {"R[2,1]": (0, 8**-0.5)},
        -np.log(np.pi**2 / 2),
    ),
    "flat cholesky_correlation": (
        "param L[3, 3] in cholesky_correlation\ntarget += logpdf(lkj_corr_cholesky(3), L)",
        {"L[2,0]": (0, 8**-0.5)},
        -np.log(2 * np.pi),
    ),
    "unit_vector": (
        "param u[3] in unit_vector\ntarget += 20 * u[2]",
        {"u[2]": (0.95, 0.05), "u[0]": (0, (0.95 / 20) ** 0.5)},
        np.log(np.sinh(20) / 20),
    ),
    "sum_to_zero": (
        "param b[3] in sum_to_zero ~ normal(0, 2)\ny[0] ~ normal(b, 1)",
        {f"b[{k}]": (0.8 * (Y[0, k] - Y[0].mean()), (0.8 * 2 / 3) ** 0.5) for k in range(3)},
        stats.multivariate_normal(np.zeros(3), BALANCED + np.eye(3)).logpdf(Y[0]),
    ),
    "positive_ordered": (
        "param b[3] in positive_ordered ~ exponential(1)\ntarget += -b",
        {"b[0]": (1 / 6, 1 / 6), "b[2]": (11 / 12, 7 / 12)},
        -3 * np.log(2),
    ),
}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.long] * (n != "unit_vector")) for n in CASES]
)
def test_the_posterior_and_the_evidence(name):
    text, exact, log_evidence = CASES[name]
    result = fit(text, {"y": Y}, evidence="always")
    assert_right(result, exact)
    evidence = result.report.summary["log_evidence"]
    assert abs(evidence["value"] - log_evidence) < 3.5 * evidence["error"] < 0.2


@pytest.mark.long
def test_a_covariance_with_no_variance_can_converge():
    result = fit("param S[3, 3] ~ inv_wishart(4, eye(3))")
    assert result.report.converged, result.warnings
    assert result["S[2,2]"]["q50"] == pytest.approx(stats.invgamma(1, scale=0.5).median(), rel=0.1)


def test_a_start_is_given_whole_and_constant_elements_do_not_hold_up_a_fit():
    start = [[1, 0, 0], [0.6, 0.8, 0], [0.33, -0.67, 0.67]]
    text = "param L[3, 3] ~ lkj_corr_cholesky(2)\nderived R = L @ transpose(L)"
    held = fit(text, init={"L": start}, init_scale=1e-6, warmup=0, steps=1)
    np.testing.assert_allclose(held.samples[:, :9].mean(axis=0), np.ravel(start), atol=0.01)
    result = fit(text, init={"L": np.eye(3).tolist()})
    assert result.report.converged
    assert [result["L[0,1]"][column] for column in ("mean", "sd", "ess")] == [0, 0, None]
    assert [result["R[2,2]"][column] for column in ("sd", "ess")] == [0, None]


@pytest.mark.parametrize(
    ("declaration", "start", "words"),
    [
        ("[2, 2] ~ lkj_corr(2)", [[1, 0.5], [0.1, 1]], "symmetric"),
        ("[2, 2] ~ lkj_corr(2)", [[2, 0.5], [0.5, 2]], "1 on the diagonal"),
        (
            "[3, 3] ~ lkj_corr(2)",
            [[1, 0.9, 0.9], [0.9, 1, 0], [0.9, 0, 1]],
            r"v\[2,1\].* 0.62 and 1",
        ),
        ("[2, 2] ~ wishart(3, eye(2))", [[1, 2], [2, 1]], r"v\[1,1\].* between 4 and inf"),
        ("[2, 2] ~ lkj_corr_cholesky(2)", [[1, 0], [0.6, -0.8]], "positive diagonal"),
        ("[2, 2] ~ wishart_cholesky(3, eye(2))", [[1, 0.5], [0.5, 1]], "lower triangular"),
        ("[2] in unit_vector", [1, 1], "length 1, not 1.41"),
        ("[2] in sum_to_zero ~ normal(0, 1)", [1, 1], "sum to 0, not 2"),
    ],
)
def test_a_start_that_breaks_the_constraint_is_refused(declaration, start, words):
    with pytest.raises(Refusal, match=words):
        prepare(f"param v{declaration}", init={"v": start})


def test_the_gradient_at_a_given_matrix_is_symmetric():
    model, unfit = build("param S[3, 3] ~ wishart(6, eye(3))"), 2 - np.eye(3)
    found = evaluate_points(model, {"S": [COV.tolist(), unfit.tolist()]}, Limits(), gradient=True)
    assert found.log_prob == [pytest.approx(stats.wishart(6, np.eye(3)).logpdf(COV)), None]
    np.testing.assert_allclose(found.gradient["S"][0], np.linalg.inv(COV) - np.eye(3) / 2)


def test_a_constraint_that_cuts_a_varying_prior_draws_a_warning():
    text = "param s ~ halfnormal(1)\nparam b[3] in sum_to_zero ~ normal(0, {})"
    assert [warning.code for warning in build(text.format("s")).warnings] == ["cut_prior"]
    assert not build(text.format(1)).warnings
