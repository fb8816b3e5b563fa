"""The plots' numbers are right, and cost the same for any length of chain."""

import numpy as np
import orjson
import pytest
from matplotlib.path import Path
from tilewalk_api.dashboard.reduction import densities
from tilewalk_api.dashboard.reduction.traces import traces

WALKERS = 64


class Endless:
    """A chain of any length, whose value is its row, and which counts what is read."""

    def __init__(self, length):
        self.length, self.numbers_read = length, 0

    def __len__(self):
        return self.length

    def read(self, rows, _values):
        self.numbers_read += len(rows) * WALKERS
        return np.array(rows, float)[:, None, None, None] + np.zeros((1, 4, 1, WALKERS // 4))


def share_inside(contour, points):
    """By the even-odd rule, as the page fills it."""
    vertices = np.column_stack([contour["x"], contour["y"]])
    rings = np.split(vertices, np.flatnonzero(np.isnan(vertices[:, 0])) + 1)[:-1]
    low, width = points.min(axis=0), np.ptp(points, axis=0)
    paths = [Path((ring[:-1] - low) / width) for ring in rings]
    return np.mean(sum(path.contains_points((points - low) / width) for path in paths) % 2)


SHAPES = {
    "round": lambda a, b: (a, b),
    "ridge": lambda a, b: (a, -a + 1e-3 * b),
    "banana": lambda a, b: (a, a**2 + 0.5 * b),
    "two modes": lambda a, b: (a + 8 * (b > 0.67), np.roll(b, 1)),
    "ring": lambda a, b: ((5 + 0.5 * np.roll(a, 1)) * z / np.hypot(a, b) for z in (a, b)),
    "odd scales": lambda a, b: (2459000.5 + 1e-4 * a, 3e-17 + 1e-18 * b),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_contours_hold_their_share_of_fresh_draws(shape):
    plotted, fresh = (
        np.array([*SHAPES[shape](*np.random.default_rng(seed).normal(size=(2, 20_000)))])
        for seed in (0, 1)
    )
    marginals, (pair,) = densities.corner(plotted)
    points = fresh.T - [marginal["offset"] for marginal in marginals]
    for contour in pair["contours"]:
        assert share_inside(contour, points) == pytest.approx(contour["mass"], abs=0.02)


def test_no_contour_crosses_a_bound():
    draws = np.abs(np.random.default_rng(0).normal(size=(2, 5000)))
    for contour in densities.pair(*draws)["contours"]:
        assert min(np.nanmin(contour["x"]), np.nanmin(contour["y"])) >= 0


def test_a_heavy_tail_leaves_the_bulk_visible_and_the_density_true():
    found = densities.marginal(np.random.default_rng(0).standard_cauchy(40_000))
    width = (found["high"] - found["low"]) / len(found["density"])
    assert width < 2.5
    inside = (np.arctan(found["high"]) - np.arctan(found["low"])) / np.pi
    assert sum(found["density"]) * width == pytest.approx(inside, abs=0.01)


@pytest.mark.parametrize(
    "odd", [[0.0], [7.0], [np.nan], [np.inf, 1.0], [0.0, 1.0], [0.0] * 999 + [1.0], [1e300, -1e300]]
)
def test_odd_derived_values_spoil_no_other_panel(odd):
    usual = np.random.default_rng(0).normal(size=(2, 1000))
    marginals, pairs = densities.corner(np.vstack([usual, np.resize(odd, 1000)]))
    assert all(marginal["low"] < marginal["high"] for marginal in marginals)
    assert len(pairs[0]["contours"]) == 2


@pytest.mark.parametrize("length", [1, 300, 10**6, 10**12])
def test_the_work_and_the_reply_are_bounded_and_span_the_chain(length):
    chain = Endless(length)
    reply = traces(chain, WALKERS, list(range(8)), thin=3)
    assert len(orjson.dumps(reply)) < 200_000  # these rows have more digits than draws do
    assert reply["steps"][-1] > 0.98 * 3 * length
    assert reply["values"][0]["walkers"][0][0] + reply["values"][0]["offset"] == 0
    (rows,) = densities.sample(chain, WALKERS, [0])
    assert rows.mean() == pytest.approx((length - 1) / 2, rel=0.01)
    assert chain.numbers_read < 150_000


def test_a_growing_trace_keeps_its_points():
    before, after = (traces(Endless(length), WALKERS, [0], 1)["steps"] for length in (700, 900))
    assert after[: len(before)] == before
    assert len(after) > len(before)
