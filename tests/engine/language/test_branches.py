"""Functions, tuples and conditions: against Python, and where a branch is not taken."""

import numpy as np
import pytest
from scipy import stats
from tilewalk_engine.backends.cpu.lowering import lower
from tilewalk_engine.backends.cpu.target import host
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.gradient.reverse import value_and_gradient
from tilewalk_engine.graph.node import building
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.graph.unrolling import steps_to_unroll
from tilewalk_engine.graph.work import work_of
from tilewalk_engine.model import catalogue, values
from tilewalk_engine.model.prior import improper_parameters

from benchmarks.analyses import damped_random_walk
from tests.engine.language.models import build, fault
from tests.engine.language.references import assert_agrees
from tests.engine.language.test_loops import DATA, START, in_python, predicted

ROWS = "for t in range(7):\n"
NO_SCAN = {
    "defaults": "def f(v, k=2, s=a):\n  return v * k + s\nr = f(b) + f(b, s=x[0]) * f(k=a, v=1)",
    "own names": "v = a\ndef f(x):\n  v = x * 2\n  x[0] = 5\n  return v + x\n"
    "u = b\nr = f(u) + u + v",
    "later names": "def f():\n  return q * 2\nq = a\nr = f()\nq = b\nr = r + f()",
    "hides a function": 'def exp(beta):\n  """It is\n  (not e."""\n  return beta + 1\nr = exp(a)',
    "passed on": "def f(v):\n  return v * a\ndef twice(g, v):\n  return g(g(v))\nr = twice(f, b)",
    "tuples": "def f():\n  return a, b\np, q = f()\np, q = q, p\n(s, t, u) = p\nr = f()[1] * q + t",
    "unpacked into parts": "r = b\nr[0], r[1:] = r[2], r[:2] * a",
    "early returns": "def f(v):\n  if v < 0:\n    return 0\n  if v < 1:\n    v = v * 2\n"
    "    if v > 1:\n      return sqrt(v - 1)\n  return log(v)\nr = [f(a), f(b[0]), f(0.7), f(-1)]",
    "terms in a function": "def f(v):\n  if v < 0:\n    return\n  target += sqrt(v)\n"
    "f(a)\nf(b[1])\nr = a",
    "decided": "if len(x) > 9:\n  r = x[9]\nelif n[0] > 9:\n  r = zeros(4)\nelse:\n  r = b",
    "on data": ROWS + "  if x[t] > 0:\n    r = a * sqrt(x[t])\n  elif t > 4: r = 1\n  else:\n"
    "    r = a\n  target += r * t",
    "guarded index": "r = a\n" + ROWS + "  if t < 6 and x[t + 1] > a:\n    r = r + x[t + 1]",
    "guarded limit": "r = a\n" + ROWS + "  if t < 4:\n    for j in range(n[t]):\n"
    "      target += a * x[j]",
    "guarded slice": "r = a\n" + ROWS + "  if t > 1:\n    target += a * x[t - 2 : t]",
    "counted": "k = 0\nr = a\n" + ROWS + "  if t % 2:\n    r = r + b[k] * x[t]\n    k = k + 1",
    "filled": "r = zeros(7)\n" + ROWS + "  if x[t] > a:\n    r[t] = a\n  else:\n    r[t] = b[0]\n"
    "  r[t] = r[t] + x[t]\n  target += r[t] ** 2",
    "packed": "r = zeros(3)\nk = 0\n" + ROWS + "  if t % 2:\n    r[k] = a * x[t]\n    k = k + 1",
    "scratch": "v = zeros(3)\nr = a\n" + ROWS + "  for k in range(3):\n    v[k] = b[k] * x[t]\n"
    "  target += logsumexp(v)",
    "chained indices": "r = zeros((7, 3))\n" + ROWS + "  r[t][1:] = b[:2] * m[t][0]\n"
    "  for k in range(3):\n    r[t][k] = r[t][k] + m[t][k] * a",
    "continued": "r = a\n" + ROWS + "  if x[t] < 0:\n    continue\n  r = r + log(x[t]) * a",
    "broken on data": "r = a\n" + ROWS + "  if t == 3:\n    break\n  target += b[t] * a\nr = r * t",
    "choices": "r = [sqrt(a) if a > 0 else 0, not a > 0, a > 0 or b[0] > 0, 1 if n[0] else 2]",
}
SCANS = {
    "a carried tuple": "s = a, b\n" + ROWS + "  p, q = s\n  s = q[0] * p, q + p\nr = s[1]",
    "broken": "r = 0\n" + ROWS + "  r = r * a + x[t]\n  if r > 0.5:\n    break\nr = r + t",
    "returned from a loop": "def f(v):\n  for t in range(7):\n    for k in range(2):\n"
    "      if x[t] > v + k:\n        return t, x[t] * v\n  return -1, v\np, q = f(a)\nr = p + q",
    "a loop in a call in a loop": "def f(v):\n  for k in range(3):\n    v = sin(v) + b[k]\n"
    "  return v\nr = a\n" + ROWS + "  if x[t] > 0:\n    r = f(r)",
    "a loop in a branch": "r = b\nif a > 0:\n  for t in range(3):\n    r[t] = r[t - 1] * log(a)\n"
    "    target += r[t]",
}
PROGRAMS = NO_SCAN | SCANS
POINTS = np.random.default_rng(1).normal(size=(4, 12))


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_does_what_python_does_and_has_its_slope(name):
    model = build(f"{START}{PROGRAMS[name]}\nderived out = r", **DATA)
    with building():
        total = arrays.total(model.derived[0].value) + model.totals[1]
        _, (slope,) = value_and_gradient(total, [model.position])
    outputs = [model.derived[0].value, model.density, slope]
    out, density, slopes = evaluate(outputs, {model.position: POINTS})

    def summed(point):
        return sum(map(np.sum, in_python(PROGRAMS[name], point)))

    for walker, point in enumerate(POINTS.T):
        expected, target = in_python(PROGRAMS[name], point)
        assert_agrees(out[..., walker % out.shape[-1]], expected, floor=1e-13)
        assert_agrees(density[1, walker], target, floor=1e-13)
    for point, found in zip(POINTS.T[:3], slopes.T, strict=False):
        differences = [(summed(point + h) - summed(point - h)) / 2e-6 for h in 1e-6 * np.eye(4)]
        assert found == pytest.approx(differences, abs=1e-6)
    assert np.isfinite(slopes).all()
    assert bool(steps_to_unroll(total)) == (name in SCANS)


