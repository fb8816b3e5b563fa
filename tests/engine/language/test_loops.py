"""Loops give what Python gives for the same text."""

import ast
from copy import deepcopy

import numpy as np
import pytest
from scipy import special, stats
from tilewalk_engine.backends.cpu.lowering import lower
from tilewalk_engine.backends.cpu.target import host
from tilewalk_engine.common.chain import MemoryChain
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.node import building
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.graph.unrolling import steps_to_unroll, unrolled
from tilewalk_engine.graph.work import work_of
from tilewalk_engine.model.data import read_data
from tilewalk_engine.model.prediction.reply import predict

from tests.engine.language.models import build, fault
from tests.engine.language.references import assert_agrees

GENERATOR = np.random.default_rng(6)
DATA = {
    "x": GENERATOR.normal(size=7),
    "m": GENERATOR.normal(size=(7, 3)),
    "n": np.array([2, 0, 3, 1]),
    "pairs": GENERATOR.integers(3, size=(7, 2)),
}
START = "param a ~ normal(0, 1)\nparam b[3] ~ normal(0, 1)\n"
PROGRAMS = {
    "carried": "r = 1\nfor t in range(7):\n  target += r * x[t]\n  r = a * r + x[t]",
    "no recurrence": "r = a\nfor t in range(1, 7, 2):\n  target += (m[t] @ b - x[t - 1]) ** 2 * t",
    "backwards": "r = b\nfor t in range(6, -1, -1):\n  r = sin(r) + m[t]\n  target += r * a",
    "filled": "r = zeros(7)\nr[0] = a\nfor t in range(1, 7):\n  r[t] = r[t - 1] * b[0] + x[t]",
    "mapped": "r = ones(9)\nfor t in range(7):\n  r[t] = a * x[t]\n  target += r[t] ** 2",
    "mapped twice": "r = ones(3)\nfor t in range(7):\n  r[t % 3] = a * x[t]\n  r[1] = t",
    "swapped": "r = b\nq = b * a\nfor t in range(3):\n  s = r\n  r = q\n  q = s\n  q[t] = t + r[0]",
    "swapped numbers": "r = a\nq = 2\nfor t in range(5):\n  s = r\n  r = q\n  q = s\n  target += q",
    "copied": "r = b\nfor t in range(3):\n  old = r\n  r[t] = a\n  target += old * r * t",
    "read first": "r = b\nfor t in range(3):\n  q = 2 * r\n  r[t] = a\n  target += q * r * t",
    "shifted": "r = b\nfor t in range(4):\n  r[1:] = r[:-1]\n  r[0] = sum(r) * a",
    "nested": "r = zeros((7, 3))\nfor i in range(7):\n  for j in range(3):\n"
    "    r[i, j] = b[j] * m[i, j] + r[i - 1, j - 1]\n  target += r[i]",
    "nested map": "r = zeros((7, 3))\nfor i in range(7):\n  for j in range(3):\n"
    "    r[i, j] = b[j] * x[i]",
    "ragged": "r = 0\nfor i in range(4):\n  s = a\n  for j in range(n[i]):\n"
    "    s = s * b[j] + i\n    target += s * x[i + j]\n  r = r / 2 + s\n  target += s",
    "triangle": "r = a\nfor i in range(4):\n  for j in range(i):\n    for k in range(j, 3):\n"
    "      target += b[k] * x[i] * j",
    "counted": "r = 0\nk = 0\nfor i in range(4):\n  for j in range(n[i]):\n"
    "    r = r * a + x[k]\n    k = k + 1",
    "window": "r = a\nfor t in range(3, 7):\n  r = r / 3 + x[t - 3 : t] @ b",
    "index lists": "r = b\nfor t in range(7):\n  r[pairs[t]] = r[pairs[t]] * a + m[t, pairs[t]]",
    "left over": "for t in range(7):\n  q = x[t] * b\nr = q + t",
    "left over inside": "r = 0\nq = a\nfor i in range(4):\n  for j in range(n[i]):\n"
    "    q = b[j] * i\n  r = r * 2 + q",
    "two loops": "r = a\nfor t in range(3):\n  q = b * t\n  r = r + sum(q)\n"
    "for t in range(2):\n  q = r * t\n  r = q + r",
    "no passes": "r = a\nfor t in range(0):\n  r = r + x[t]",
    "one pass": "r = b[:1]\nfor t in range(1):\n  r[t] = r[t] * a\n  target += r",
    "on data": "q = 0\nr = a\nfor t in range(7):\n  q = q / 2 + x[t]\n  r = r * q",
    "flags": "s = a > 0\nr = 0\nfor t in range(7):\n  s = s | (x[t] > b[0])\n  r = r * a + s",
    "matrices": "r = eye(3)\nfor t in range(4):\n  r = r @ (b[:, None] * m[t]) + a\n"
    "  target += m[:3] @ (b * x[t]) + cumsum(m[t] * a) + concatenate([b[:2], [x[t]]])",
    "unit vectors": "r = 0\nfor k in range(3):\n  e = zeros(3)\n  e[k] = a\n  r = r * 2 + e @ b",
    "summed": "r = a\nk = 0\nfor t in range(7):\n  target += r * x[k]\n  r = a * x[t] + r\n"
    "  k = k + 1",
    "summed vectors": "r = b\nfor t in range(7):\n  target += r * t\n  r = r + a * x[t]",
    "looked up": "r = a\nfor t in range(7):\n  r = r * interp(x[t], arange(3), m[t])\n"
    "  target += interp(a * t, arange(3), b) + interp(t / 3, arange(3), m[0])",
    "wide": "r = a\nfor t in range(300):\n  target += logsumexp(sin(a * t * arange(1000)))",
}


