"""Categories, their counts, censoring and extra zeros: densities, tails, replicates and faults."""

import numpy as np
import pytest
from scipy import special, stats
from tilewalk_engine.common.faults import Refusal
from tilewalk_engine.graph.node import in_order
from tilewalk_engine.graph.numpy_reader import evaluate

from tests.engine.language.models import build, fault
from tests.engine.language.references import (
    DISCRETE,
    LEAST_P_VALUE,
    RARE,
    assert_agrees,
    example,
    follows,
)
from tests.engine.language.test_predictive import ask, at

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

P, CUTS, COUNTS = np.array([0.1, 0.2, 0.3, 0.4]), np.array([-1, 0.5, 2]), np.arange(60)
POISSON = stats.poisson.pmf(COUNTS, 2.5)


def known(expression, **data):
    return build(f"param a in (0, 1)\nresult = {expression}", **data).named["result"].value


def replicates(written, y, draws=3000, **data):
    model = build(f"param a in (0, 1)\ny ~ {written}", y=y, **data)
    return np.array(ask(model, at(0.5), draws=draws)["variables"]["y"]["replicates"], float)


def has_shares(drawn, masses):
    seen = np.bincount(np.ravel(drawn).astype(int), minlength=len(masses))
    tests = (stats.binomtest(k, seen.sum(), p) for k, p in zip(seen, masses, strict=True))
    return min(test.pvalue for test in tests) > LEAST_P_VALUE / 10


@pytest.mark.parametrize("name", RARE)
def test_a_rare_family_agrees_with_scipy(name):
    written, reference = example(name)
    x = reference.ppf([0.02, 0.5, 0.9])
    density = reference.logpmf if name in DISCRETE else reference.logpdf
    found = known(f"[logpdf({written}, x), logcdf({written}, x), logsf({written}, x)] + 0", x=x)
    assert_agrees(found, [density(x), reference.logcdf(x), reference.logsf(x)], floor=1e-14)
    below = int((replicates(written, x[1]) <= x[1]).sum())
    assert stats.binomtest(below, 3000, reference.cdf(x[1])).pvalue > LEAST_P_VALUE


MASSES = {
    "categorical(p)": P,
    "categorical_logit(log(p) + 800)": P,
    "ordered_logistic(0.3, cuts)": np.diff([0, *special.expit(CUTS - 0.3), 1]),
    "ordered_probit(0.3, cuts)": np.diff([0, *special.ndtr(CUTS - 0.3), 1]),
    "mixture([0.3, 0.7], categorical([p, p[::-1]]))": 0.3 * P + 0.7 * P[::-1],
    "truncated(categorical([0.9997, 1e-4, 2e-4, 0]), 1, 2)": np.array([0, 1, 2]) / 3,
    "truncated(beta_binomial(3, 1e-4, 1), 2)": [0, 0, 3 / 5.0001, 2.0001 / 5.0001],
    "censored(categorical(p), high=2)": [0.1, 0.2, 0.7],
    "censored(poisson(2.5), 1, 4)": [0, sum(POISSON[:2]), *POISSON[2:4], sum(POISSON[4:])],
    "zero_inflated(0.2, poisson(2.5))": 0.8 * POISSON + 0.2 * (COUNTS == 0),
    "hurdle(0.2, poisson(2.5))": [0.2, *(0.8 * POISSON[1:] / sum(POISSON[1:]))],
    "hurdle(0.2, binomial(2, 1e-9))": [0.2, 0.8 * (1 - 5e-10), 4e-10],
}


@pytest.mark.parametrize(("written", "masses"), MASSES.items(), ids=list(MASSES))
def test_masses_tails_and_replicates_agree(written, masses):
    masses, data = np.array([0, *masses, 0]), {"p": P, "cuts": CUTS}
    k = np.arange(-1, min(len(masses) - 1, 12))
    text = f"exp([logpdf({written}, k), logcdf({written}, k), logsf({written}, k)])"
    expected = np.array([masses, np.cumsum(masses), np.cumsum(masses[::-1])[::-1] - masses])
    assert_agrees(known(text, k=k, **data), expected[:, : len(k)], floor=1e-15)
    drawn = replicates(written, np.argmax(masses) - 1, **data)
    assert has_shares(drawn, masses[1:])