TWO_KINDS = """param mu ~ normal(0, 1)
for i in range(len(y)):
    if isnan(y[i]):
        continue
    if y[i] > 0:
        y[i] ~ lognormal(mu * x[i], 1)
    else:
        y[i] ~ normal(mu, 2)
"""


def test_rows_that_the_data_picks_are_observations_of_their_own(read):
    model = build(TWO_KINDS, y=[2, None, -1, 3], x=[1, 2, None, 4])
    (density,) = read([model.density], {model.position: np.array([[0.3]])})
    expected = stats.lognorm(1, scale=np.exp([0.3, 1.2])).logpdf([2, 3]).sum()
    assert_agrees(density[1, 0], expected + stats.norm(0.3, 2).logpdf(-1))
    assert not model.has_jumps
    assert not model.warnings
    reply = predicted(TWO_KINDS, {"y": [2, None, -1, 3], "x": [1, 2, None, 4]})
    assert [each["observed"] for each in reply["variables"].values()] == [[2, 3], [-1]]
    assert "`x[2]` is missing" in fault(TWO_KINDS, y=[2, None, 1], x=[1, 2, None]).message


def test_a_condition_on_data_compiles_once_and_costs_what_masks_do():
    masks = (
        "param mu ~ normal(0, 1)\ny[y > 0] ~ lognormal(mu * x[y > 0], 1)\ny[y <= 0] ~ normal(mu, 2)"
    )
    small, large = ({"y": np.sin(np.arange(n)), "x": np.ones(n)} for n in (100, 10_000))
    models = [build(TWO_KINDS, **data) for data in (small, large)]
    assert len({lower([m.position], [m.density], host(), 8).text for m in models}) == 1
    assert work_of(models[1].density) <= work_of(build(masks, **large).density)


def test_a_prior_that_the_data_picks_is_proper():
    text = "param v[3]\nfor i in range(3):\n  if x[i]:\n    v[i] ~ normal(0, 1)\n  else:\n"
    assert not improper_parameters(build(text + "    v[i] ~ cauchy(0, 1)", x=[1, 0, 1]))


