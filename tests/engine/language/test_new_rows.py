"""Predictions for new groups and along new times, and replicates that need a caveat."""

import numpy as np
import pytest
from scipy import stats
from tilewalk_engine.common.faults import Refusal

from tests.engine.fitting import fit, prepare
from tests.engine.language.models import build
from tests.engine.language.references import follows
from tests.engine.language.test_predictive import ask, at, refused

SITES = {"site": ["b", "d", "b"], "y": [1.0, 2, 3]}
HYPER = "param mu\nparam tau in (0, inf)\n"
OBSERVED = "\nfit = a[site]\ny ~ normal(fit, 1)"


def fits(model, chain, **new):
    reply = ask(model, chain, draws=3000, names=["fit"], **new)
    return np.array(reply["values"]["fit"], float), reply["notes"]


@pytest.mark.parametrize(
    ("lines", "point", "expected"),
    [
        ("param a[levels(site)] ~ normal(mu, tau)", [7, 8], stats.norm(3, 2)),
        ("param a[levels(site)]\na ~ student_t(4, mu, tau)", [7, 8], stats.t(4, 3, 2)),
        ("param z[levels(site)] ~ normal(0, 1)\na = mu + tau * z", [2, 2.5], stats.norm(3, 2)),
        (
            "J = levels(site)\nparam a[J]\nfor j in range(J): a[j] ~ normal(mu, tau)",
            [7, 8],
            stats.norm(3, 2),
        ),
        (
            "param a[levels(site)] in (3, inf) ~ normal(mu, tau)",
            [7, 8],
            stats.halfnorm(3, 2),
        ),
        (
            "param a[levels(site)]\nparam m[levels(site)] ~ normal(mu, 1.5)\na ~ normal(m, tau)",
            [7, 8, 0, 0],
            stats.norm(3, 2.5),
        ),
        (
            "param z[levels(site)] ~ normal(mu, tau)\na = z - mean(z) + 7.5",
            [1, 2],
            stats.norm(9, 2),
        ),
    ],
)
def test_a_new_group_is_drawn_from_its_prior_and_the_old_ones_stay(lines, point, expected):
    model = build(HYPER + lines + OBSERVED, **SITES)
    found, notes = fits(model, at(3, 2, *point), site=["d", "c", "a", "c", "b"])
    assert (found[:, [0, 4]] == [8, 7]).all()
    assert np.array_equal(found[:, 1], found[:, 3])
    assert follows(found[:, 1:3].ravel(), expected.cdf)
    assert abs(np.corrcoef(found[:, 1], found[:, 2])[0, 1]) < 0.08
    assert "never saw 'a' and 'c' in `site`" in notes[0]


@pytest.mark.parametrize(("size", "new"), [("max(site) + 1", {}), ("J", {"J": 3})])
def test_a_new_group_may_be_a_higher_number(size, new):
    text = f"{HYPER}param a[{size}] ~ normal(mu, tau){OBSERVED}"
    model = build(text, site=[0, 1, 0], y=[1, 2, 3], J=2)
    found, _ = fits(model, at(3, 2, 7, 8), site=[2, 1], **new)
    assert (found[:, 1] == 8).all()
    assert follows(found[:, 0], stats.norm(3, 2).cdf)
    assert (fits(model, at(3, 2, 7, 8), site=[0])[0] == 7).all()


def test_a_new_groups_effects_are_correlated_as_the_prior_has_them():
    prior = "param r in (-1, 1)\nparam a[levels(site), 2] ~ multi_normal([0, 5], [[1, r], [r, 1]])"
    model = build(f"{prior}\nfit = a[site]\ny ~ normal(fit[:, 0], 1)", **SITES)
    found, _ = fits(model, at(0.8, 1, 2, 3, 4), site=["d", "e"])
    assert (found[:, 0] == [3, 4]).all()
    assert follows(found[:, 1] @ [1, -1], stats.norm(-5, 0.4**0.5).cdf)