class Copying(ast.NodeTransformer):
    """Names hold copies, as in a model, and `target +=` is a call."""

    def visit_Assign(self, node):
        return ast.Assign(node.targets, ast.Call(ast.Name("copied", ast.Load()), [node.value], []))

    def visit_AugAssign(self, node):
        return ast.Expr(ast.Call(ast.Name("add", ast.Load()), [node.value], []))

    def visit_FunctionDef(self, node):
        copies = "".join(f"{each.arg} = {each.arg}\n" for each in node.args.args)
        node.body[:0] = ast.parse(copies).body
        return self.generic_visit(node)


def in_python(program, point):
    terms = []
    names = vars(np) | DATA | {"a": point[0], "b": point[1:], "logsumexp": special.logsumexp}
    names |= {"copied": deepcopy, "add": lambda value: terms.append(np.sum(value))}
    code = ast.fix_missing_locations(Copying().visit(ast.parse(program)))
    exec(compile(code, "model", "exec"), names)
    return names["r"], sum(terms)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_loop_does_what_python_does(name, read):
    model = build(f"{START}{PROGRAMS[name]}\nderived out = r", **DATA)
    points = np.random.default_rng(1).normal(size=(4, 3))
    values, density = read([model.derived[0].value, model.density], {model.position: points})
    for walker, point in enumerate(points.T):
        expected, target = in_python(PROGRAMS[name], point)
        assert_agrees(values[..., walker], expected, floor=1e-13)
        assert_agrees(density[1, walker], target, floor=1e-13)


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name != "wide"])
def test_unrolling_for_accelerators_changes_nothing(name):
    model = build(f"{START}{PROGRAMS[name]}\ntarget += sin(r)", **DATA)
    with building(Limits()):
        flat = unrolled(model.density)
    assert not steps_to_unroll(flat)
    points = np.random.default_rng(1).normal(size=(4, 3))
    assert_agrees(*evaluate([flat, model.density], {model.position: points}), floor=1e-13)


def test_only_a_recurrence_needs_a_loop():
    for name in ["no recurrence", "mapped", "nested map", "triangle", "summed", "filled"]:
        model = build(f"{START}{PROGRAMS[name]}\ntarget += r", **DATA)
        assert bool(steps_to_unroll(model.density)) == (name == "filled")


