"""`simplex`, `ordered` and `circle`: their maps, their prior draws and their faults."""

import numpy as np
import pytest
from scipy import stats
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.model.coordinates import to_points
from tilewalk_engine.model.prior import improper_parameters

from tests.engine.language.models import build, fault
from tests.engine.language.references import assert_agrees, follows
from tests.engine.language.test_prior import draws

DECLARATIONS = [
    "param v[4] in simplex",
    "param v[2, 3] ~ dirichlet([1, 2, 3])",
    "param v[4] in ordered ~ normal(0, 1)",
    "param v[2, 2] in ordered ~ exponential(1)",
    "param v[3] in ordered ~ uniform(-1, 4)",
    "param v[3] in ordered ~ truncated(normal(0, 1), -inf, 2)",
    "param a in (1, 2)\nparam v[3] in ordered ~ uniform(-a, a)",
    "param v[2] in circle([-9, -20], 9)",
]


@pytest.mark.parametrize("text", DECLARATIONS)
def test_the_jacobian_is_the_maps_and_the_map_can_be_undone(text, read):
    model = build(text)
    point, step = np.random.default_rng(1).normal(size=(model.dimensions, 1)), 1e-6
    offsets = step * np.eye(model.dimensions)
    points = np.concatenate([point, point + offsets, point - offsets], axis=1)
    values, density = read([model.values, model.density], {model.position: points})
    up, down = np.split(values[model.columns, 1:], 2, axis=1)
    assert density[2, 0] == pytest.approx(np.linalg.slogdet((up - down) / (2 * step))[1], abs=1e-7)
    assert_agrees(to_points(model, values[model.columns, :1].T), point.T)
    last = values[model.parameters[-1].columns, 0].reshape(model.parameters[-1].shape)
    if "ordered" in text:
        assert (np.diff(last) > 0).all()
    elif "circle" not in text:
        assert last.sum(axis=-1) == pytest.approx(1)
    assert not improper_parameters(model)


def test_an_angle_wraps():
    model = build("param hour in circle(0, 24)")
    (values,) = evaluate([model.values], {model.position: np.array([[-1.5, 0, 25, 24]])})
    assert values.tolist() == [[22.5, 0, 1, 0]]


def test_priors_are_drawn_within_their_constraints():
    assert follows(draws("param w[3] in simplex")[2], stats.beta(1, 2).cdf)
    assert follows(draws("param w[3] ~ dirichlet([2, 3, 4])")[1], stats.beta(3, 6).cdf)
    assert follows(draws("param v[3] in ordered ~ uniform(0, 1)")[1], stats.beta(2, 2).cdf)
    (angle,) = draws("param a in circle(0, 2 * pi) ~ von_mises(0, 2)")
    assert follows((angle + np.pi) % (2 * np.pi) - np.pi, stats.vonmises(2).cdf)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("param w in simplex", "`w[3]`"),
        ("param w[1] in ordered", "two or more"),
        ("param w[3] in simplx", "Did you mean `simplex`?"),
        ("param w[3] in simplex(3)", "After `in`"),
        ("param w in circle", "circle(LOW, HIGH)"),
        ("param w in circle(0, inf)", "finite"),
        ("param w in circle(1, 0)", "lower bound comes first"),
        ("param w in circle(0, a)", "cannot depend on parameters"),
        ("param w in circle(0, 360) ~ von_mises(0, 1)", "radians"),
        ("param w[3] in (0, 1) ~ dirichlet(1)", "`in simplex`"),
        ("param w[3] in (0, 1)\nw ~ dirichlet(1)", "`in simplex`"),
        ("param w[3] in ordered", "does not use"),
    ],
)
def test_faults(line, words):
    assert words in fault(f"param a in (0, 1)\n{line}").message


@pytest.mark.parametrize("name", ["correlation", "covariance", "unit_vector", "sum_to_zero"])
def test_a_models_own_name_for_bounds_comes_before_a_constraint(name):
    (rho,) = build(f"{name} = (-1, 2)\nparam rho[2, 2] in {name}").parameters
    assert (rho.low.value, rho.high.value, rho.dimensions) == (-1, 2, 4)