def test_a_branch_not_taken_rejects_nothing_and_is_a_jump(read):
    model = build("param a\nif a > 0:\n  y ~ lognormal(0, a)\nelse:\n  y ~ normal(a, 1)", y=[-1, 2])
    (density,) = read([model.density], {model.position: np.array([[-0.5, 0.5]])})
    assert_agrees(density[1], [stats.norm(-0.5).logpdf([-1, 2]).sum(), -np.inf])
    assert model.has_jumps
    assert build("param a\nif a:\n  target += -a * a").has_jumps
    counted = "param a\nk = 0\nfor t in range(3):\n  if k < 2:\n    target += -a * a\n  k = k + 1"
    assert not build(counted).has_jumps


@pytest.mark.parametrize(
    "text",
    [
        "if a > 0:\n  target += x[7]",
        ROWS + "  if a > 0:\n    target += x[t + 1]",
        ROWS + "  target += x[7] if a > 0 else 0",
        "if a > 0:\n  for t in range(8):\n    target += x[t]",
    ],
)
def test_a_bad_index_that_only_some_parameters_reach_is_nan_there(text):
    model = build(START + text, **DATA)
    (density,) = evaluate([model.density], {model.position: np.array([[-1.0, 1.0]] * 4)})
    assert_agrees(density[1], [0, np.nan])
    (warning,) = (each for each in model.warnings if each.code == "index_in_branch")
    assert "index 7 is out of range" in warning.message


def test_each_call_keeps_its_own_summaries_and_observations_at_new_data():
    text = """param a
def centred(v):
    return v - mean(v)
def observe(v, mu):
    v ~ normal(mu, 1e-9)
def line():
    return a * centred(x)
p, q = line(), a * centred(2 * x)
observe(y, p)
observe(z, a)
"""
    reply = predicted(text, {"x": [0, 1, 2], "y": [7, 8, 9], "z": [1]}, {"x": [3, 5, 7]})
    assert {name: v[0] for name, v in reply["values"].items()} == {"p": [1, 2, 3], "q": [2, 4, 6]}
    assert {name: v["observed"] for name, v in reply["variables"].items()} == {"y": None, "z": [1]}


def test_an_observation_in_a_function_is_named_as_its_caller_wrote_it():
    text = "param a\ndef f(x):\n  log(x) ~ normal(a, 1)\ndef g(v):\n  f(v[1:])\n"
    reply = predicted(text + "f(y + 1)\n" + "g(y)\n" * 3, {"y": [1, 2]})
    suffixes = ["", " (line 3)", " (line 3, call 2)"]
    assert list(reply["variables"]) == ["log((y + 1))", *(f"log(y[1:]){s}" for s in suffixes)]


def test_a_function_of_the_catalogue_calls_one_of_the_models(monkeypatch):
    def ends(f, low, high, *args, scale=1):
        return scale * (values.function(f)(high, *args) - values.function(f)(low, *args))

    monkeypatch.setitem(catalogue.CALLABLE, "ends", ends)
    text = f"{START}def f(t, v):\n  for k in range(3):\n    t = t * v[k]\n  return t\nr = "
    model = build(text + "ends(f, 1, a, b, scale=2)")
    (found,) = evaluate([model.named["r"]], {model.position: POINTS})
    assert_agrees(found, 2 * (POINTS[0] - 1) * POINTS[1:].prod(axis=0), floor=1e-13)
    assert "is given 1 values" in fault(text + "ends(f, 0, 1)").message
    assert "with `def`" in fault(text + "ends(a, 0, 1)").message
    text = f"{START}def f(t):\n  target += t\n  return t\nr = ends(f, 0, 1)"
    assert "cannot add to the log density" in fault(text).message


