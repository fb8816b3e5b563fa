"""Leave-one-out: ArviZ's figures, exact ones, and refusals where a term is not such a density."""

import tracemalloc
from dataclasses import replace
from functools import partial

import arviz
import numpy as np
import pytest
from scipy import special, stats
from tilewalk_engine.common import policy
from tilewalk_engine.common.chain import MemoryChain
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.languages.stan.compiler import compile_stan
from tilewalk_engine.loo import psis
from tilewalk_engine.loo.comparison import compare
from tilewalk_engine.loo.estimate import Fit, estimate
from tilewalk_engine.loo.units import units_of

from tests.engine.language.models import build

GENERATOR = np.random.default_rng(3)
X = GENERATOR.normal(size=12)
DATA = {"x": X, "y": np.exp(0.3 * X + GENERATOR.normal(size=12) / 2), "g": [0, 1, 1] * 4}
DATA |= {"k": [0, 1, 1, 0, 1, 1, 1, 0, 0, 1, 0, 1], "table": GENERATOR.normal(size=(12, 2))}
DATA |= {"counts": GENERATOR.poisson(4, (12, 3))}
DRAWS = np.random.default_rng(4).normal(0.2, 0.1, 400)


def fit_of(text, draws=DRAWS, ess=None, **data):
    """Of a model in `a`, with these draws of it, 8 at a step."""
    chain = MemoryChain()
    chain.append(np.repeat(draws.reshape(-1, 2, 1, 4), 2, axis=2))
    model = build(f"param a ~ normal(0, 1)\n{text}", **DATA | data)
    return Fit(model, chain, [ess or len(draws)], converged=True)


def loo(*arguments, names=(), **options):
    fit = fit_of(*arguments, **options)
    return estimate(fit, units_of(fit.model, names, Limits()))


def compared(*texts, names=(), **second_data):
    makers = [partial(fit_of, texts[0]), partial(fit_of, texts[1], **second_data)]
    return compare(dict(zip(["A", "B"], makers, strict=True)), names, Limits())


@pytest.mark.filterwarnings("ignore:overflow")  # in ArviZ
@pytest.mark.parametrize("efficiency", [1, 0.1])
def test_smoothing_is_arvizs_for_light_heavy_and_tied_tails(efficiency):
    generator = np.random.default_rng(1)
    draws = generator.normal(size=(8, 3000))
    draws[4:] = np.repeat(draws[4:, :429], 7, axis=1)[:, :3000]  # as rejections leave them
    rows = -0.5 * (draws * np.array([[0.01], [0.5], [1], [9]] * 2) - 1) ** 2
    weights, k = arviz.psislw(-rows, efficiency)
    expected = [special.logsumexp(rows + weights, 1), special.logsumexp(rows, 1, b=1 / 3000), k]
    np.testing.assert_allclose(psis.leave_one_out(rows, efficiency), expected, 1e-9)
    assert k.min() < 0.3 < 2 < k.max()


def test_a_density_that_never_changes_is_exact_and_a_stuck_chain_is_not_trusted():
    rows = np.array([[-2.0] * 200, [-9.0] * 100 + [-1.0] * 100])
    elpd, _, k = psis.leave_one_out(rows, 1)
    assert (elpd[0], *k) == (pytest.approx(-2), 0, np.inf)


@pytest.mark.parametrize("correlation", [0, 0.8])
def test_one_gaussian_vector_has_its_exact_conditionals(correlation):
    cov, y = correlation ** np.abs(np.subtract.outer(range(12), range(12))), DATA["y"]
    precision = 1 + np.linalg.inv(cov).sum()
    draws = GENERATOR.normal(np.linalg.solve(cov, y).sum() / precision, precision**-0.5, 20_000)
    line = "y ~ multi_normal(a, cov)" if correlation else "y ~ normal(a, 1)"
    marginal = np.linalg.inv(cov + 1)  # a precision, with `a` integrated out
    widths = np.diag(marginal) ** -0.5
    exact = stats.norm(0, widths).logpdf(marginal @ y * widths**2)
    assert loo(line, draws, cov=cov).elpd == pytest.approx(exact, abs=0.02)


