"""`quad` and `root`, and their gradients, agree with closed forms to their tolerance."""

import numpy as np
import pytest
from scipy import special, stats

from tests.engine.language.models import fault
from tests.engine.solvers.solving import Solved, check

BOTH = pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.long)])
Z = np.array([0.0, 0.1, 2.0, -0.5])
GRID = np.linspace(0, 3, 7)
MANY = np.random.default_rng(0).exponential(3, (20, 10)).round(1)


def text(solver, formula, limits):
    return f"def f(x, a, b):\n    return {formula}\nresult = {solver}(f, {limits}, p[0], p[1])"


INTEGRALS = [
    ("exp(-a * x)", "p[1], z", lambda a, b: (np.exp(-a * b) - np.exp(-a * Z)) / a),
    ("cos(a * x)", "0, many", lambda a, b: np.sin(a * MANY) / a),
    ("exp(a * z * x)", "0, 1", lambda a, b: special.exprel(a * Z)),
    ("a * z * x", "0, z[:, None]", lambda a, b: a * Z * Z[:, None] ** 2 / 2),
    ("[a, b * x]", "0, 2", lambda a, b: np.array([2 * a, 2 * b])),
    ("sum(a * x**arange(3))", "0, z", lambda a, b: a * (Z + Z**2 / 2 + Z**3 / 3)),
    ("b", "0, p[0]", lambda a, b: a * b),
    ("x**(a - 1) * exp(-b * x)", "0, inf", lambda a, b: special.gamma(a) / b**a),
    ("x**(a / 30 - 1)", "0, 1", lambda a, b: 30 / a),
    ("x**(-1 - a / 30)", "1, inf", lambda a, b: 30 / a),
    ("log(a * x)", "0, 1", lambda a, b: np.log(a) - 1),
    ("a / sqrt(1 - x * x)", "-1, 1", lambda a, b: a * np.pi),
    ("x**4 * exp(a * x) / (exp(a * x) - 1)**2", "0, inf", lambda a, b: 4 * np.pi**4 / 15 / a**5),
    ("exp(-0.5 * ((x - 15 * b) / a)**2)", "-inf, inf", lambda a, b: a * np.sqrt(2 * np.pi)),
    ("exp(logpdf(normal(b, 1), x))", "-inf, p[0]", lambda a, b: stats.norm.cdf(a - b)),
    ("exp(-a * x * 1e-12)", "inf, 0", lambda a, b: -1e12 / a),
    ("abs(x - a) + where(x > 0.61, b, 0)", "0, 1", lambda a, b: a * a - a + 0.5 + 0.39 * b),
    ("maximum(x - a, 0)", "0, 1", lambda a, b: (1 - a) ** 2 / 2),
    ("cos(100 * a * x)", "0, 3", lambda a, b: np.sin(300 * a) / (100 * a)),
    ("interp(x, grid, a * grid**2)", "0, 3", lambda a, b: a * np.trapezoid(GRID**2, GRID)),
]


@BOTH
@pytest.mark.parametrize(("formula", "limits", "exact"), INTEGRALS, ids=[i[0] for i in INTEGRALS])
def test_integrals(formula, limits, exact, compiled):
    # The differences, and not the gradient, set that tolerance.
    options = {"compiled": compiled, "gradient_rtol": 1e-5, "z": Z, "grid": GRID, "many": MANY}
    check(text("quad", formula, limits), [0.3, 2], exact, 3e-8, **options)


@BOTH
def test_a_singularity_that_moves_with_its_limit_has_a_rough_gradient(compiled):
    program = text("quad", "b * x / sqrt(a * a - x * x)", "0, p[0]")
    check(program, [0.3, 2], lambda a, b: a * b, 1e-8, compiled=compiled, gradient_rtol=1e-3)


ROOTS = [
    ("x**3 - a * z", "-5, 5 * p[1]", lambda a, b: np.cbrt(a * Z[1:])),
    ("a - x * exp(x)", "[0, 5], [5, 0]", lambda a, b: [special.lambertw(a).real] * 2),
    ("log(x) + 100 * a", "0, 1e10", lambda a, b: np.exp(-100 * a)),
    ("(x - a)**9 + 1e-6 * (x - a)", "-10, 11", lambda a, b: a),
]


@BOTH
@pytest.mark.parametrize(("formula", "limits", "exact"), ROOTS, ids=[r[0] for r in ROOTS])
def test_roots(formula, limits, exact, compiled):
    options = {"compiled": compiled, "gradient_rtol": 1e-6, "z": Z[1:]}
    program = text("root", formula, limits)
    check(program, [0.3, 2], exact, 2e-12, **options)


@pytest.mark.long
@BOTH
def test_solvers_within_solvers_and_loops(compiled):
    program = """
def density(x, rate):
    return rate * exp(-rate * x)
def shortfall(x, rate, share):
    return quad(density, 0, x, rate) - share
def rise(t, y, rate):
    return quad(density, 0, t, rate)
result = zeros(2)
for i in range(2):
    result[i] = root(shortfall, 0, 10, p[i], 0.5) + ode(rise, 0, 0, 1, p[i])"""

    def exact(*rates):
        return [np.log(2) / rate + 1 + np.expm1(-rate) / rate for rate in rates]

    check(program, [0.3, 2], exact, 1e-6, compiled=compiled)


@pytest.mark.parametrize(
    ("solver", "formula", "limits"),
    [
        ("quad", "a / x", "0, 1"),
        ("quad", "a / x", "1, inf"),
        ("quad", "x**-b", "0, 1"),
        pytest.param("quad", "1 / (x - a)**2", "0, 1", marks=pytest.mark.long),
        ("quad", "sqrt(a - x)", "0, 1"),
        ("quad", "a", "0, sqrt(-p[0])"),
        ("root", "x * x + a", "-1, 1"),
        ("root", "1 / (x - a)", "0, 1"),
        ("root", "where(abs(x - a) < 0.1, sqrt(-a), x - a)", "0, 1"),
    ],
)
def test_what_has_no_answer_gives_nan(solver, formula, limits):
    assert np.isnan(Solved(text(solver, formula, limits), 2).at([0.3, 2], gradient=False))


def test_faults():
    head = "param p[2] ~ normal(0, 1)\n"
    assert "finite limits" in fault(head + text("root", "x - a", "0, inf")).message
    assert "do not broadcast" in fault(head + text("quad", "x * z", "0, [1, 2]"), z=Z).message
    nested = "def f0(x):\n    return x * p[0]\n" + "".join(
        f"def f{k + 1}(x):\n    return quad(f{k}, 0, x)\n" for k in range(4)
    )
    assert "nested 3 deep at most" in fault(f"{head}{nested}target += f4(1)").message
