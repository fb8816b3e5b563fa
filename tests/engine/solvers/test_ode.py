"""`ode` and its gradient agree with SciPy and with closed forms, to their tolerance."""

import numpy as np
import pytest
from scipy import integrate, linalg
from tilewalk_engine.backends.cpu.kernel import Kernel

from tests.engine.language.models import fault
from tests.engine.solvers.solving import Solved, check

LONG = pytest.mark.long
BOTH = pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=LONG)])
STIFF_OR_NOT = pytest.mark.parametrize("stiff", [False, pytest.param(True, marks=LONG)])
T = np.array([0.5, 1.5, 4.0])
DECAY = "def f(t, y, k):\n    return -k * y\n"


def scipy(f, y0, t0, times):
    options = {"method": "LSODA", "rtol": 1e-12, "atol": 1e-18}
    return integrate.solve_ivp(f, (t0, times[-1]), y0, t_eval=times, **options).y.T


@BOTH
@STIFF_OR_NOT
def test_an_epidemic_by_its_rates_start_and_times(compiled, stiff):
    text = f"""
def sir(t, y, beta, gamma):
    s, i, r = y
    return [-beta * s * i, beta * s * i - gamma * i, gamma * i * (1 + 0.1 * sin(t))]
result = ode(sir, [1 - p[2], p[2], 0], p[3], p[4] * t, p[0], p[1], stiff={stiff})"""

    def exact(beta, gamma, first, t0, stretch):
        def sir(t, y):
            new, lost = beta * y[0] * y[1], gamma * y[1]
            return [-new, new - lost, lost * (1 + 0.1 * np.sin(t))]

        return scipy(sir, [1 - first, first, 0], t0, stretch * T)

    check(text, [2.5, 0.6, 0.01, 0.1, 1.2], exact, 5e-6, compiled=compiled, t=T)


@LONG
@pytest.mark.parametrize("compiled", [False, True])
def test_robertsons_reactions_over_ten_decades(compiled):
    text = """
def f(t, y):
    a, b, c = p[0] * y[0], p[1] * y[1]**2, p[2] * y[1] * y[2]
    return [c - a, a - b - c, b]
result = log(ode(f, [1, 0, 0], 0, t, stiff=True, atol=[1e-10, 1e-14, 1e-10]))"""
    times = np.logspace(-3, 7, 11)

    def exact(*k):
        def f(t, y):
            a, b, c = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
            return [c - a, a - b - c, b]

        return np.log(scipy(f, [1, 0, 0], 0, times))

    check(text, [0.04, 3e7, 1e4], exact, 1e-5, compiled=compiled, t=times)


@LONG
@pytest.mark.parametrize(("size", "stiff"), [(12, True), (30, False), (30, True)])
def test_a_large_system_with_a_matrix(size, stiff):
    matrix = np.eye(size, k=1) + np.eye(size, k=-1) - 2 * np.eye(size)
    start, rate = np.linspace(1, 2, size), 300 if stiff else 1
    text = f"""
def f(t, y):
    return p[0] * (A @ y) + p[1]
result = ode(f, start, 0, t, stiff={stiff})"""

    def exact(k, source):
        steady = np.linalg.solve(k * matrix, np.full(size, -source))
        return [steady + linalg.expm(k * matrix * t) @ (start - steady) for t in T]

    check(text, [rate, 0.3], exact, 5e-6, compiled=True, A=matrix, start=start, t=T)


@BOTH
def test_times_in_any_order_and_on_both_sides_of_the_start(compiled):
    times = np.array([2.0, 0.0, -1.0, 0.5, 2.0, -0.5])
    for written in ("t", "t * p[1]"):
        text = f"{DECAY}result = ode(f, 2, 0, {written}, p[0])"

        def exact(k, stretch, moves=written != "t"):
            return 2 * np.exp(-k * times * (stretch if moves else 1))

        check(text, [0.7, 1.1], exact, 5e-6, compiled=compiled, t=times)


def test_a_tighter_tolerance_is_met():
    text = f"{DECAY}result = ode(f, [[1, 2], [3, 4]], 0, 2, p[0], rtol=1e-11, atol=0)"
    check(text, [0.7], lambda k: np.exp(-2 * k) * np.array([[1, 2], [3, 4]]), 2e-11, compiled=False)


@BOTH
@STIFF_OR_NOT
def test_a_brief_dose_is_seen_and_its_time_has_a_gradient(compiled, stiff):
    text = f"""
def f(t, y):
    return where((t >= p[1]) & (t < p[1] + p[2]), 100, 0) - p[0] * y
result = ode(f, 0, 0, t, stiff={stiff})"""

    def exact(k, start, length):
        return (start < T) * 100 / k * np.expm1(k * length) * np.exp(-k * (T - start))

    check(text, [0.7, 1.1, 0.01], exact, 5e-6, compiled=compiled, t=T)


@LONG
@pytest.mark.parametrize("compiled", [False, True])
def test_switches_by_the_state_and_by_a_period(compiled):
    text = """
def f(t, y):
    if y[0] < p[1]:
        rise = p[0]
    else:
        rise = 0.5
    return [rise, where(t % p[2] < 0.01, 1, 0) * t]
result = ode(f, [0, 0], 0, t)"""

    def exact(rate, level, period):
        starts = period * np.arange(10)
        doses = ((starts < T[:, None]) * 0.01 * (starts + 0.005)).sum(axis=1)
        return np.transpose([np.minimum(rate * T, level + 0.5 * (T - level / rate)), doses])

    check(text, [2, 1.7, 0.9], exact, 5e-6, compiled=compiled, t=T)


