"""`draw` in derived values: in a job's chain, and in predictions."""

import numpy as np
import pytest
from scipy import stats
from tilewalk_engine.samplers import drawn_values

from tests.engine.fitting import finish, fit, prepare
from tests.engine.language.models import build, fault
from tests.engine.language.references import follows
from tests.engine.language.test_predictive import ask, at
from tests.engine.sampling.test_same_bytes import restarted_at_every_stride

CHAINED = """
param mu ~ normal(0, 1)
param s in (1, 2)
z = draw(normal(mu + x, s))
derived twice = 2 * z
derived plain = mu + s
derived same = z > mu
derived count = draw(poisson(exp(z[0] / 4)))
level = 0
wave = zeros(3)
walk = zeros(3)
for i in range(3):
    level = 0.5 * level + s
    wave[i] = level + draw(normal(0, 1))
for i in range(1, 3):
    walk[i] = draw(truncated(student_t(5, walk[i - 1], s), -1e9, 1e9))
derived waves = wave
derived path = walk
"""
X = {"x": [0, 10]}


def values(text, *point, draws=4000, **data):
    found = ask(build(text, **data), at(*point), draws=draws)["values"]
    return {name: np.array(value, float) for name, value in found.items()}


def unrelated(*columns):
    return np.abs(np.corrcoef(columns) - np.eye(len(columns))).max() < 4.5 / len(columns[0]) ** 0.5


def test_a_chain_holds_draws_that_follow_each_points_parameters(monkeypatch):
    monkeypatch.setattr(drawn_values, "_PIECE_ELEMENTS", 500)
    result = fit(CHAINED, X, steps=60, walkers=32, ensembles=2, warmup=0)
    v = dict(zip(result.model.value_names, result.samples.T, strict=True))
    mu, s, z = v["mu"], v["s"], v["twice[0]"] / 2
    assert np.array_equal(v["plain"], mu + s)
    assert np.array_equal(v["same[0]"], z > mu)
    normals = [(z - mu) / s, (v["twice[1]"] / 2 - mu - 10) / s]
    normals += [v[f"waves[{i}]"] - s * total for i, total in enumerate([1, 1.5, 1.75])]
    steps = [v["path[1]"] / s, (v["path[2]"] - v["path[1]"]) / s]
    assert all(follows(each, stats.norm.cdf) for each in normals)
    assert all(follows(each, stats.t(5).cdf) for each in steps)
    assert unrelated(*normals, *steps, v["count"] - np.exp(z / 4))
    assert np.unique(np.round([*normals, *steps], 12)).size == 7 * len(mu)


@pytest.mark.parametrize(
    "sampler", [{"warmup": 0}, pytest.param({"moves": "hmc"}, marks=pytest.mark.long)]
)
def test_threads_restarts_thinning_and_length_do_not_change_the_bytes(sampler):
    sampler |= {"walkers": 10, "ensembles": 2}
    model, plan = prepare(CHAINED, X, steps=30, **sampler)
    whole = finish(model, plan).chain.draws
    assert finish(model, plan, threads=3).chain.draws.tobytes() == whole.tobytes()
    assert restarted_at_every_stride(model, plan)[0].draws.tobytes() == whole.tobytes()
    shorter = fit(CHAINED, X, steps=21, thin=3, **sampler).chain.draws
    assert shorter.tobytes() == whole[2:21:3].tobytes()


def test_predictions_share_each_draw_between_values():
    v = values(CHAINED, 3, 2, *[0] * 12, **X)
    assert np.array_equal(v["twice"], 2 * v["z"])
    assert np.array_equal(v["path"], v["walk"])
    assert follows(v["z"][:, 1], stats.norm(13, 2).cdf)


def test_a_named_distribution_gives_a_new_draw_each_time_in_any_shape():
    text = (
        "param a in (0, 1)\nd = normal([0, 9], 1)\nderived p = draw(d)\nderived q = draw(d, [3, 2])"
    )
    v = values(text, 0.5)
    assert v["q"].shape == (4000, 3, 2)
    assert follows(v["q"][:, :, 1].ravel(), stats.norm(9).cdf)
    assert unrelated(*v["p"].T, *v["q"].reshape(-1, 6).T)


