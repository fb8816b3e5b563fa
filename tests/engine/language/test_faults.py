"""Each fault has its code, line, column and fix. In these models, `§` marks the place."""

import pytest

from tests.engine.language.models import build, fault, faults

DATA = {"x": [1, 2, 3], "y": [0.5, -1, 2], "pair": [1, 2], "site": ["1", "b", "c"]}

# A statement that follows `param a` and `param v[3]`, its fault's code, and words of the message.
FAULTS = [
    ("y ~ normal(a * §xx, 1)", "unknown_name", "Did you mean `x`"),
    ("y ~ normal(§zzzz, 1)", "unknown_name", "give it in the data"),
    ("y ~ normal(a, §gamma)", "unknown_name", "`param gamma`"),
    ("y ~ §Normal(a, 1)", "unknown_function", "Did you mean `normal`"),
    ("b = §ln(a)", "unknown_function", "Write `log(x)`"),
    ("b = §median(x)", "unknown_function", "give it in the data"),
    ("b = §np.dot(v, x)", "unsupported", "`a @ b`"),
    ("b = §np.pi", "unsupported", "`pi` alone"),
    ("target += §normal_lccdf(y, a, 1)", "unknown_function", "`logsf(normal(...), x)`"),
    ("b = §a(x + 1)", "unknown_function", "write `*`"),
    ("b = a §^ 2", "unsupported", "Write `**`"),
    ("b = (a + 1) §^ 2 + unknown", "unsupported", "Write `**`"),
    ("b = a * x §+ pair", "shapes", "(3,) and (2,)"),
    ("é = (1 +  # ünïcode\n   x §* pair)", "shapes", "(3,) and (2,)"),
    ("b = ('é' == site) §* pair", "shapes", "(3,) and (2,)"),
    ("y ~ §normal(v, pair)", "shapes", "(3,) and (2,)"),
    ("§pair ~ normal(v, 1)", "shapes", "(2,) and (3,)"),
    ("§y ~ normal(v[:, None], 1)", "enlarged", "(3,), but the distribution has (3, 1)"),
    ("b = 2 * §v[3]", "index", "Indices count from 0"),
    ("b = §v[x]", "index", "Subtract 1"),
    ("b = §v[-4]", "index", "out of range for a length of 3"),
    ("b = §a[0]", "index", "a single number"),
    ("b = §v[::0]", "index", "step cannot be 0"),
    ("b = §v[y]", "not_whole", "0.5"),
    ("b = §v[a]", "not_constant", "cannot depend on parameters"),
    ("b = §y[v > 0]", "mask", "where("),
    ("b = §y[pair > 0]", "shapes", "(2,)"),
    ("b = a > 0 §& a > 1", "not_boolean", "(a > 0) & (b > 0)"),
    ("b = (§v > 0) and (a > 1)", "shapes", "&"),
    ("b = 1 if §v else 2", "shapes", "where("),
    ("§y ~ lognormal(a, 1)", "outside_support", "`y[1]` is -1"),
    ("§y ~ poisson(exp(a))", "outside_support", "whole number"),
    ("§x - 1 ~ gamma(exp(a), 1)", "outside_support", "`(x - 1)[0]` is 0"),
    ("§x / 3 ~ beta(1, exp(a))", "outside_support", "must be below 1"),
    ("§x ~ bernoulli_logit(a)", "outside_support", "`x[1]` is 2"),
    ("§x ~ binomial_logit(2, a)", "outside_support", "`x[2]` is 3"),
    ("§x ~ uniform(a, 2.5)", "outside_support", "`x[2]` is 3"),
    ("§log(y) ~ normal(a, 1)", "outside_support", "`log(y)[1]` is nan"),
    ("§x ~ normal(a, y)", "outside_support", "`sigma[1]` is -1"),
    ("§target += log(y)", "not_finite", "nan"),
    ("§param k ~ poisson(3)", "discrete_prior", "continuous"),
    ("§x ~ binomial(a, 0.5)", "discrete_argument", "`floor(a)`"),
    ("§x[0] ~ binomial_logit(v[1], a)", "discrete_argument", "`floor(v)`"),
    ("§y ~ mixture(v, normal(x, 1))", "free_weights", "in simplex"),
    ("§a ~ bernoulli(0.5)", "discrete_prior", "continuous"),
    ("§param b", "unused_parameter", "give it a prior"),
    ("§param b in (0, inf)\nderived c = b", "unused_parameter", "`b`"),
    ("§param b[3]\ntarget += b[:2]", "unused_parameter", "`b[2]`"),
    ("§param b in (2, 1)", "bounds", "lower bound comes first"),
    ("§param b in (-2, -1) ~ gamma(1, 1)", "bounds", "support"),
    ("param b in §(1, 2, 3)", "bounds", "(LOW, HIGH)"),
    ("§param b ~ normal(x, 1)", "shapes", "`b[3]`"),
    ("§param b[x]", "shapes", "len("),
    ("§param b[-1]", "shapes", "negative"),
    ("param b§, c", "syntax", "one parameter a line"),
    ("param b ~ §normal(0, 1) in (0, 1)", "syntax", "in that order"),
    ("param §lambda", "name", "`lambda_`"),
    ("§param a", "redeclared", "line 1"),
    ("§a = 2", "redeclared", "line 1"),
    ("b = x\n§x = 2 * x", "data_assigned", "another name"),
    ("§a += 1", "syntax", "`a = a + (...)`"),
    ("§target -= a", "syntax", "`target += -(...)`"),
    ("b = 1§; c = 2", "syntax", "own line"),
    ("§a + 1", "syntax", "not a statement"),
    ("b = exp§(a\nc = 1", "syntax", "Add the `)`"),
    ("b = exp(a§]", "syntax", "brackets"),
    ("b = §2 x", "syntax", "`*`"),
    ("b =§", "syntax", "missing"),
    ("b = §\x00", "syntax", "UTF-8"),
    ("y ~ §a", "distribution", "normal(mu, sigma)"),
    ("b = 1 + §normal(0, 1)", "distribution", "logpdf"),
    ("y ~ §normal(a)", "arguments", "normal(mu, sigma)"),
    ("y ~ §normal(loc=a, scale=1)", "arguments", "normal(mu, sigma)"),
    ("b = §sum(v, axis=0, axis=1)", "arguments", "twice"),
    ("b = §max(v, 0)", "arguments", "maximum(a, b)"),
    ("b = §sum(v, axis=1)", "axis", "no axis 1"),
    ("b = §min(v[:0])", "empty", "empty"),
    ("b = v §@ pair", "shapes", "(3,) and (2,)"),
    ("b = §reshape(v, (2, 2))", "shapes", "(2, 2)"),
    ("b = §concatenate([a, v])", "shapes", "`[x]`"),
    ("b = §interp(1, y, v)", "argument", "increase"),
    ("b = a * §site", "text", "`site[1]` is 'b'"),
    ("§site ~ normal(a, 1)", "text", "`site[1]` is 'b'"),
    ("b = §site < 'b'", "text", "`site[1]` is 'b'"),
    ("b = §levels(x)", "argument", "max(x) + 1"),
    ("pair ~ §multi_normal(a, [[1, 2], [2, 1]])", "covariance", "positive definite"),
    ("pair ~ §multi_normal(a, [[1, 0.5], [0, 1]])", "covariance", "symmetric"),
    ("pair ~ §multi_normal(a, pair)", "shapes", "diag(v)"),
    ("§import numpy as np", "python", "never run"),
    ("§class Model:\n    a = 1", "python", "`param NAME`"),
    ("§print(a)", "python", "never run"),
    ("b = §np.exp(a)", "unsupported", "`exp(x)`"),
    ("b = §v.T", "unsupported", "`transpose`"),
    ("b = §().__class__", "unsupported", "no modules or methods"),
    ("b = §eval('1')", "unknown_function", "not a function"),
    ("b = §[t for t in x]", "unsupported", "whole arrays"),
    ("b = §lambda: 1", "unsupported", "`lambda_`"),
    ("b = §f'{a}'", "unsupported", "never run"),
    ("b = exp(§*v)", "unsupported", "never run"),
]