def test_a_hidden_markov_series_leaves_out_each_time_that_was_seen():
    series = "y ~ hmm([0.5, 0.5], [[0.5, 0.5], [0.5, 0.5]], normal([a, 2], 1))"
    apart = "y[~isnan(y)] ~ mixture([0.5, 0.5], [normal(a, 1), normal(2, 1)])"
    y = np.where(np.arange(12) == 4, np.nan, DATA["y"])
    found = loo(series, y=y)
    assert found.fields["unit"] == "one element of `y` given the rest"
    assert found.elpd == pytest.approx(loo(apart, y=y).elpd)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("y[1:] ~ normal(a * y[:-1], 1)", "dependent"),
        ("y[:-1] ~ normal(a * y[1:], 1)", "dependent"),
        ("h = 1\nfor t in range(12):\n  y[t] ~ normal(0, h)\n  h = exp(a) + h * y[t]", "dependent"),
        ("z = (y - mean(y)) / std(y)\nz[1:] ~ normal(a * z[:-1], 1)", "dependent"),
        ("def f(v):\n  return a * v[:-1]\ny[1:] ~ normal(f(y), 1)", "dependent"),
        ("x ~ normal(a, 1)\ny ~ normal(a * x, 1)", "dependent"),
        ("y[0] ~ normal(a, 1)\ntarget += -(y[1:] - a * y[:-1])**2", "dependent"),
        ("counts[0] ~ multinomial(softmax([a, 0, 0]))", "joint"),
        ("target += -(y - a)**2", "no_"),
        ("y - a ~ normal(0, 1)", "no_"),
        ("0 ~ normal(y - a, 1)", "no_"),
        ("log_lik = -sum((y - a)**2)\ntarget += log_lik", "no_"),
    ],
)
def test_what_is_not_a_leave_one_out_density_is_refused(text, code):
    with pytest.raises(Fault) as refusal:
        units_of(fit_of(text).model, (), Limits())
    assert refusal.value.code.startswith(code)


@pytest.mark.parametrize(
    ("text", "names", "count", "warned"),
    [
        ("y ~ normal(a, sqrt(y))", (), 12, []),
        ("y ~ censored(normal(a, 1), -inf, where(g, y, inf))", (), 12, []),
        ("y / x ~ normal(a / x, 1)", (), 12, []),
        ("(y - mean(y)) / std(y) ~ normal(a * x, 1)", (), 12, []),
        ("table[:, 0] ~ normal(a * table[:, 1], 1)", (), 12, []),
        ("y[1:] ~ normal(a * y[0], 1)", (), 11, []),
        ("m = a\nfor t in range(len(y)):\n  y[t] ~ normal(m, 1)\n  m = sin(m + x[t])", (), 12, []),
        ("table ~ multi_normal(a, eye(2))", (), 12, []),
        ("transpose(table) ~ multi_normal(a, eye(12))", (), 24, []),
        ("counts ~ multinomial(softmax([a, 0, 0]), sum(counts, axis=1))", (), 12, []),
        ("x ~ normal(a, 1)\ny ~ normal(a * x, 1)", ["y"], 12, []),
        ("y[:3] ~ normal(a, 1)\ntable[:, 0] ~ normal(a, 1)", ["y", "table[:, 0]"], 15, []),
        ("log(y) ~ normal(a, 1)\ntarget += -log(y)", (), 12, []),
        ("y[g == 1] ~ normal(a, 1)\ntarget += logsf(normal(a, 1), y[g == 0])", (), 8, ["unscored"]),
        ("a ~ normal(mean(y), 9)\ny ~ normal(a, 1)", (), 12, ["reused"]),
        ("param b in (min(y), inf) ~ exponential(1)\ny ~ normal(a, b)", (), 12, ["reused"]),
        ("k[1:] ~ bernoulli_logit([a, -a][k[:-1]])", (), 11, ["reused"]),
        ("y ~ normal(a, 1)\ny ~ normal(a, 2)", (), 24, ["counted"]),
        ("target += -(y - a)**2", ["target"], 12, ["unchecked"]),
        ("derived log_lik = -(y - a)**2\ntarget += sum(log_lik)", (), 12, ["unchecked"]),
    ],
)
def test_the_units_and_what_is_told_of_them(text, names, count, warned):
    units = units_of(fit_of(text).model, names, Limits())
    assert (units.count, [w.code.split("_")[0] for w in units.warnings]) == (count, warned)


