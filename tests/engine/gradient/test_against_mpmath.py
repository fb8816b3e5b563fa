"""Every operation, function, distribution and transform has the gradient that mpmath finds.

A new row in one of the engine's tables fails here until it has a reference in `precise.py`.
"""

import inspect
import itertools
import re

import mpmath as mp
import numpy as np
import pytest
from tilewalk_engine.backends.cpu.kernel import Kernel
from tilewalk_engine.graph.gradient.reverse import value_and_gradient
from tilewalk_engine.graph.node import building, in_order
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.graph.operation import ELEMENTWISE, STRUCTURAL
from tilewalk_engine.graph.scan import scans_in
from tilewalk_engine.model.catalogue import DISTRIBUTIONS
from tilewalk_engine.model.distributions.table import FAMILIES
from tilewalk_engine.model.functions import FUNCTIONS
from tilewalk_engine.model.transforms import TRANSFORMS

from tests.engine.gradient import precise
from tests.engine.language.models import build
from tests.engine.language.references import REFERENCES, SUMMED, cases

TOLERANCE = 1e-8
NUMBERS = [0, 0.5, -0.3, 1, -1, 1e-30, 0.999999, 2.5, -7.25, 35, -35, 600, -600, 1e9]
FEW = [0, 0.5, -0.3, 1, 2.5, -40]
GRIDS = {
    "kepler": [[0, 1e-6, 1, -3, np.pi, 40], [0, 0.3, 0.97]],
    "voigt": [[0, 0.3, -2, 9, 400], [0.7, 0.01], [0, 1e-9, 0.4, 8, 30]],
    "clip": [FEW, [-1, 0.4], [0.7]],
}
OPERATORS = ["a + b", "a - b", "a * b", "a / b", "a ** b", "a % b", "a // b", "-a", "a ** 3"]
OPERATORS += ["a ** -2", "a ** 0.5", "2.5 ** a", "a ** 1.5", "1 / (1 + exp(-30 * a))"]
# Beside each distribution's ordinary arguments.
EXTREME = {
    "normal": [(0, 1e-6)],
    "student_t": [(1, 0, 1), (3000, 0, 1), (0.2, 1, 1)],
    "uniform": [(0, 1), (-1, 1)],
    "halfcauchy": [(1,)],
    "gamma": [(1, 2), (0.05, 1), (4000, 1)],
    "beta": [(1, 1), (0.5, 0.5), (3, 3), (1500, 2)],
    "weibull": [(1, 2), (0.3, 1)],
    "von_mises": [(0, 0), (0.5, 2), (0, 12)],
    "bernoulli": [(0,), (1,), (1e-20,)],
    "bernoulli_logit": [(0,), (60,), (-600,)],
    "binomial": [(12, 0), (12, 1), (12, 0.5)],
    "binomial_logit": [(9, 0), (9, 50), (9, -50)],
    "poisson": [(0,), (1e-12,), (900,)],
    "poisson_log": [(0,), (-40,), (7,)],
    "neg_binomial_2": [(0, 2), (5, 5000), (3, 0.01)],
    "nbinom": [(2, 1), (2, 0.5)],
    "logistic": [(0, 1)],
    "skew_normal": [(0, 1, 0), (0.5, 2, -6)],
    "exp_mod_normal": [(0, 1, 1), (0, 1, 300)],
    "neg_binomial_2_log": [(0, 1), (-40, 2), (30, 5000)],
}
VALUES = [0, 1e-12, 0.125, 0.5, 1, 1 - 1e-9, -1, 2.5, 5, -30, 50, 4100, -1e7]
COUNTS = [0, 1, 4, 9, 12, 300]


def gradients(model, output, points):
    """By each reader, with a row for each point."""
    with building():
        _, (gradient,) = value_and_gradient(output, [model.position])
    columns = np.transpose(points)
    yield evaluate([gradient], {model.position: columns})[0].T
    yield Kernel([model.position], [gradient], lanes=8)(columns)[0].T