@pytest.mark.parametrize(
    ("written", "reference"),
    [
        ("normal(v, v)", stats.norm(2, 2)),
        ("student_t(a + 3, v, 3)", stats.t(4, 2, 3)),
        ("lognormal(v, 0.5)", stats.lognorm(0.5, scale=np.exp(2))),
        ("gumbel(1, v)", stats.gumbel_r(1, 2)),
        ("skew_normal(v, 3, v)", stats.skewnorm(2, 2, 3)),
        ("gamma(v, 4)", stats.gamma(2, scale=0.25)),
    ],
)
def test_a_draw_may_use_what_its_loop_carries(written, reference):
    loop = f"v = a\nfor i in range(2):\n  z = draw({written})\n  v = 2 * v\nderived last = z"
    assert follows(values(f"param a in (-9, 9)\n{loop}", 1)["last"], reference.cdf)
    if "v)" in written and "skew" not in written:  # the scale is then negative
        assert np.isnan(values(f"param a in (-9, 9)\n{loop}", -1)["last"]).all()


def test_a_draw_may_be_an_index_and_is_no_jump():
    text = """
param a ~ normal(0, 1)
table = [[a, 1], [10, 11], [20, 21]]
derived k = draw(categorical([0.2, 0.3, 0.3, 0.2]))
derived row = table[k]
derived rows = table[[k, 0 * k]]
each = zeros(2)
for i in range(2):
    each[i] = table[draw(bernoulli(0.5)), i] * (draw(normal(0, 1)) < 99)
derived cells = each
"""
    result = fit(text, steps=20, walkers=8, warmup=0)
    a, k, *rest = result.samples.T
    expected = np.choose(k.astype(int), [a, 10, 20, np.nan])
    assert set(k) == {0, 1, 2, 3}
    assert np.array_equal([rest[0], rest[2], rest[4]], [expected, expected, a], equal_nan=True)
    assert set(rest[7]) == {1, 11}
    assert not result.model.has_jumps


def test_a_solvers_function_cannot_draw():
    text = "param a in (0, 1)\ndef f(x): return draw(normal(x, 1))\nderived z = quad(f, 0, a)"
    assert "cannot `draw`" in fault(text).message


def test_vectors_are_drawn_in_nested_loops():
    text = """
param a in (0, 1)
m = zeros([2, 2, 2])
for i in range(2):
    for j in range(2):
        m[i, j] = draw(multi_normal([i, 10 * j], [[1, a], [a, 1]]))
derived out = m
"""
    out = values(text, 0.8)["out"]
    assert out.mean(0).round().tolist() == [[[0, 0], [0, 10]], [[1, 0], [1, 10]]]
    assert follows(out[:, 1, 1] @ [1, -1], stats.norm(-9, 0.4**0.5).cdf)
    assert unrelated(*out[..., 0].reshape(-1, 4).T)


def test_arguments_that_cannot_be_drawn_from_give_nan():
    text = "param a in (0, 1)\nderived n = draw(poisson([-a, 0 * a, x]))"
    assert np.isnan(values(text, 0.5, draws=1, x=None)["n"]).tolist() == [[True, False, True]]


@pytest.mark.parametrize(
    "line",
    [
        "1 ~ normal(a + z, 1)",
        "target += draw(normal(a, 1))",
        "param b in (z, inf) ~ normal(0, 1)",
        "param b ~ normal(z, 1)",
        "for i in range(3): target += a * draw(normal(i, 1))",
    ],
)
def test_a_draw_in_the_density_is_a_fault(line):
    found = fault(f"param a in (0, 1)\nz = draw(normal(0, 1))\n{line}")
    assert (found.code, found.line) == ("draw", 3)


def test_a_shape_must_hold_the_distribution():
    assert "cannot fill ()" in fault("param a\nderived z = draw(normal([a, a], 1), [])").message