GARCH = """param mu
param a in (0, 1)
variance = 1
for t in range(len(y)):
    y[t] ~ normal(mu, sqrt(variance))
    variance = 0.1 + a * (y[t] - mu)**2 + 0.5 * variance
"""


def test_observations_in_a_loop_have_their_density(read):
    y = DATA["x"]
    model = build(GARCH, y=y)
    variances = [1]
    for value in y[:-1]:
        variances.append(0.1 + 0.5 * (value - 0.3) ** 2 + 0.5 * variances[-1])
    (density,) = read([model.density], {model.position: np.array([[0.3], [0.0]])})
    assert_agrees(density[1, 0], stats.norm(0.3, np.sqrt(variances)).logpdf(y).sum())


@pytest.mark.parametrize(
    "text", [GARCH, "param a\nv = 0 * y\nfor t in range(1, len(y)):\n v[t] = a * v[t - 1] + y[t]\n"]
)
def test_code_is_the_same_for_any_number_of_passes_and_work_is_linear(text):
    text += "y ~ normal(v, 1)" * ("v[t]" in text)
    models = [build(text, y=np.ones(size)) for size in (100, 100_000)]
    short, long = (lower([m.position], [m.density], host(), 8).text for m in models)
    assert short == long
    assert work_of(models[1].density) < 1100 * work_of(models[0].density)


def test_a_prior_in_a_loop_is_prior():
    model = build("param v[3]\nfor i in range(3):\n  v[i] ~ normal(x[i], 1)", x=[1, 2, 3])
    assert [term.is_prior for term in model.terms] == [True]


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("for t in x:\n  target += a", 3, "for i in range(n):"),
        ("for t in range(3):\ntarget += a", 3, "no body"),
        ("for t in range(3):\n    q = a\n  r = a", 5, "Indent"),
        ("for t in range(3):\n  while t > 0:\n    target += a", 4, "`break`"),
        ("for t in range(a):\n  q = a", 3, "cannot depend on parameters"),
        ("for t in range(2.5):\n  q = a", 3, "whole number"),
        ("for t in range(x):\n  q = a", 3, "len("),
        ("for t in range(0, 3, 0):\n  q = a", 3, "step"),
        ("for t in range(10**12):\n  q = a", 3, "MAX_ELEMENTS"),
        ("q = zeros(10**6)\nfor t in range(10**5):\n  q = q * a", 4, "MAX_ELEMENTS"),
        ("for t in range(7):\n  q = a\n  q = x[t + 1]", 5, "index 7 is out of range"),
        ("k = a\nfor t in range(7):\n  target += x[k]\n  k = k + 1", 5, "parameters"),
        ("k = 0\nfor t in range(3):\n  k = n[k]\n  target += a * k", 5, "earlier pass"),
        ("for t in range(7):\n  x[t] ~ poisson(exp(a))", 4, "whole number"),
        ("for t in range(7):\n  target += a * x[:t]", 4, "same shapes"),
        ("for t in range(7):\n  target += a * x[x > t]", 4, "mu[group]"),
        ("for t in range(7):\n  target += a * zeros(t)", 4, "same shapes"),
        ("s = 0\nfor t in range(7):\n  s = s + b", 4, "zeros((3,))"),
        ("for t in range(7):\n  param c", 4, "inside a loop"),
        ("for t in range(3):\n  b[t] = 1", 4, "already declared"),
        ("for a in range(3):\n  q = 1", 3, "already declared"),
        ("for t in range(3):\n  x[t] = 1", 4, "read as data"),
        ("for t in range(3):\n  v[t] = 1", 4, "not defined"),
        ("v = zeros(3)\nv[0] = b", 4, "does not fit"),
        ("v = zeros(3)\nv[0] += 1", 4, "v[0] = v[0] + (...)"),
    ],
)
def test_faults_name_their_line(text, line, words):
    found = fault(START + text, **DATA)
    assert words in found.message
    assert found.line == line