def assert_agrees(found, exact, points, label):
    """A derivative that cancels is allowed the rounding error of its point's largest one."""
    sizes = np.where(points == 0, 1, np.abs(points))
    rounding = 1e-14 * np.nanmax(np.abs(exact) * sizes, axis=1, keepdims=True, initial=0) / sizes
    wrong = ~(np.abs(found - exact) <= TOLERANCE * np.abs(exact) + rounding + 1e-25)
    wrong &= np.isfinite(exact)
    assert not wrong.any(), "\n".join(
        f"{label} at {points[row]}: {found[row]}, not {exact[row]}"
        for row in np.flatnonzero(wrong.any(axis=1))
    )


def compiled(program, shapes, data):
    lines = [f"param {name}[{shape}] ~ normal(0, 1)" for name, shape in shapes.items()]
    return build("\n".join([*lines, program]), **data)


def check(program, shapes, points, data=None, fixed=()):
    """Return how many derivatives were compared. Those of `fixed` names are not."""
    model, points = compiled(program, shapes, data or {}), np.array(points, float)
    likelihood = model.totals[1]
    points = points[np.isfinite(evaluate([likelihood], {model.position: points.T})[0])]
    known = {
        name: np.array(value) if np.asarray(value).dtype.kind in "ib" else precise.numbers(value)
        for name, value in (data or {}).items()
    }
    held = [place for place, name in enumerate(shapes) if name in fixed]

    def reference(point):
        def total(numbers):
            numbers[held] = precise.numbers(point)[held]
            values = {p.name: numbers[p.rows].reshape(p.shape)[()] for p in model.parameters}
            return precise.total(program, known | values)

        return precise.gradient(total, point)

    exact = np.array([reference(point) for point in points])
    exact[:, held] = np.nan
    for found in gradients(model, likelihood, points):
        assert_agrees(found, exact, points, program)
    return np.isfinite(exact).sum()


def scalar_case(name):
    """A call on single numbers, or an operator, with its arguments' names and its points."""
    if name in OPERATORS:
        text, words = name, sorted(set(re.findall(r"\b[ab]\b", name)))
    else:
        words = list("abc"[: len(inspect.signature(FUNCTIONS[name]).parameters)])
        text = f"{name}({', '.join(words)})"
    grids = GRIDS.get(name, [NUMBERS] if len(words) == 1 else [FEW] * len(words))
    return f"target += {text}", dict.fromkeys(words, ()), list(itertools.product(*grids))


@pytest.mark.parametrize("name", [*precise.ELEMENTWISE, *OPERATORS])
def test_a_function_of_single_numbers(name):
    assert check(*scalar_case(name)) >= 3


def family_case(name, function):
    family = FAMILIES[name]
    words = list(family.arguments)
    discrete = REFERENCES.get(name, [None])[0] and hasattr(
        REFERENCES[name][0](*REFERENCES[name][1]), "pmf"
    )
    settings = [*(REFERENCES[name][1:] if name in REFERENCES else ()), *EXTREME.get(name, ())]
    points = [(x, *arguments) for arguments in settings for x in (COUNTS if discrete else VALUES)]
    fixed = [word for word in words if family.arguments[word].whole] + ["x"] * bool(discrete)
    program = f"target += {function}({name}({', '.join(words)}), x)"
    return program, dict.fromkeys(["x", *words], ()), points, None, fixed


SINGLE = [name for name, family in FAMILIES.items() if not family.joint]
SINGLE.remove("discrete_range")  # it has no argument that moves


CLOSED = [name for name in SINGLE if name not in SUMMED]  # the others' tails are in `OUTCOMES`


@pytest.mark.parametrize("function", ["logpdf", "logcdf", "logsf"])
@pytest.mark.parametrize("name", cases(CLOSED))
def test_a_distribution(name, function):
    assert check(*family_case(name, function)) >= 3


