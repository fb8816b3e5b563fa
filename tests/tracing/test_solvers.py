"""Solvers and grids in a traced function, against the same function with tight tolerances."""

import math
import warnings

import numpy as np
import pytest
import tilewalk
from scipy import integrate, interpolate, optimize
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.languages.tw.compiler import compile_model
from tilewalk_engine.model.data import read_data
from tilewalk_engine.run.given_points import evaluate_points

from tests.tracing.comparing import assert_same_density

Z = np.linspace(0.1, 1.5, 15)
TIMES = np.linspace(0, 6, 9)
TIGHT = {"rtol": 1e-11, "atol": 1e-13}
START = [0.3, 0.6]


def distances(theta):
    matter, scale = theta
    if not 0 < matter < 1:
        return -np.inf

    def slowness(z):
        return 1 / math.sqrt(matter * (1 + z) ** 3 + 1 - matter)

    found = np.array([(1 + z) * integrate.quad(slowness, 0, z)[0] for z in Z])
    return -np.sum((scale * found - Z) ** 2)


def orbit(theta):
    def kepler(anomaly, mean, e):
        return anomaly - e * np.sin(anomaly) - mean

    if not 0 < theta[0] < 0.9:
        return -np.inf
    return -sum(optimize.brentq(kepler, -99, 99, args=(z + theta[1], theta[0])) ** 2 for z in Z)


def broken_law(theta):
    def law(x):
        return np.exp(-abs(theta[0]) * x) if x < 2 else 4 * np.exp(-2 * abs(theta[0])) / x**2

    near = integrate.quad(law, 0, 3, points=[2])[0]
    return -near - integrate.quad(lambda x: law(x) * theta[1] ** 2, 3, np.inf)[0]


def area(theta):
    return -integrate.dblquad(
        lambda y, x: np.cos(theta[0] * x * y), 0, 1, 0, lambda x: x + theta[1]
    )[0]


def epidemic(theta, **options):
    def rates(y, t, infection, recovery):
        s, i, _ = y
        change = np.zeros(3)
        change[0], change[2] = -infection * s * i, recovery * i
        change[1] = -change[0] - change[2]
        return change

    path = integrate.odeint(rates, [0.9, 0.1, 0], TIMES, args=tuple(np.exp(theta)), **options)
    return -50 * np.sum((path[:, 1] - 0.1) ** 2)


def subjects(theta, **options):
    total = 0
    for dose in Z[:6]:

        def rates(t, y, dose=dose):
            return [-(theta[0] ** 2) * y[0], dose * y[0] - theta[1] ** 2 * y[1]]

        solution = integrate.solve_ivp(rates, (0, 7), [dose, 0], t_eval=TIMES, **options)
        if not solution.success:
            return -np.inf
        total -= np.sum((solution.y[1] - dose) ** 2)
    return total


def dense(theta, **options):
    solution = integrate.solve_ivp(
        lambda t, y: np.cos(theta[0] * t) - y,
        [0, 6],
        theta[1:],
        "DOP853",
        dense_output=True,
        **options,
    )
    return -np.sum(solution.sol(Z) ** 2) - solution.y[0, -1] ** 2


def kinetics(theta, **options):
    def rates(y, t):
        return [-1e5 * (y[0] - np.cos(y[1])), -theta[0] * y[0] * y[1]]

    return -np.sum(integrate.odeint(rates, [1, theta[1]], TIMES, **options) ** 2)


def log_densities(traced, points):
    model = compile_model(traced.model, read_data(traced.data, Limits()), Limits())
    return evaluate_points(model, {"theta": points.tolist()}, Limits()).log_prob


@pytest.mark.parametrize(
    "function",
    [
        distances,
        epidemic,
        *(
            pytest.param(each, marks=pytest.mark.long)
            for each in (orbit, broken_law, area, subjects, dense, kinetics)
        ),
    ],
)
def test_a_solver_gives_what_scipy_does(function):
    traced = tilewalk.trace(function, START)
    assert traced.model.count("def ") == (2 if function in (area, broken_law, dense) else 1)
    assert len(traced.model) < 900, traced.model
    assert ("stiff=True" in traced.model) == (function is kinetics)
    traced._check_server(log_densities(traced, traced._reference.points))
    points = START + 0.1 * np.random.default_rng(2).standard_normal((4, 2))
    options = TIGHT if function in (epidemic, subjects, dense, kinetics) else {}
    expected = [function(point, **options) for point in points]
    assert log_densities(traced, points) == pytest.approx(expected, rel=1e-5 if options else 1e-8)


def test_the_tolerances_hide_no_real_difference():
    traced = tilewalk.trace(epidemic, START)
    with pytest.raises(tilewalk.Refused, match="differs"):
        traced._check_server([epidemic(np.array(START)) + 1e-3])

    def two_faced(theta):
        rate = 1.0 if repr(theta) != "<traced>" else 1.02
        return -integrate.solve_ivp(lambda t, y: -rate * theta[0] * y, [0, 1], [1]).y[0, -1]

    with pytest.raises(tilewalk.Refused, match="differs"):
        tilewalk.trace(two_faced, [1.0])


def test_a_loose_solver_draws_a_warning():
    def log_prob(theta):
        found = integrate.solve_ivp(lambda t, y: [y[1], -theta[0] * y[0]], [0, 30], [1, 0])
        return -1e4 * found.y[0, -1] ** 2

    with pytest.warns(tilewalk.TilewalkWarning, match="so loose"):
        tilewalk.trace(log_prob, [1.1])


@pytest.mark.parametrize(
    "options",
    [{}, pytest.param({"bounds_error": False, "fill_value": None}, marks=pytest.mark.long)],
)
def test_a_grid_of_spectra_is_looked_up_for_each_star(options):
    axes = np.linspace(-9, 9, 5), np.geomspace(20, 1, 4) - 10
    spectra = np.random.default_rng(0).random((5, 4, 7))
    grid = interpolate.RegularGridInterpolator(axes, spectra, **options)

    def log_prob(theta):
        return -sum(np.sum((grid([theta[0] + z, 3 * theta[1] * z])[0] - z) ** 2) for z in Z)

    with warnings.catch_warnings(action="error"):
        traced = assert_same_density(log_prob, START, points=12)
    assert traced.model.count("interpn") == (4 if options else 1)


@pytest.mark.long
def test_a_traced_equation_is_sampled_and_checked_at_its_draws(client):
    def log_prob(theta):
        return epidemic(theta) - theta @ theta

    result = client.submit(tilewalk.trace(log_prob, START), seed=1).wait()
    assert result.converged