@pytest.mark.parametrize(
    "lines",
    [
        "param a[levels(site), 2] ~ multi_normal_cholesky([0, 5], L)",
        "param a[levels(site), 2] ~ multi_student_t(1e9, [0, 5], L @ transpose(L))",
        "param z[2, levels(site)] ~ normal(0, 1)\na = [0, 5] + transpose(L @ z)",
    ],
)
def test_a_new_group_follows_an_lkj_hierarchy(lines):
    prior = f"param L[2, 2] ~ lkj_corr_cholesky(2)\n{lines}"
    model = build(f"{prior}\nfit = a[site]\ny ~ normal(fit[:, 0], 1)", **SITES)
    found, _ = fits(model, at(1, 0, 0.8, 0.6, 1, 2, 3, 4), site=["e"])
    assert follows(found[:, 0] @ [1, -1], stats.norm(-5, 0.4**0.5).cdf)


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ("param a[levels(site)]", "no proper prior"),
        (
            "param a[levels(site)] ~ normal(0, 1)\nsum(a) ~ normal(0, 0.01)",
            "line 2 ties the groups",
        ),
        ("param a[levels(site)] ~ normal(0, 1)\ntarget += -diff(a)**2", "line 2 ties the groups"),
        ("param a[levels(site)] in ordered ~ normal(0, 1)", "`in ordered`"),
        ("param a[levels(site)] ~ dirichlet(ones(levels(site)))", "all the groups together"),
        ("param a[levels(site)] ~ normal([1, 2], 1)", "do not broadcast"),
        ("param a[levels(site)] in sum_to_zero ~ normal(0, 1)", "`in sum_to_zero`"),
        ("param a[2] ~ normal(0, 1)", "Use its labels: 'b' and 'd'"),
    ],
)
def test_a_group_that_cannot_be_drawn_is_refused_with_the_reason(lines, reason):
    found = refused(build(lines + OBSERVED, **SITES), at(0.4, 0.6), site=["c"])
    assert (found.code, found.location) == ("unknown_label", ("data", "site"))
    assert reason in found.message


def test_a_misspelled_label_is_no_new_group():
    model = build("param a[levels(site)] ~ normal(0, 1)" + OBSERVED, site=["007", "d"], y=[1, 2])
    assert "it saw 'd'" in refused(model, at(0, 0), site=["D"]).message
    assert "it saw '007'" in refused(model, at(0, 0), site=[7]).message


def test_an_element_is_predicted_by_its_label():
    model = build(
        "param m ~ normal(0, 1)\nparam a[levels(site)] ~ normal(m, 1)" + OBSERVED, **SITES
    )
    found = ask(model, at(3, 7, 8), draws=1, names=["a[d]", "a[0]"], site=["c"])["values"]
    assert found == {"a[d]": [8], "a[0]": [7]}
    assert "labels are 'b' and 'd'" in refused(model, at(3, 7, 8), names=["a[e]"]).message


def test_new_dates_keep_the_fits_origin():
    text = "param a\nt = days(d)\nfit = a * (t - min(t))\ny ~ normal(fit, 1)"
    model = build(text, d=["2024-02-27", "2024-02-28"], y=[1, 2])
    assert ask(model, at(2), d=["2024-03-01"])["values"]["fit"][0] == [6]


def test_a_loop_over_old_rows_names_what_kept_its_length():
    model = build("param a\nfor i in range(len(y)): y[i] ~ normal(a * t[i], 1)", t=[0, 1], y=[1, 2])
    assert "The old lengths remain in `y`" in refused(model, at(1), t=[5]).message


GROWTH = "n = a\nfit = a * ones(len(t))\nfor i in range(1, len(t)):\n  n = {}\n  fit[i] = n"


def notes(lines, t):
    model = build(f"param a\n{lines}\ny ~ normal(fit, 1)", t=[0, 1, 2, 3], y=[1, 2, 3, 4])
    return ask(model, at(2), t=t)["notes"]