SHAPES = {"s": (), "v": (4,), "m": (3, 4)}
DATA = {
    "x": [0.3, -1.2, 2.5, 0.0],
    "gaps": [0.5, np.nan, 2.0, np.nan],
    "table": np.linspace(-1, 2, 20).reshape(5, 4),
    "picks": [3, 0, 0, 2, 1],
    "counts": [2, 0, 3],
}
EXPRESSIONS = [
    *("v[picks] * v[1]", "m[1:, ::-1] * m[0]", "m[:, picks]", "v[x > 0] * v[2] * v[3]", "m[2, 1]"),
    *("transpose(m) * v[:, None]", "reshape(m, (2, 6)) * reshape(m, (12,))[:6]", "diag(v) @ v"),
    *("diag(m)", "concatenate([v, x, [s]]) * arange(9)", "stack([v, s * v], axis=1)[:, 1]"),
    *(f"{f}(m * s, axis={a})" for f in ["sum", "prod", "min", "max", "mean"] for a in (0, 1)),
    *("prod(v * x)", "prod(v)", "std(v)", "logsumexp(m, axis=1)", "logsumexp(v)", "diff(v) * s"),
    *("cumsum(m, axis=1) * x", "cumsum(m, axis=0)[1]", "trapezoid(v, cumsum(m[0]))"),
    *("cumulative_trapezoid(v, x)", "linspace(s, v[0], 4) * x", "convolve(v, m[1] * x)"),
    *("table @ v", "v @ transpose(table)", "m @ v", "v[:3] @ m", "m @ transpose(table)", "v @ v"),
    *("table @ transpose(m)", "m @ transpose(m)", "m * v[:3, None] * v + zeros(4) + ones((3, 1))"),
    *("interp(x, cumsum(exp(v)) - 2.05, m[0])", "interp(m + 0.1, [-1, 0, 1, 3], v)"),
    *("interp(2 * m + 0.1, [-1, 0, 1, 3], x)", "interp(s, [-9, 0, 9], [-18, 0, 18])"),
    *("interpn([[-2, -0.3, 0.1, 1, 3]], table, [v])", "interpn([[-1, 0.2, 1]], m, [s])"),
    "interpn([[-1, 0.2, 1], cumsum(exp(v / 9)) - 2.5], m, [s, v])",
    # The branch that is not taken is NaN or infinite.
    *("where(v > 0.1, log(abs(v) * (v > 0.1)), s)", "where(isnan(gaps), s, gaps * v * exp(s))"),
    *("where(x > 0, v / (x + (x == 0) * isnan(x) * 1.0 + (x == 0)), 1)", "sqrt(x**2 * exp(v))"),
    *("(x**2 / exp(s)) ** (0.3 + v**2)", "x * sqrt(x**2 * exp(s))"),
    "logpdf(truncated(normal(s, exp(v)), v[0] - 3, v[1] + 4), x)",
    "logpdf(truncated(normal(s, exp(v)), -2, inf), x)",
    "logpdf(truncated(normal(s, 1), 30 + v, inf), 34)",
    "logpdf(truncated(student_t(3 + v, s, 2), 0, 5), 1.5)",
    "logcdf(truncated(gamma(2 + v, exp(s)), 0.5, 4), 2)",
    "logcdf(truncated(normal(s, 1), -1, 1), v / 3)",
    "logpdf(mixture([expit(s), 1 - expit(s)], [normal(v, 1), gamma(2, exp(v))]), 2 * x - 0.1)",
    "logpdf(mixture([expit(s), 1 - expit(s)], [normal(v, 1), normal(-v, 2)]), 40 * x)",
    "logpdf(mixture(exp(v[:3]) / sum(exp(v[:3])), [normal(s, 1), cauchy(m, 2), laplace(9, 1)]), x)",
    "logsf(mixture([0.5, 0.5], [normal(s, 1), normal(v, 2)]), x)",
    "logpdf(binomial(3, expit(s) * expit(v[:3])), counts)",
    "logpdf(dirichlet(exp(v)), exp(m[0]) / sum(exp(m[0])))",
    "logpdf(multi_normal(s * v, transpose(m) @ m + eye(4)), table)",
    "logpdf(multi_normal(v, transpose(table) @ table + eye(4)), m)",
]
LOOPS = [
    "h = exp(s)\nfor t in range(4):\n  target += x[t]**2 / h\n  h = 1 + v[t]**2 * sqrt(h)",
    "h = s * v\nfor t in range(1, 4):\n  h[t] = h[t] + m[0, t] * sin(h[t - 1])\ntarget += h * x",
    "u = v\nfor t in range(3):\n  u = tanh(u * m[t] + u[::-1])\ntarget += u",
    "u = 1 * v\nfor t in range(3):\n  u[picks[t : t + 3]] = m[t, :3] * u[t]\ntarget += u**2",
    "p = s\nfor i in range(3):\n  for j in range(counts[i]):\n    p = sin(p) * m[i, j] + v[j]\n"
    "    target += p\n  p = p * v[i]\ntarget += p**2",
    "p = s\nfor t in range(4):\n  p = where(isnan(gaps[t]), p, sin(p + gaps[t] * v[t]))\n"
    "target += p",
    "u = v\nfor t in range(3):\n  u = u + interp(u + 0.1, [-2, 0, 1, 3], m[t] * u)\ntarget += u",
    "u = v\nfor t in range(3):\n  u = u + interpn([[-2, 0.1, 2]], m, [sin(u[t])])\ntarget += u**2",
    "c = eye(4)\nfor t in range(3):\n  c = c + c @ (m[t, :, None] * m[t]) @ c\n"
    "  target += logpdf(multi_normal(v, c), x)",
]
CHAIN = "hmm(softmax(v[:3]), softmax(m[:, :3]), normal(m[:, 3], exp(s)))"
ONE_WAY = "hmm([1, 0], [[expit(s), expit(-s)], [0, 1]], normal(v[:2], 1))"
OUTCOMES = [
    *("softmax(m) * x", "log_softmax(v) * x", "sort(m + x) * x", "argmax(v + x) * v"),
    "logpdf(std_normal(), v) + logpdf(discrete_range(0, 3), picks[:4])",
    *(
        f"{function}({written}, {k})"
        for function, k in (("logpdf", "picks[:4]"), ("logsf", "picks[1:]"))
        for written in (
            *("categorical(softmax(v))", "categorical_logit(v)"),
            *(f"ordered_{link}(s * x, cumsum(exp(v)) - 2)" for link in ("logistic", "probit")),
            *("beta_binomial(5, exp(v), exp(s))", "beta_neg_binomial(exp(s), exp(v), exp(m[0]))"),
            *("zero_inflated(expit(s), poisson_log(v))", "hurdle(expit(s), poisson_log(v))"),
        )
    ),
    "logpdf(hypergeometric(3, 4, 5), counts) * s",
    "logpdf(multinomial(softmax(v[:3])), counts) + logpdf(multinomial_logit(m[:, 0]), counts)",
    "logpdf(dirichlet_multinomial(exp(v[:3])), counts)",
    "logpdf(censored(normal(v, exp(s)), -1.2, 2.5), x)",
    "logpdf(censored(weibull(exp(s), exp(v)), -inf, 4), abs(x) + 1.5)",
    *(f"logpdf({chain}, x)" for chain in (CHAIN, ONE_WAY)),
    f"state_probabilities({CHAIN}, x[:3])",
    f"logpdf(hidden_states({CHAIN}, x[:3]), counts % 3)",
]
SQUARE, COV = "(m[:, 1:] + eye(3)[::-1])", "(m @ transpose(m) + eye(3))"
OTHER_COV = "(outer(v[1:], v[1:]) + eye(3))"
CORRELATION = f"({COV} / sqrt(outer(diag({COV}), diag({COV}))))"
EXPRESSIONS += [f"solve({SQUARE}, m * x) * logdet({SQUARE})"]
OUTCOMES += [
    f"expm(2 * {SQUARE} - 1)",
    *(f"inv(stack([{SQUARE}, {COV}]))[:, 0]", f"det({SQUARE})", "solve(table[:4] + eye(4), v)"),
    *(f"solve_triangular({SQUARE} + 3 * eye(3), m, lower={lower})" for lower in (True, False)),
    f"solve_triangular(cholesky({COV}), v[:3])",
    f"logpdf(multi_normal_cholesky(v[:3], cholesky({COV})), table[:, 1:])",
    f"logpdf(multi_normal_prec(v[:3], {COV}), table[:, 1:])",
    f"logpdf(multi_student_t(exp(s), v[:3], {COV}), table[:, 1:])",
    f"logpdf(multi_student_t_cholesky(exp(s), v[:3], cholesky({COV})), x[1:])",
    *(f"logpdf({name}wishart(4 + s, {COV}), {OTHER_COV})" for name in ("", "inv_")),
    *(
        f"logpdf({name}wishart_cholesky(4 + s, cholesky({COV})), cholesky({OTHER_COV}))"
        for name in ("", "inv_")
    ),
    f"logpdf(lkj_corr(exp(s)), {CORRELATION})",
    f"logpdf(lkj_corr_cholesky(exp(s)), cholesky({CORRELATION}))",
]
LOOPS.append(
    "c = eye(2)\nfor t in range(3):\n  c = solve(expm(c * s), c + outer(m[t, :2], v[2:]) / 3)\n"
    "  target += logdet(c)"
)
PROGRAMS = [f"target += sin(1 + {text})" for text in EXPRESSIONS] + LOOPS
LONG_PROGRAMS = [f"target += sin(1 + {text})" for text in OUTCOMES]