@pytest.mark.parametrize(("statement", "code", "words"), FAULTS)
def test_a_fault_has_its_place_and_its_fix(statement, code, words):
    marked = f"param a ~ normal(0, 1)\nparam v[3] ~ normal(0, 1)\n{statement}"
    before = marked[: marked.index("§")].split("\n")
    found = fault(marked.replace("§", ""), **DATA)
    assert (found.code, found.line, found.column) == (code, len(before), len(before[-1]) + 1)
    assert words in found.message


def test_a_model_is_never_run(tmp_path):
    trace = tmp_path / "trace"
    for call in [f"open({str(trace)!r}, 'w')", f"__import__('os').mkdir({str(trace)!r})"]:
        for form in ["{}", "b = {}", "param b[{}]", "target += {}", "1 ~ normal({}, 1)"]:
            assert fault("param a in (0, 1)\n" + form.format(call)).line == 2
    assert not trace.exists()


@pytest.mark.parametrize("text", ["", "# nothing\n", "b = 1", "param a[0]"])
def test_a_model_needs_a_parameter(text):
    found = fault(text)
    assert (found.code, found.line, found.column) == ("no_parameters", 1, 1)


def test_all_faults_are_gathered_but_not_their_consequences():
    text = "param a ~ gauss(0, 1)\nb = a + 1\ny == 1 ~ coin(0.5)\n"
    text += "y ~ normal(nope, b)\nc = y ^ 2\nd = y[9]"
    assert [found.line for found in faults(text, **DATA)] == [1, 3, 4, 5, 6]
    assert len(faults("nonsense\n" * 100)) == 20