@pytest.mark.parametrize(
    "lines",
    [
        GROWTH.format("n * exp(t[i] - t[i - 1])"),
        GROWTH.format("2 * n"),
        GROWTH.replace("n = {}", "dt = t[i] - t[i - 1]\n  for k in range(3): n = n + dt * n"),
        "fit = zeros(len(t))\nfor i in range(1, len(t)): fit[i] = a * fit[i - 1] + t[i]",
        "fit = cumsum(a * t)",
        "fit = cumsum(t[:, None] * [a, 1], axis=0)[:, 0]",
        "fit = cumsum(stack([a * t, t]), -1)[0]",
        "fit = a * cumulative_trapezoid(t**2, t, initial=0)",
        "def f(u):\n  v = 0 * u\n  for i in range(1, len(u)): v[i] = v[i - 1] + u[i]\n  return v\n"
        "fit = a * f(t)",
    ],
)
def test_a_recurrence_that_begins_again_is_told(lines):
    (note,) = notes(lines, [8, 9, 10])
    assert "began again at the first new row of `t`" in note
    assert notes(lines, [8, 9, 10, 11]) == [note]  # as many as in the fit
    assert notes(lines, list(range(11))) == []


@pytest.mark.parametrize(
    "lines",
    [
        "fit = zeros(len(t))\nfor i in range(len(t)): fit[i] = a * t[i]",
        "fit = 1 * t\nfor i in range(len(t)): fit[i] = fit[i] + a",
        "fit = cumsum(t[:, None] * [a, 1, 2, 3, 4], axis=1)[:, -1]",
        "fit = t\nfor k in range(3): fit = t + a * sin(fit)",
        "fit = t\nfor k in range(5): fit = t + a * sin(fit)",
        "fit = 0 * t\nfor i in range(len(t)):\n  n = a\n"
        "  for k in range(9): n = n * t[i]\n  fit[i] = n",
    ],
)
def test_work_within_each_row_is_no_recurrence(lines):
    assert notes(lines, [8, 9, 10]) == []


@pytest.mark.parametrize(
    ("lines", "is_selected"),
    [
        ("t[c == 0] ~ life\ntarget += logsf(life, t[c == 1])", True),
        ("died = t[~flag]\ndied ~ life\ntarget += -r * t[flag]", True),
        ("t ~ life\nS = logsf(exponential(r), 9)\ntarget += 2 * S", True),
        ("for i in range(3):\n  if c[i]: target += logsf(life, t[i])\n  else: t[i] ~ life", True),
        ("log(t[t < 3]) ~ normal(r, 1)", True),
        ("t[c == 0] ~ life\ntarget += -5 * r * sum(c)", True),
        ("t[c == 0] ~ life", False),
        ("t[c == 0] ~ life\ntarget += c * logpdf(life, t)", False),
        ("t[~isnan(t)] ~ life\ntarget += -r * mean(t)", False),
        ("t[t > 0] ~ life", False),
        ("t[t < 3] ~ truncated(life, 0, 3)", False),
        ("t[c == 0] ~ life\ntarget += logpdf(life, t[c == 1])", False),
        ("t[c == 0] ~ life\nderived alive = logsf(life, 5)", False),
    ],
)
def test_replicates_of_selected_values_have_a_caveat(lines, is_selected):
    data = {"t": [1.0, 2, 5], "c": [0, 0, 1], "flag": [False, False, True]}
    model = build(f"param r in (0, 9)\nlife = exponential(r)\n{lines}", **data)
    found = ask(model, at(1))["notes"]
    assert ["ignore how its rows were selected" in note for note in found] == [True] * is_selected


@pytest.mark.parametrize(
    ("line", "data"),
    [
        ("y ~ normal(a + x, 0.5)", {}),
        ("y ~ normal(a + x, 0.5)", {"y": [None, None]}),
        ("for i in range(2): y[i] ~ normal(a + x[i], 0.5)\ntarget += -a * z", {}),
    ],
)
def test_a_prior_is_sampled_and_replicated_with_no_observations(line, data):
    text, data = f"param a ~ normal(1, 1.2)\n{line}", data | {"x": [0, 10]}
    result = fit(text, data, prior_only=True)
    (found,) = ask(result.model, result.chain, draws=1000)["variables"].values()
    assert not result.model.warnings
    assert found["observed"] is None
    assert follows(np.array(found["replicates"])[:, 1], stats.norm(11, 1.3).cdf)
    with pytest.raises(Refusal):
        prepare(text, data)


def test_a_misspelled_parameter_is_no_absent_observation():
    with pytest.raises(Refusal, match="Did you mean `theta`"):
        prepare("param theta in (0, 1)\nthta ~ beta(2, 2)", prior_only=True)