def test_each_row_has_its_own_categories_however_far_out(compute):
    eta, y = np.array([[-900.0, 0.2], [0, 1], [40, -3]]), np.array([2, 0, 1])
    table = eta[:, None] * [[1], [0], [-1], [0.5]]
    logits, floating, logistic, probit = compute(
        [
            "logpdf(categorical(softmax(table)), y) + logpdf(categorical_logit(table), y)",
            "logpdf(categorical_logit(table), y + 0 * eta)",
            "logpdf(ordered_logistic(eta, cuts), y)",
            "logpdf(ordered_probit(eta, cuts), y)",
        ],
        {"eta": eta, "table": table},
        y=y,
        cuts=CUTS,
    )
    expected = special.log_softmax(table, 1)[np.arange(3), y]
    assert_agrees(logits, 2 * expected)
    assert_agrees(floating, expected)
    assert_agrees(logistic[0, 0], -900.5 + np.log1p(-np.exp(-1.5)))
    assert_agrees(probit[::2, 0], [stats.norm.logsf(900.5), stats.norm.logcdf(-39.5)])


def test_counts_of_categories_keep_their_totals():
    y = np.array([[0, 2, 1, 7], [0, 0, 0, 0], [30, 0, 1, 1]])
    n, data = y.sum(1), {"y": y, "p": P}
    expected = stats.multinomial.logpmf(y, n, P)
    assert_agrees(known("logpdf(multinomial(p), y)", **data), expected, floor=1e-14)
    assert_agrees(known("logpdf(multinomial_logit(log(p)), y)", **data), expected, floor=1e-14)
    assert_agrees(known("logpdf(multinomial(p, 10), y)", **data), [expected[0], -np.inf, -np.inf])
    spread = stats.dirichlet_multinomial.logpmf(y, 3 * P, n)
    assert_agrees(known("logpdf(dirichlet_multinomial(3 * p), y)", **data), spread, floor=1e-14)
    for written, last in {
        "multinomial(p)": stats.binom(10, 0.4),
        "mixture([0.5, 0.5], [multinomial(p), multinomial_logit(log(p))])": stats.binom(10, 0.4),
        "dirichlet_multinomial(3 * p)": stats.betabinom(10, 1.2, 1.8),
    }.items():
        drawn = replicates(written, **data)
        assert (drawn.sum(-1) == n).all()
        assert has_shares(drawn[:, 0, 3], last.pmf(np.arange(11)))


def test_many_categories_are_drawn_in_batches_and_within_the_limit():
    model = build("param a in (0, 1)\ny ~ categorical(eye(300)[y])", y=np.arange(300))
    assert np.all(ask(model, at(0.5), draws=50)["variables"]["y"]["replicates"] == np.arange(300))
    model = build("param a in (0, 1)\ny ~ categorical_logit(zeros(10**5))", y=np.arange(300))
    with pytest.raises(Refusal, match="fewer `draws`"):
        ask(model, at(0.5), draws=1000)


def test_cuts_that_nothing_orders_draw_a_warning():
    text = "param c[2] {} ~ normal(0, 1)\n1 ~ ordered_logistic(0, c)"
    assert [each.code for each in build(text.format("")).warnings] == ["unordered_cuts"]
    assert not build(text.format("in ordered")).warnings
    assert not build(text.format("in ([-1, 0], [0, 1])")).warnings


def test_argmax_is_known_to_jump():
    assert build("param a[2] ~ normal(0, 1)\ntarget += argmax(a)").has_jumps


def test_new_rows_of_counts_need_their_totals():
    text = "param a in (0, 1)\ny ~ multinomial_logit(x[:, None] * [0, a]{})"
    data, new = {"x": [1, 2], "y": [[1, 2], [0, 4]], "n": [3, 4]}, {"x": [1, 2, 3], "n": [5, 6, 7]}
    with pytest.raises(Refusal, match="give the distribution its `n`"):
        ask(build(text.format(""), **data), at(0.5), **new)
    reply = ask(build(text.format(", n"), **data), at(0.5), **new)
    assert (np.sum(reply["variables"]["y"]["replicates"], -1) == [5, 6, 7]).all()


@pytest.mark.parametrize(
    "lines", ["y ~ categorical(p)", "for i in range(3):\n  y[i] ~ categorical_logit(log(p))"]
)
def test_text_names_categories_in_sorted_order(lines):
    model = build(f"param p[levels(y)] in simplex\n{lines}", y=["owl", "cat", "owl"])
    given = {model.parameters[0].value: np.array([[0.2], [0.8]])}
    assert_agrees(evaluate([model.terms[0].elements], given)[0][:, 0], np.log([0.8, 0.2, 0.8]))