@pytest.mark.slow
def test_a_body_that_would_take_too_long_to_compile_is_refused():
    body = "  v = v[::-1] * a\n  target += v[0]\n" * 1000
    assert fault(f"{START}v = b\nfor t in range(3):\n{body}").code == "limit"


def test_a_missing_cell_is_refused_unless_the_loop_steps_round_it():
    text = "param a\nlevel = a\nfor t in range(3):\n  level = {}\n1 ~ normal(level, 1)"
    y = [1, None, 3]
    assert "`y[1]` is missing" in fault(text.format("a * level + y[t]"), y=y).message
    assert build(text.format("where(isnan(y[t]), level, a * level + y[t])"), y=y)
    assert "`y[1]` is missing" in fault(GARCH, y=y).message


def predicted(text, data, new=None, **options):
    """From a chain that stays at a = 0.5."""
    model, chain = build(text, **data), MemoryChain()
    chain.append(np.full((1, 1, model.values.size + 1, 4), 0.5))
    new = new and read_data(new, Limits())
    options = {"draws": 3, "seed": 1, "names": None, "limits": Limits()} | options
    return predict(model, chain, new_data=new, **options)


DECAY = """param a
level = zeros(len(x))
for t in range(1, len(x)):
    level[t] = a * level[t - 1] + x[t] - mean(x)
    y[t] ~ normal(level[t], 1e-9)
"""


def test_a_loop_is_predicted_at_its_data_and_at_new_values():
    data = {"x": [0, 1, 2], "y": [7, 8, 9]}
    reply = predicted(DECAY, data)
    assert reply["values"] == {"level": [[0, 0, 1]] * 3}
    assert reply["variables"]["y[t]"]["observed"] == [8, 9]
    assert reply["variables"]["y[t]"]["replicates"][0] == pytest.approx([0, 1], abs=1e-7)
    reply = predicted(DECAY, data, {"x": [0, 3, 1, 1, 1]})
    assert reply["values"]["level"][0] == [0, 2, 1, 0.5, 0.25]
    assert reply["variables"]["y[t]"]["observed"] is None
    assert reply["variables"]["y[t]"]["replicates"][0] == pytest.approx([2, 1, 0.5, 0.25])


def test_a_loop_that_needs_the_old_observations_is_skipped_at_new_values():
    text = DECAY.replace("level[t - 1]", "y[t - 1]") + "other = a * x"
    reply = predicted(text, {"x": [0, 1, 2], "y": [7, 8, 9]}, {"x": [0, 3, 1, 1, 1]})
    assert (list(reply["values"]), reply["variables"]) == (["other"], {})
    assert all("out of range" in reason for reason in reply["skipped"])
    assert len(reply["skipped"]) == 2


def test_a_filter_with_a_covariance_that_it_carries(read):
    text = """param a
    mean = zeros(3)
    cov = eye(3)
    for t in range(7):
        m[t] ~ multi_normal(mean, cov)
        m[t] ~ mixture([0.4, 0.6], [normal(mean, 1), truncated(cauchy(0, 1), -9 - t)])
        target += interp(a * t, m[t, 0] + arange(3), mean)
        mean = a * m[t]
        cov = 0.5 * cov + mean[:, None] * mean
    """
    model, mean, cov, expected = build(text, **DATA), np.zeros(3), np.eye(3), 0
    for t, row in enumerate(DATA["m"]):
        cut = stats.cauchy.pdf(row) / stats.cauchy.sf(-9 - t)
        expected += np.log(0.4 * stats.norm(mean).pdf(row) + 0.6 * cut).sum()
        expected += stats.multivariate_normal(mean, cov).logpdf(row)
        expected += np.interp(0.3 * t, row[0] + np.arange(3), mean)
        mean = 0.3 * row
        cov = 0.5 * cov + np.outer(mean, mean)
    assert_agrees(read([model.density], {model.position: np.array([[0.3]])})[0][1, 0], expected)
