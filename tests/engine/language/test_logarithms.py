"""Logarithms of probabilities that round to 0 or 1, against the same text in mpmath."""

import mpmath as mp
import numpy as np
import pytest
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.folding.rewrite import fold
from tilewalk_engine.graph.gradient.reverse import value_and_gradient
from tilewalk_engine.graph.node import building, in_order
from tilewalk_engine.graph.numpy_reader import evaluate

from tests.engine.fitting import assert_right, fit
from tests.engine.gradient import precise
from tests.engine.language.models import build

WIDE, POSITIVE, NARROW = (
    [-900, -40, -1, 0, 0.3, 40, 900],
    [1e-30, 0.3, 40, 900],
    [-40, 0, 9, 40],
)
C, GUESS = 0.3, np.array([0.25, 1 / 3])
FORMS = {
    "expit(x)": WIDE,
    "clip(expit(x), 0, 1)": WIDE,
    "(1 + erf(x)) / 2": [-9, 0, 9],
    "1 - expit(2 * x)": WIDE,
    "1 / (1 + exp(-x))": WIDE,
    "exp(x) / (1 + exp(x))": WIDE,
    "(1 + exp(x)) ** -1": WIDE,
    "0.5 + tanh(x / 2) / 2": WIDE,
    "1 - exp(-x)": POSITIVE,
    "-expm1(-x)": POSITIVE,
    "exp(-x)": POSITIVE,
    "1 - exp(-exp(x))": [-900, -40, 0, 4, 7],
    "1 - exp(-c * exp(x))": [-900, -40, 0, 4, 7],
    "exp(-exp(-x))": [-7, 0, 40, 900],
    "0.5 * (1 + erf(x / 2**0.5))": NARROW,
    "0.5 + 0.5 * erf(x)": NARROW,
    "erfc(-x) / 2": NARROW,
    "1 - 0.5 * erfc(x)": NARROW,
    "erf(x)": [1e-30, 0.3, 40],
    "exp(logcdf(normal(0, 1), x))": NARROW,
    "exp(logsf(weibull(2, 1), x))": [1e-30, 0.3, 40],
    "c + (1 - c) * expit(x)": WIDE,
    "0.25 + 0.75 / (1 + exp(-x))": WIDE,
    "guess + (1 - guess) * expit(x)": WIDE,
    "c + (1 - c) * 0.5 * (1 + erf(x))": NARROW,
    "expit(c) + (1 - expit(c)) * expit(x * ones(2))": WIDE,
    "1 - (1 - c) * exp(-x)": POSITIVE,
    "c * expit(x)": WIDE,
    "expit(x) * expit(x + c)": WIDE,
    "1 - (1 - expit(x)) * (1 - expit(c * x))": WIDE,
    "c * expit(x) + (1 - c) * expit(2 * x)": WIDE,
    "expit(x) ** 3": WIDE,
    "1 - (1 - expit(x)) ** 2.5": [-600, -40, 0, 40, 900],
    "1 - (1 - x) ** 5000.5": [1e-30, 1e-4, 0.2],
    "sqrt(expit(x))": [-900, 0, 40, 600],
    "prod(expit(x + guess))": [-900, 0, 40, 600],
    "x**4 / (x**4 + c)": [1e-20, 1, 1e20],
    "c + (1 - c) * x**2.5 / (x**2.5 + c)": [1e-20, 1, 1e20],
    "c + (1 - c) / (1 + (c / x) ** 2.5)": [1e-20, 1, 1e20],
    "1 / (1 + 10 ** -x)": [-400, 0, 20, 400],
    "diff(concatenate([[0], expit([-1, c] - x * ones(2)), [1]]))": [-40, 0.1, 40],
    "expit(x + 1) - expit(x - c)": WIDE,
    "0.5 * (erf(x + 1) - erf(x - c))": NARROW,
    "exp(x) / (exp(c * x) + exp(x))": WIDE,
    "where(guess > 0.3, expit(x), 1 - exp(-abs(x) - 1))": [-900, -40, 1, 40, 900],
    "expit(x + guess)[[1, 0, 1]]": WIDE,
    "concatenate([expit(x + guess), [c]])[:, None]": WIDE,
}


def exact(text, x):
    """The value and its slope in x, with digits enough for 1 - exp(-2100)."""
    values = {"c": mp.mpf(C), "guess": precise.numbers(GUESS)}
    with mp.workdps(1050):
        step = mp.mpf(abs(x) or 1) / 10**25
        at, ahead = (
            precise.total(f"target += {text}", values | {"x": x + shift})
            for shift in (0 * step, step)
        )
        return float(at), float((ahead - at) / step)