@pytest.mark.parametrize(
    "program", [*PROGRAMS, *(pytest.param(p, marks=pytest.mark.long) for p in LONG_PROGRAMS)]
)
@pytest.mark.slow
def test_arrays_loops_and_combined_distributions(program):
    points = [np.random.default_rng(0).uniform(-1, 1, 17), np.zeros(17)]
    assert check(program, SHAPES, points, DATA) >= 17


def test_the_cases_reach_every_row_of_the_tables():
    scalars = [scalar_case(name) for name in [*precise.ELEMENTWISE, *OPERATORS]]
    families = [family_case(name, f) for name in CLOSED for f in ("logpdf", "logcdf", "logsf")]
    every = [case[:2] for case in scalars + families] + [(text, SHAPES) for text in PROGRAMS]
    every += [(text, SHAPES) for text in LONG_PROGRAMS]
    called = {word for text, _ in every for word in re.findall(r"(\w+)\(", text)}
    called |= {"draw", "days", "codes"}  # which no parameter of a density passes through
    assert called >= {*FUNCTIONS, *DISTRIBUTIONS} - {"len", "levels"}  # which count
    outputs = [compiled(text, shapes, DATA).totals[1] for text, shapes in every]
    outputs.append(build("param p in (-1, 3)").values)  # see the transforms, below
    nodes = in_order(outputs)
    nodes += [node for each in nodes for scan in scans_in(each) for node in scan.nodes]
    differentiable = {name for name, record in ELEMENTWISE.items() if record.partials}
    differentiable |= {name for name, record in STRUCTURAL.items() if record.adjoints}
    assert {node.operation for node in nodes} >= differentiable - {"map"}  # see test_solvers