@LONG
@pytest.mark.parametrize(
    ("rate", "start", "exact"),
    [
        ("interp(t, [1, 1.001, 1.002], [0, p[0], 0])", 0, lambda a: (T > 1) * a * 0.001),
        ("interp(t, [0, 1, 9], [0, p[0], p[0]])", 0, lambda a: a * np.maximum(T - 0.5, 0.125)),
        ("where(y > 0, -p[0], 0)", 1, lambda a: np.maximum(1 - a * T, 0)),
        ("-100 * p[0] * where(y > 0, y, 0)", 1, lambda a: np.exp(-100 * a * T)),
        ("p[0] * (1 + sqrt(y)) / (1 + y**0.5)", 0, lambda a: a * T),
    ],
)
def test_tables_guards_and_roots_in_the_rate(rate, start, exact):
    text = f"def f(t, y):\n    return {rate}\nresult = ode(f, {start}, 0, t) + 1e-3 * p[0]"
    check(text, [0.4], lambda a: exact(a) + 1e-3 * a, 5e-6, compiled=True, t=T)


@LONG
def test_shooting_by_a_root_of_a_solution():
    text = f"{DECAY}def miss(k):\n    return ode(f, 1, 0, 2, k) - p[0]\nresult = root(miss, 0, 10)"
    check(text, [0.4], lambda end: -np.log(end) / 2, 5e-6, compiled=True)


@BOTH
def test_one_solve_for_each_subject(compiled):
    text = """
def f(t, y, j):
    return -p[j] * y * y[pick[j]]
result = zeros([3, 3])
for j in range(3):
    result[j] = ode(f, [dose[j], dose[j]], 0, t[j], j)[:, 0]"""
    dose, times = np.array([[1.0], [2.0], [3.0]]), np.array([T, 2 * T, T[::-1]])

    def exact(*k):
        return dose / (1 + np.c_[list(k)] * dose * times)

    data = {"dose": dose[:, 0], "t": times, "pick": [0, 1, 0]}
    check(text, [0.3, 0.5, 0.7], exact, 5e-6, compiled=compiled, **data)


@BOTH
def test_each_solve_may_start_where_the_last_ended(compiled):
    text = f"""{DECAY}
result = p[1]
for i in range(3):
    result = ode(f, result + 1, 0, t[i], p[0])"""

    def exact(k, y):
        for time in T:
            y = (y + 1) * np.exp(-k * time)
        return y

    check(text, [0.3, 0.5], exact, 5e-6, compiled=compiled, t=T)


def test_a_failure_gives_nan_from_there_on():
    solved = Solved("def f(t, y):\n    return y * y\nresult = ode(f, p[0], 0, t)", 1, t=T)
    (value,) = solved.at([0.5], compiled=True, gradient=False)
    np.testing.assert_allclose(value, [2 / 3, 2, np.nan], 1e-5)
    bounded = Solved(f"{DECAY}result = ode(f, 1, 0, t, p[0], max_steps=50)", 1, t=T)
    assert np.isfinite(bounded.at([1], gradient=False)).all()
    assert np.isnan(bounded.at([1e4], gradient=False)).all()


@STIFF_OR_NOT
def test_a_lane_does_not_depend_on_its_neighbours(stiff):
    text = f"def f(t, y):\n    return p[0] * y * y\nresult = ode(f, 1, 0, t, stiff={stiff})"
    solved = Solved(text, 1, t=T)
    kernel = Kernel([solved.model.position], solved.outputs, lanes=8)
    points = np.array([[-0.1, -1e3, 5, np.nan, 0, -3, 0.2, np.inf]])
    together = kernel(points)
    for lane in range(8):
        for all_lanes, alone in zip(together, kernel(points[:, [lane]]), strict=True):
            np.testing.assert_array_equal(all_lanes[..., lane], alone[..., 0])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("ode(k, 1, 0, t, k)", "Define it above with `def`"),
        ("ode(f, 1, 0, t)", "is given 2 values here"),
        ("ode(f, 1, 0, t, [k, k])", "one rate for each element of `y0`"),
        ("ode(f, 1, t, t, k)", "`t0` must be one number"),
        ("ode(f, 1, 0, inf, k)", "`times` must be finite"),
        ("ode(f, 1, 0, t, k, rtol=k)", "`rtol` cannot depend on parameters"),
        ("ode(f, 1, 0, t, k, rtol=-1)", "`rtol` must be one number"),
        ("ode(f, 1, 0, t, k, atol=[1, 2])", "`atol` must be one finite number"),
        ("ode(f, 1, 0, t, k, max_steps=1e9)", "`max_steps` must be from 1 to"),
        ("ode(f, 1, 0, gaps, k)", "gaps"),
        ("ode(f, 1, 0, t, k * sum(gaps))", "gaps"),
    ],
)
def test_faults(call, words):
    text = f"{DECAY}param k ~ normal(0, 1)\ntarget += {call}"
    found = fault(text, t=T, gaps=[1, None, 3])
    assert (found.line, words in found.message) == (4, True), found.message
