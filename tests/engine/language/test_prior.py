import math

import numpy as np
import pytest
from scipy import stats
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.model.prior import draw_positions, improper_parameters

from tests.engine.language.models import build
from tests.engine.language.references import CONTINUOUS, example, follows

COUNT = 2000


def positions(model, fixed=None):
    fallback = np.full((model.dimensions, COUNT), 0.25)
    return draw_positions(model, np.random.default_rng(1), COUNT, fallback, fixed)


def draws(text, fixed=None):
    model = build(text)
    return evaluate([model.values], {model.position: positions(model, fixed)})[0]


@pytest.mark.parametrize(
    ("text", "improper"),
    [
        ("param a ~ normal(0, 1); param b in (0, 2)", []),
        ("param a; param b in (0, inf); 1 ~ normal(a, b)", ["a", "b"]),
        ("param a; a ~ normal(0, 1)", []),
        ("param a; param b ~ normal(0, 1); a ~ normal(b, 1)", []),
        ("param a; param b; a ~ normal(b, 1)", ["b"]),
        ("param a; param b; a ~ normal(b, 1); b ~ normal(a, 1)", ["a"]),
        ("param a; param b in (0, 1); a ~ normal(b, 1); b ~ normal(a, 1)", []),
        ("param a; a ~ normal(a, 1)", ["a"]),
        ("param a[3]; a[0] ~ normal(0, 1); a[1:] ~ cauchy(0, 1)", []),
        ("param a[3]; a[:2] ~ normal(0, 1); 1 ~ normal(a, 1)", ["a"]),
        ("param a[2] in ([0, 0], [1, inf]); a[1] ~ exponential(1)", []),
        ("param a; exp(a) ~ exponential(1)", ["a"]),
        ("param a; target += -a**2", ["a"]),
        ("param a ~ normal(0, 1); a**2 ~ normal(1, 1)", []),
        ("param a in (0, 1); param b in (0, 1 - a / 2)", []),
        ("param a in (0, 1); param b in (0, 1 / a)", ["b"]),
        ("param a ~ halfcauchy(1); param b in (0, a)", ["b"]),
        ("param a[4]; param s in (0, 1); a[0] ~ normal(0, 1); a[1:] ~ normal(a[:-1], s)", []),
        ("param a[4]; a[1:] ~ normal(a[:-1], 1)", ["a"]),
        ("param a[4]; a[0] ~ normal(a[3], 1); a[1:] ~ normal(a[:-1], 1)", ["a"]),
        ("param a[4]; a[0] ~ normal(0, 1); for t in range(1, 4): a[t] ~ normal(a[t - 1], 1)", []),
        ("param a; a ~ von_mises(0, 1)", ["a"]),
        ("param a[0]; param b in (0, 1)", []),
    ],
)
def test_improper_parameters_are_named(text, improper):
    text = text.replace("; ", "\n")
    assert improper_parameters(build(text)) == improper


@pytest.mark.parametrize("name", CONTINUOUS)
def test_a_whole_prior_is_drawn(name):
    written, reference = example(name)
    assert follows(draws(f"param a ~ {written}"), reference.cdf)


@pytest.mark.parametrize("name", CONTINUOUS)
@pytest.mark.parametrize("shares", [(0.2, 0.7), (1e-5, 1e-3), (0.999, 1), (0.5, 0.501)])
@pytest.mark.slow
def test_a_cut_prior_is_drawn(name, shares):
    written, reference = example(name)
    low, high = reference.ppf(shares)
    text, width = f"param a in ({low}, {high}) ~ {written}", shares[1] - shares[0]
    assert follows(draws(text), lambda x: (reference.cdf(x) - shares[0]) / width)


@pytest.mark.parametrize("ends", [(60, math.inf), (-math.inf, -60), (-300.01, -300)])
def test_a_prior_cut_where_its_mass_underflows(ends):
    text = f"param a in {ends} ~ normal(0, 1)"
    reference = stats.truncnorm(*ends)
    assert follows(draws(text), reference.cdf)


def test_a_prior_cut_where_scipy_underflows():
    assert follows(draws("param a in (5000, inf) ~ gamma(1, 1)"), stats.expon(5000).cdf)


def test_a_mild_cut_needs_no_search_for_quantiles(monkeypatch):
    monkeypatch.delattr("tilewalk_engine.model.distributions.drawing._quantile")
    for seed in range(20):
        model, fallback = (
            build("param s in (8, inf) ~ student_t(3, 8, 10)"),
            np.full((1, 500), np.nan),
        )
        assert np.isfinite(draw_positions(model, np.random.default_rng(seed), 500, fallback)).all()


def test_children_are_drawn_given_their_parents():
    text = "param a[3]\nparam s ~ loguniform(1e-9, 1e9)\na[1:] ~ normal(0, s)\na[0] ~ uniform(0, s)"
    values = draws(text)
    assert follows(values[0] / values[3], stats.uniform.cdf)
    assert follows(values[1:3] / values[3], stats.norm.cdf)


def test_a_later_line_keeps_to_its_support():
    assert follows(draws("param a\na ~ uniform(2, 3)"), stats.uniform(2, 1).cdf)


def test_a_joint_prior_is_drawn_whole():
    a, b = draws("param a[2] in ([0, -inf], inf) ~ multi_normal(0, [[1, 0.6], [0.6, 1]])")
    assert follows(a, stats.halfnorm.cdf)
    assert follows((b - 0.6 * a) / 0.8, stats.norm.cdf)


def test_a_flat_open_parameter_comes_from_the_fallback_and_is_seen_by_its_children():
    a, b = draws("param a in (1, inf)\nparam b ~ normal(a, 0.01)")
    assert a == pytest.approx(1 + math.exp(0.25))
    assert follows((b - a) / 0.01, stats.norm.cdf)


def test_fixed_values_are_kept_and_bound_later_parameters():
    fixed = {"a": np.repeat([[np.nan], [7.0]], COUNT, axis=1)}
    values = draws("param a[2] ~ normal(0, 1)\nparam b in (a[1], a[1] + 1)", fixed)
    assert follows(values[0], stats.norm.cdf)
    assert (values[1] == 7).all()
    assert follows(values[2], stats.uniform(7, 1).cdf)
    outside = positions(build("param a[2] in (0, 1)"), fixed)
    assert np.isfinite(outside[0]).all()
    assert np.isnan(outside[1]).all()