def _interval(x, low, high):
    return low + (high - low) / (1 + mp.exp(-x))


def _sticks(free):
    lengths = np.cumprod([1, *(1 - _interval(x, 0, 1) for x in free)])
    return [*-np.diff(lengths), lengths[-1]]


def _rising(first, step):
    return lambda free: list(itertools.accumulate(free[1:], step, initial=first(free[0])))


def _factor(free):
    return np.array([[mp.exp(free[0]), 0], [free[1], mp.exp(free[2])]])


def _correlation_factor(free):
    (a, b, c), (x, y, z) = ([f(each / 2) for each in free] for f in (mp.tanh, mp.sech))
    return np.array([[1, 0, 0], [a, x, 0], [b, c * y, y * z]])


def _squared(factor):
    return factor @ factor.T


# For each transform: declarations of `p`, with its values from the coordinates.
MAPS = {
    "bounds": {
        "[3] in (1, inf)": lambda free: [1 + mp.exp(x) for x in free],
        "[3] in (-inf, -2)": lambda free: [-2 - mp.exp(x) for x in free],
        "[3] in (-inf, 2)": lambda free: [2 - 2 * mp.exp(-x) for x in free],
        "[3] in (-1, 3)": lambda free: [_interval(x - mp.log(3), -1, 3) for x in free],
        "[3] in ([0, -inf, 1], [inf, inf, 2])": lambda free: [
            *(mp.exp(free[0]), free[1], _interval(free[2], 1, 2))
        ],
        "[2] in (q, 2 * q**2 + 1)": lambda free: [
            _interval(x, free[0], 2 * free[0] ** 2 + 1) for x in free[1:]
        ],
    },
    "simplex": {"[4] in simplex": _sticks},
    "ordered": {
        "[3] in ordered": _rising(lambda x: x, lambda last, x: last + mp.exp(x)),
        "[3] in ordered ~ uniform(0, 2)": _rising(
            lambda x: _interval(x, 0, 2), lambda last, x: _interval(x, last, 2)
        ),
    },
    "positive_ordered": {
        "[3] in positive_ordered": _rising(mp.exp, lambda last, x: last + mp.exp(x))
    },
    "circle": {"[3] in circle(-40, 40)": list},
    "sum_to_zero": {"[4] in sum_to_zero": lambda z: [*(z - sum(z) / 6), -sum(z) / 2]},
    "unit_vector": {},  # it has no Jacobian, and is a formula of operations that are tested
    "cholesky_correlation": {"[3, 3] in cholesky_correlation": _correlation_factor},
    "correlation": {"[3, 3] in correlation": lambda z: _squared(_correlation_factor(z))},
    "cholesky_covariance": {"[2, 2] in cholesky_covariance": _factor},
    "covariance": {"[2, 2] in covariance": lambda z: _squared(_factor(z * [0.5, 1, 0.5]))},
}