def test_an_outlier_is_named_and_autocorrelation_lowers_the_threshold():
    y = [*[0] * 11, 40]
    fast, slow = (loo("y ~ normal(a, 1)", ess=ess, y=y).fields for ess in (400, 40))
    assert "`y[11]`" in fast["warnings"][0]["message"]
    assert (fast["r_eff"], slow["r_eff"]) == pytest.approx((1, 0.1))
    assert slow["pareto_k"]["threshold"] < 0.4 < 0.6 < fast["pareto_k"]["threshold"]


def test_blocks_bound_the_memory_and_change_nothing(monkeypatch):
    data = {"y": GENERATOR.normal(size=3000), "x": GENERATOR.normal(size=(3000, 2))}
    whole = loo("y ~ normal(x @ [a, a**2], 1)", **data)
    monkeypatch.setattr(policy, "LOO_BLOCK_NUMBERS", 2**16)
    tracemalloc.start()
    blocked = loo("y ~ normal(x @ [a, a**2], 1)", **data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.5 * 8 * 3000 * len(DRAWS)
    assert blocked.elpd == pytest.approx(whole.elpd)


def test_a_long_computation_is_thinned_and_a_longer_one_refused(monkeypatch):
    monkeypatch.setattr(policy, "LOO_SECONDS", 0)
    fields = loo("y ~ normal(a, 1)", np.resize(DRAWS, 8000), ess=800).fields
    assert (fields["draws"], fields["r_eff"]) == (1000, pytest.approx(0.67, abs=0.01))
    monkeypatch.setattr(policy, "MOST_LOO_SECONDS", 0)
    with pytest.raises(Fault, match="over the limit"):
        loo("y ~ normal(a, 1)")


@pytest.mark.parametrize(
    ("first", "second", "data"),
    [
        (
            "k ~ bernoulli_logit(a * x)",
            "k[g == 1] ~ bernoulli_logit(a * x[g == 1])\n"
            "k[g == 0] ~ bernoulli_logit(a * x[g == 0])",
            {},
        ),
        ("y ~ normal(a * x, 1)", "for i in range(12):\n  y[i] ~ normal(a * x[i], 1)", {}),
        ("y ~ normal(a * x, 1)", "y ~ normal(a * x, 1)", {"y": DATA["y"][::-1], "x": X[::-1]}),
        (
            "y[g == 1] ~ normal(a, 1)\ny[g == 0] ~ normal(a, 1)",
            "log_lik = logpdf(normal(a, 1), y)\ntarget += log_lik",
            {},
        ),
        ("table ~ normal(a, 1)", "table ~ multi_normal(a, eye(2))", {}),
    ],
)
def test_the_same_model_written_otherwise_differs_in_no_unit(first, second, data):
    rows, warnings = compared(first, second, **data)
    assert [(row["elpd_diff"], row["se_diff"]) for row in rows] == [pytest.approx((0, 0))] * 2
    assert not warnings


def test_a_difference_has_the_error_of_its_pairs():
    texts = "k ~ normal(a * x, 9)", "k ~ bernoulli_logit(a)"
    (worse, best), warnings = compared(*texts)
    gaps = loo(texts[0]).elpd - loo(texts[1]).elpd
    assert (worse["elpd_diff"], worse["se_diff"]) == pytest.approx(
        (gaps.sum(), 12**0.5 * gaps.std())
    )
    assert (best["elpd_diff"], warnings[0]["code"]) == (0, "mixed_measures")


def test_censored_values_beside_densities_are_told():
    _, warnings = compared("k ~ normal(a, 1)", "k ~ censored(normal(a, 1), 0, inf)")
    assert "Probabilities in B" in warnings[0]["message"]


def test_too_many_variables_to_follow_are_refused():
    lines = [f"y{n} ~ normal(a, y{n})" for n in range(policy.MOST_TRACED_VARIABLES + 1)]
    with pytest.raises(Fault, match="can follow"):
        loo("\n".join(lines), **{line.split()[0]: 1 for line in lines})


@pytest.mark.parametrize(
    ("second", "data", "words"),
    [
        ("log(y) ~ normal(a, 1)", {}, "their values differ"),
        ("y ~ normal(a, 1)", {"y": DATA["y"] + 1e-6}, "their values differ"),
        ("y[1:] ~ normal(a, 1)", {}, "their numbers differ"),
        ("log_lik = -(y[1:] - a)**2\ntarget += log_lik", {}, "their numbers differ"),
        ("y[1:] ~ normal(a * y[:-1], 1)", {}, "In B: Observed values"),
    ],
)
def test_other_observations_are_not_compared(second, data, words):
    with pytest.raises(Fault, match=words):
        compared("y ~ lognormal(a, 1)", second, **data)


def test_categories_are_the_same_however_they_are_numbered():
    words = ["low", "high", "middle", "low", "high", "high"] * 2
    texts = [
        "w ~ categorical_logit([a, 0, -a] * x[:, None])",
        'codes(w, ["low", "middle", "high"]) ~ categorical_logit([0, -a, a] * x[:, None])',
    ]

    def rows(second):
        fits = {"A": partial(fit_of, texts[0], w=words), "B": partial(fit_of, texts[1], w=second)}
        return compare(fits, (), Limits())[0]

    assert [row["se_diff"] for row in rows(words)] == pytest.approx([0, 0], abs=1e-12)
    with pytest.raises(Fault, match="their values differ"):
        rows(["high", *words[1:]])


def test_equal_values_in_another_order_cannot_be_paired():
    with pytest.raises(Fault, match="which is which"):
        compared(*["k ~ bernoulli_logit(a)"] * 2, k=sorted(DATA["k"]))


@pytest.mark.parametrize(
    ("generated", "unit"),
    [
        ("", "`y"),
        (
            "generated quantities { vector[12] log_lik; real replicate = normal_rng(a, 1);"
            " for (n in 1:12) log_lik[n] = normal_lpdf(y[n] | a, 1); }",
            "`log_lik",
        ),
    ],
)
def test_a_stan_program_is_scored_and_compared(generated, unit):
    program = "data { vector[12] y; } parameters { real a; } model { y ~ normal(a, 1); }"
    own = fit_of("y ~ normal(a, 1)", y=[*[0] * 11, 40])
    stan = replace(own, model=compile_stan(program + generated, own.model.data, Limits()))
    (_, row), _ = compare({"A": lambda: own, "B": lambda: stan}, (), Limits())
    assert (row["elpd_diff"], row["se_diff"]) == pytest.approx((0, 0), abs=1e-9)
    *trust, outlier = row["warnings"]
    assert [warning["code"] for warning in trust] == ["unchecked_units"] * bool(generated)
    assert f"{unit}[12]`" in outlier["message"]


def test_a_stan_autoregression_is_refused_unless_it_is_named():
    body = "for (t in 2:12) y[t] ~ normal(0, sqrt(1 + exp(a) * y[t - 1]^2));"
    program = f"data {{ vector[12] y; }} parameters {{ real a; }} model {{ {body} }}"
    model = compile_stan(program, fit_of("").model.data, Limits())
    with pytest.raises(Fault, match="autoregression"):
        units_of(model, (), Limits())
    assert units_of(model, ["y"], Limits()).warnings[0].code == "unchecked_units"