def test_drop_missing_sees_the_data_that_a_function_reads():
    text = "param a\ndef f(z):\n  return z * x\ny ~ normal(f(a), 1)"
    model = build(text, drop_missing=True, x=[1, None, 3], y=[1, 2, 3], z=[None, 1, 1])
    assert model.data["y"].values.tolist() == [1, 3]


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("def f(v):\n  return f(v)\nr = f(a)", 4, "calls itself"),
        ("def f(v):\n  return g(v)\ndef g(v):\n  return f(v)\nr = f(a)", 6, "calls itself"),
        (
            "def f(v):\n  return v + x\ndef g():\n  return f(b)\nr = g()",
            4,
            "line 6. This is in `g`",
        ),
        ("def f(v):\n  for t in range(8):\n    v = x[t]\n  return v\nr = f(a)", 5, "on line 7"),
        ("def f(v, k=1):\n  return v\nr = f()", 5, "`f(v, k=...)`"),
        ("def f(v):\n  if v > 0:\n    return v\nr = f(a)", 3, "can end with no value"),
        ("def f(v):\n  return v\nr = f + 1", 5, "is a function"),
        ("def f(v):\n  return v\nf = 1", 5, "already declared"),
        ("def f(v, v):\n  return v", 3, "two arguments"),
        ("def f(k=1, v):\n  return v", 3, "defaults last"),
        ("q = b\ndef f():\n  q[0] = 1\nf()", 5, "pass it as an argument"),
        ("def f():\n  param c\nf()", 4, "in a function"),
        ("def f():\n  def g():\n    return 1\nr = f()", 4, "inside another block"),
        ("r = k9(a)\ndef k9(v):\n  return v", 3, "above its use"),
        ("exp(a)", 3, "not used"),
        ("def f(v):\n  return -v * v\nf(a)", 5, "not used"),
        ("def f(v):\n  q = -v * v\nr = x[f(a)]", 5, "gives no value"),
        (ROWS + "  if t == 0:\n    q = a\n  else:\n    q = q * a", 7, "a first value"),
        ("return a", 3, "outside any function"),
        ("if a > 0:\n  break", 4, "outside any loop"),
        ("p, q = b", 3, "has 3 values"),
        ("p, q = a", 3, "a single number"),
        ("if b > 0:\n  q = 1", 3, "`where(condition, a, b)`"),
        ("if a = 0:\n  q = 1", 3, "`==`"),
        ("if a > 0:\n  q = 1\nelse if a < 0:\n  q = 2", 5, "`elif CONDITION:`"),
        ("else:\n  q = 1", 3, "follows no `if`"),
        ("if a > 0:\n  q = 1\nr = q", 5, "only one branch"),
        ("if a > 0:\n  q = 1\nelse:\n  q = b\nr = q", 7, "() from one branch and (3,)"),
        ("if a > 0:\n  derived q = 1", 4, "condition on parameters"),
        (ROWS + "  if t > 2:\n    target += a * x[t + 1]", 5, "index 7 is out of range"),
        (ROWS + "  if t > 2:\n    target += a * x[7]", 5, "index 7 is out of range"),
        ("".join(f"{' ' * k}if a > {k}:\n" for k in range(60)), 53, "MAX_NESTING"),
        ("if a > 0: q = 1\n" + "elif a > 0: q = 1\n" * 2000, 3, "nested too deeply"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_faults_name_their_line(text, line, words):
    found = fault(START + text, **DATA)
    assert words in found.message
    assert found.line == line


@pytest.mark.slow
def test_runaway_expansion_is_refused():
    body = "".join(f"def f{k + 1}(v):\n  return f{k}(v) + f{k}(v)\n" for k in range(40))
    found = fault(f"param a\ndef f0(v):\n  return {'v + ' * 50}v\n{body}target += f40(a)")
    assert "each call of a function written out" in found.message
    assert len(found.message) < 600


def test_a_likelihood_in_a_function_that_is_never_called_draws_a_warning():
    text = "param a\ny ~ normal(a, 1)\ndef more():\n  z ~ normal(a, 1)\n"
    assert [each.code for each in build(text, y=[1], z=[2]).warnings] == ["uncalled_function"]
    assert not build(text + "more()", y=[1], z=[2]).warnings


def test_the_cookbooks_kalman_filter_is_its_gaussian_process():
    t, y, yerr = np.cumsum(abs(DATA["x"])), DATA["m"][:, 0], 0.1 + abs(DATA["m"][:, 1])
    model = build(damped_random_walk.ANALYSIS.model, t=t, y=y, yerr=yerr)
    (density,) = evaluate([model.density], {model.position: np.array([[0.3], [0.0], [1.0]])})
    cov = np.exp(-abs(t[:, None] - t) / np.e) + np.diag(yerr**2)
    assert_agrees(density[1, 0], stats.multivariate_normal(np.full(7, 0.3), cov).logpdf(y))