@pytest.mark.parametrize(
    "form",  # mpmath takes a second over the normal's far tails
    [
        pytest.param(f, marks=[pytest.mark.long] * (FORMS[f] is NARROW or f == "erf(x)"))
        for f in FORMS
    ],
)
def test_both_logarithms_and_their_slopes_keep_their_digits(form):
    points = np.array([FORMS[form], np.full(len(FORMS[form]), C)], float)
    unit = np.where(points[0] > 0, np.minimum(points[0], 1), 1)  # a tiny x moves by its own size
    for text, count in (f"log({form})", 1), (f"log(1 - ({form}))", 0):
        expected = np.transpose([exact(text, x) for x in FORMS[form]])
        for written in text, f"logpdf(bernoulli({form}), {count})":
            model = build(f"param x\nparam c ~ normal(0, 1)\ntarget += {written}", guess=GUESS)
            with building():
                value, (gradient,) = value_and_gradient(model.totals[1], [model.position])
            found, slopes = evaluate([value, gradient], {model.position: points})
            np.testing.assert_allclose(found, expected[0], 1e-10, 1e-13, err_msg=written)
            np.testing.assert_allclose(
                slopes[0] * unit, expected[1] * unit, 1e-8, 1e-13, err_msg=written
            )


def test_signs_and_infinities_mean_what_they_did(compute):
    cases = {
        "log((1 - exp(x)) * -expit(x))": np.log((np.e**2 - 1) / (1 + np.e**-2)),
        "log(1 - exp(x))": np.nan,
        "log((1 - x * x) ** (2 + 0 * x))": np.log(9),
        "log((1 - x * x) ** (1.5 + 0 * x))": np.nan,
        "log(1 - expit(400 * x) + 1e-20)": np.log(1e-20),
        "log(exp(400 * x) / sum(exp([401, 400] * x)))": -np.log1p(np.e**2),
        "log(0 * expit(x))": -np.inf,
        "log(exp(-inf * x) + exp(-inf * x * x))": -np.inf,
        "log(exp(-400 * x) * 0.5 + exp(-401 * x) + exp(-2e3 * x))": -800 + np.log(0.5 + np.e**-2),
        "logpdf(binomial(3, 0.9 * expit(-inf * x)), 0)": 0,
        "logpdf(binomial(3, x * expit(x)), 3)": -np.inf,
        "logpdf(nbinom(2, 1 - expit(20 * x)), 0)": -80,
        "logpdf(nbinom(2, exp(-400 * x)), 0)": -1600,
        "logsf(nbinom(2, x - 2), 0)": -np.inf,
        "logpdf(poisson(exp(-400 * x)), 1)": -800,
        "logpdf(beta(1, 2 * (1 - expit(20 * x))), 0.5)": np.log(4) - 40,
        "logpdf(mixture([expit(30 * x), 1 - expit(30 * x)], [poisson(0), poisson(1)]), 1)": -61,
    }
    for (case, expected), found in zip(cases.items(), compute(cases, {"x": [2]}), strict=True):
        np.testing.assert_allclose(found[0], expected, 1e-12, err_msg=case)


@pytest.mark.parametrize(
    "line",
    ["k ~ binomial(n, expit(a))", "k ~ binomial(n, 1 - exp(-exp(a)))", "k ~ poisson(exp(a) * n)"],
)
def test_a_shared_probability_still_folds(line):
    model = build(f"param a\n{line}", k=np.arange(500) % 3, n=np.arange(500) + 2)
    folded, points = fold(model.density, Limits()), {model.position: np.array([[-3.0, 0, 5]])}
    assert max(node.size for node in in_order([folded])) < 10
    np.testing.assert_allclose(*evaluate([folded, model.density], points), 1e-12)


def test_a_parameter_stays_in_the_graph():
    model = build("param s in (0, inf)\ntarget += log(s)")
    assert evaluate([model.totals[1]], {model.parameters[0].value: np.array([np.e])})[0] == 1


def test_an_outlier_of_a_saturated_link_is_no_wall():
    data = {"x": [-1, 1, 40], "k": [40, 360, 0], "n": [400, 400, 1]}
    result = fit("param b ~ normal(0, 5)\nk ~ binomial(n, expit(b * x))", data)
    assert_right(result, {"b": (1.7374, 0.09915)})
    data = {"d": [1, 1, 60], "k": [330, 320, 9], "n": [500, 500, 10]}
    result = fit("param r ~ exponential(0.1)\nk ~ binomial(n, 1 - exp(-r * d))", data)
    assert_right(result, {"r": (0.95141, 0.03871)})