def test_censoring_takes_the_tail_at_each_row_s_limit(compute):
    y, high = np.array([0.5, 1, 3, 3, 7]), np.array([9, 2, 3, np.inf, 7])
    written, reference = "censored(gamma(2, rate), 0.5, high)", stats.gamma(2)
    found = compute(
        [f"logpdf({written}, y)", f"logpdf({written}, y + 0 * rate)", f"logcdf({written}, 0.5)"],
        {"rate": np.ones((5, 1))},
        y=y,
        high=high,
    )
    expected = np.where(y == high, reference.logsf(y), reference.logpdf(y))
    expected[0] = reference.logcdf(0.5)
    assert_agrees(np.array(found)[..., 0], [expected, expected, [expected[0]] * 5])
    drawn = replicates("censored(gamma(2, 1), 0.5, high)", y, high=high)
    assert (drawn.min(0) == 0.5).all()
    assert has_shares(drawn[:, 2] == 3, [reference.cdf(3), reference.sf(3)])


def test_only_censored_rows_pay_for_a_tail():
    model = build("param a in (0, 1)\ny ~ censored(gamma(2, a), high=3)", y=[1, 3, 2, 2, 3])
    nodes = in_order([model.density])
    assert [node.size for node in nodes if node.operation == "beta_fraction"] == [2]


@pytest.mark.parametrize("name", ["zero_inflated", "hurdle"])
def test_a_continuous_distribution_gains_a_mass_at_zero(name):
    written, reference, x = f"{name}(0.2, normal(1, 2))", stats.norm(1, 2), np.array([-1, 0, 3])
    found = known(f"exp([logpdf({written}, x), logcdf({written}, x)])", x=x)
    density = np.where(x == 0, 0.2, 0.8 * reference.pdf(x))
    assert_agrees(found, [density, 0.8 * reference.cdf(x) + 0.2 * (x >= 0)])
    kept = 0.2 + 0.8 * reference.sf(0)  # a limit includes the mass that lies on it
    assert_agrees(known(f"exp(logpdf(truncated({written}, 0), 0))"), 0.2 / kept)
    assert_agrees(known(f"exp(logpdf(censored({written}, high=0), 0))"), kept)
    drawn = replicates(f"{name}(0.2, gamma(3, a))", [0, 2])
    assert has_shares(drawn > 0, [0.2, 0.8])
    assert follows(drawn[drawn > 0], stats.gamma(3, 0, 2).cdf)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("y ~ categorical([a, 1 - a])", "`y[1]` is 2, but an observation of `categorical` must be"),
        ("y ~ ordered_probit(a, [0])", "its 2 categories, which count from 0 to 1"),
        ("y ~ categorical(a)", "an element for each category"),
        ("y ~ categorical([0.2, 0.2, 0.2])", "1 in sum"),
        ("param p[3] in (0, 1)\ny ~ categorical(p)", "Declare it `in simplex`"),
        ("y ~ ordered_logistic(a, [1, 0])", "`diff(cuts)[0]` is -1"),
        ("word ~ ordered_logistic(a, [0])", "`codes(word, [...])`. It has 'high' and 'low'"),
        ("word ~ categorical_logit([a, 0, 0])", "has 3 categories, but `word` has 2 labels"),
        ("word ~ poisson(a)", "is text"),
        ("gap ~ categorical([a, 1 - a])", "`gap[1]` is missing"),
        ("y ~ censored(normal(a, 1), high=gap + 5)", "`gap[1]` is missing"),
        ("y ~ multinomial([a, 1 - a], 4)", "`n` in sum"),
        ("derived b = draw(multinomial([a, 1 - a]))", "give it a total `n`"),
        ("y ~ multinomial_logit([a, 0, 0])", "do not broadcast"),
        ("y ~ censored(normal(a, 1), high=1.5)", "`y[1]` is 2, but an observation of `censored`"),
        ("y ~ censored(normal(0, 1), high=a)", "cannot depend on parameters"),
        ("y ~ censored(poisson(a), high=2.5)", "a whole number"),
        ("y - 1 ~ censored(weibull(a, 1), high=2)", "above 0"),
        ("y - 1 ~ zero_inflated(a, beta(a, 2))", "below 1"),
        ("y ~ hurdle(a, discrete_range(-1, 3))", "can be below 0"),
        ("y ~ hurdle(a, censored(normal(0, 1), 0))", "innermost"),
        ("param b ~ censored(normal(0, 1), 0)", "mass on single points"),
        ("target += logsf(beta_neg_binomial(1, 2, 3), a)", "added up count by count"),
    ],
)
def test_faults(line, words):
    data = {"y": [1, 2], "word": ["low", "high"], "gap": [0, None]}
    assert words in fault(f"param a in (0, 1)\n{line}", **data).message
