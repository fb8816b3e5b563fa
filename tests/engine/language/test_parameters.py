"""Bounds, their transforms, the split of the density, and the names of a draw's values."""

import numpy as np
import pytest
from scipy import stats
from tilewalk_engine.model.transforms.intervals import unconstrain

from tests.engine.language.models import build
from tests.engine.language.references import assert_agrees

FREE = np.array([-9, -1 - 1e-9, -1, -0.3, 0, 1e-12, 0.9, 1, 4])


def run(read, model, position):
    return read([model.values, model.density], {model.position: np.array(position, float, ndmin=2)})


@pytest.mark.parametrize(
    ("declaration", "low", "high"),
    [
        ("param a ~ normal(0, 1)", -np.inf, np.inf),
        ("param a ~ gamma(2, 1)", 0, np.inf),
        ("param a in (-inf, 3) ~ normal(0, 1)", -np.inf, 3),
        ("param a in (-2, 5)", -2, 5),
        ("param a in [-1, 0.5] ~ beta(2, 2)", 0, 0.5),
        ("param a in (2, inf) ~ uniform(0, 7)", 2, 7),
    ],
)
def test_a_transform_has_its_inverse_and_its_jacobian(declaration, low, high, read):
    step = 1e-5
    model = build(declaration)
    (values,), density = run(read, model, [*FREE, *FREE + step, *FREE - step])
    middle, above, below = values.reshape(3, -1)
    back = model.parameters[0].transform.inverse(
        middle, np.array(low, float), np.array(high, float)
    )
    assert back == pytest.approx(FREE, abs=1e-10)
    slope = np.abs(above - below) / (2 * step)
    assert density[2, : FREE.size] == pytest.approx(np.log(slope), abs=1e-6)


@pytest.mark.parametrize("first", ["1", "c"])
def test_elements_may_differ_in_their_kind_of_bound(first, read):
    text = f"param c\nparam a[4] in ([{first}, -inf, -inf, 0], [inf, -2, inf, 4])\ntarget += a + c"
    values, density = run(read, build(text), [[1], [0.5], [0.5], [0.5], [0]])
    assert_agrees(values[:, 0], [1, 1 + np.exp(0.5), -2 - np.exp(0.5), 0.5, 2])
    assert_agrees(density[2], [1])


def test_a_vast_interval_keeps_the_digits_of_small_values(read):
    model = build("param a in (0, 1e30)\nparam b in (-1e30, 1e30)")
    wanted = np.array([[3e-17, 2.5], [3e-17, -2.5]])
    values, _ = run(read, model, unconstrain(wanted, np.array([[0], [-1e30]]), 1e30))
    assert_agrees(values, wanted)


def test_crossed_bounds_and_values_rounded_onto_a_bound_are_ruled_out(read):
    model = build("param a ~ normal(0, 1)\nparam b in (a, 1)\n1 ~ normal(sqrt(b - a), 1)")
    _, density = run(read, model, [[2, 1, 0.5, 0.5], [0, 0, 800, 0]])
    assert density.sum(axis=0)[:3].tolist() == [-np.inf] * 3
    assert np.isfinite(density[:, 3]).all()


def test_the_density_is_split_into_prior_and_likelihood(read):
    text = """
        param a[2] in (0, inf) ~ normal(1, 2)   # the bounds do not renormalise it
        a[group] ~ normal(0, 3)                 # an index is not data
        exp(a[0]) ~ normal(y[0], 1)             # no Jacobian
        y - a[1] ~ normal(0, 1)
        0.3 ~ normal(a, 1)
        target += -a
    """
    model = build(text, y=[1, 4], group=[1, 1, 0])
    a, logpdf = np.array([0.5, 3]), stats.norm.logpdf
    prior = logpdf(a, 1, 2).sum() + logpdf(a[[1, 1, 0]], 0, 3).sum() + logpdf(np.exp(0.5), 1)
    likelihood = logpdf([-2, 1]).sum() + logpdf(0.3, a).sum() - 3.5
    full, alone = read([model.density, model.prior_density], {model.position: np.log(a)[:, None]})
    assert_agrees(full[:, 0], [prior, likelihood, np.log(1.5)])
    assert_agrees(alone[:, 0], [prior, 0, np.log(1.5)])


def test_values_are_named_and_ordered_as_declared(read):
    text = "param s ~ normal(0, 1)\nderived up = s > 0\nparam b[2, 2] ~ normal(0, 1)\n"
    model = build(text + "param none[0, 40000000]\nderived pair = [s, 7]")
    names = ["s", "b[0,0]", "b[0,1]", "b[1,0]", "b[1,1]", "up", "pair[0]", "pair[1]"]
    assert model.value_names == names
    assert run(read, model, [[1], [2], [3], [4], [5]])[0][:, 0].tolist() == [1, 2, 3, 4, 5, 1, 1, 7]


def test_a_bounded_parameter_counts_as_used_inside_a_sum():
    assert build("param a[3] in (1, inf)\ntarget += -a").dimensions == 3