@pytest.mark.parametrize(
    ("declaration", "values"),
    [item for name in ["bounds", *TRANSFORMS] for item in MAPS[name].items()],
)
def test_a_transform_with_its_jacobian(declaration, values):
    earlier = "q" in declaration
    model = build("param q\n" * earlier + f"param p{declaration}\ntarget += sin(p * p[0])")

    def log_density(free):
        def moved(place, step):
            every = np.ravel(values(free + step * (np.arange(3) == place)))
            return every[model.parameters[-1].free_places]

        own, step = range(earlier, 3), mp.mpf(10) ** -25
        rows = [(moved(k, step) - moved(k, -step)) / (2 * step) for k in own]
        p = np.array(values(free))
        return mp.fsum(map(mp.sin, np.ravel(p * p[0]))) + mp.log(abs(mp.det([*map(list, rows)])))

    points = np.array([[0, 0, 0], [0.4, -1, 1], [1, 0.2, -2.5], [-1.5, -15, 3]], float)
    with mp.workdps(precise.DIGITS + 30):
        exact = np.array(
            [precise.gradient(mp.workdps(130)(log_density), point) for point in points]
        )
    assert np.isfinite(exact).all()
    for found in gradients(model, model.density, points):
        assert_agrees(found, exact, points, declaration)