@pytest.mark.parametrize(
    ("statement", "codes"),
    [
        ("param x in (0, 1)", ["hidden_data"]),
        ("x = 1\nx = 2", ["hidden_data"]),
        ("b = y[flag]", ["index_or_mask"]),
        ("b = y[flag == 1] + [1, 2][flag][0]", []),
        ("b = site == 'north'", ["unknown_label"]),
        ("param b in (0, inf) ~ normal(a, 1)", ["cut_prior"]),
        ("param b in (0, inf)\nb ~ normal(a, 1)", ["cut_prior"]),
        ("param b in (0, inf) ~ normal(0, 1)", []),
        ("0 ~ gamma(1, exp(a))", []),
        ("y ~ normal(a, 1)\ny ~ normal(a, 2)", ["counted_again"]),
        ("y[:1] ~ normal(a, 1)\ny[1:] ~ normal(a, 2)", []),
        ("0 ~ normal(a, 1)\n0 ~ normal(a, 2)", []),
        ("for i in range(3):\n  y ~ normal(a * x[i], 1)", ["counted_again"]),
        ("for i in range(3):\n  y[i] ~ normal(a * x, 1)", ["counted_again"]),
        ("for i in range(3):\n  for j in range(2):\n    y[i] ~ normal(a, 1)", ["counted_again"]),
        ("for i in range(3):\n  for j in range(1):\n    y[i] ~ normal(a, 1)", []),
        ("for i in range(3):\n  y[i] ~ normal(a * x[i], 1)", []),
        ("for i in range(3):\n  y - a * x[i] ~ normal(0, 1)", []),
        ("param b in (0, inf) ~ lognormal(a, 1)", []),
        ("param b in (0, inf)\nb ~ lognormal(a, 1)", []),
        ("param b in (a, a + 1) ~ uniform(a, a + 1)", []),
    ],
)
def test_warnings(statement, codes):
    text = f"param a ~ normal(0, 1)\n1 ~ normal(a, 1)\n{statement}"
    warnings = build(text, flag=[0, 1, 1], **DATA).warnings
    assert [warning.code for warning in warnings] == codes
    assert all(warning.message.startswith("Line ") for warning in warnings)


@pytest.mark.parametrize(
    ("statement", "codes"),
    [
        ("loglike = -sum((y - a)**2)", ["no_likelihood"]),
        ("y = normal(a, 1)", ["unused_distribution", "no_likelihood"]),
        ("param b[len(y)] ~ normal(a, 1)", ["no_likelihood"]),
        ("param b[3] ~ normal(y, 1)", []),
        ("x ~ normal(a, 1)\ntarget = -sum((y - a)**2)", ["ignored_target"]),
        ("target = a * x\ny ~ normal(target, 1)", []),
        ("target = 0\ntarget += -sum((y - a)**2)", []),
    ],
)
def test_a_likelihood_that_is_never_added_draws_a_warning(statement, codes):
    warnings = build(f"param a ~ normal(0, 1)\n{statement}", **DATA).warnings
    assert [warning.code for warning in warnings] == codes


def test_a_prior_without_data_draws_no_warning():
    assert not build("param a ~ normal(0, 1)").warnings
