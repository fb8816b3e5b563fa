"""Thousands of dimensions, in linear time and memory."""

import tracemalloc

import numpy as np
import pytest
from scipy.linalg import solve_banded
from tilewalk_engine.common import policy
from tilewalk_engine.search.arms import has_long_tail
from tilewalk_engine.search.climb import widths_at
from tilewalk_engine.search.tails import probe_tails

from tests.engine.search.searching import modes_of, posterior_of


def test_a_smoothed_series_in_wild_units():
    generator, count = np.random.default_rng(0), 1500
    y, units = generator.normal(size=count).cumsum(), 10 ** generator.uniform(-15, 15, count)
    text = f"""param x[{count}]
level = x / units
level[1:] - level[:-1] ~ normal(0, 0.5)
y ~ normal(level, 1)"""
    bands = np.array([[-4.0], [9], [-4]]).repeat(count, axis=1)
    bands[1, [0, -1]] = 5
    (mode,) = modes_of(posterior_of(text, {"y": y, "units": units})).real
    np.testing.assert_allclose(mode.extent.centre / units, solve_banded((1, 1), bands, y), atol=0.1)
    ratios = mode.extent.metric.conditional_sds / units * np.sqrt(bands[1])
    assert 0.5 < ratios.min() < ratios.max() < 2


def test_a_centred_hierarchy_starts_in_its_bulk():
    y = np.random.default_rng(0).normal(3, np.sqrt(5), 1500)
    text = """param mean ~ normal(0, 5)
param sd ~ halfnormal(5)
param effect[1500] ~ normal(mean, sd)
y ~ normal(effect, 1)"""
    posterior = posterior_of(text, {"y": y})
    mean, sd = posterior.values(modes_of(posterior).found[0].extent.centre)[:2]
    assert mean == pytest.approx(y.mean(), abs=0.2)
    assert sd == pytest.approx(np.sqrt(y.var() - 1), rel=0.3)


def costs(count):
    """Of all that a job asks of the search: its evaluations, and the most bytes held."""
    generator, evaluations = np.random.default_rng(0), []
    text = f"param rate[{count}] ~ normal(0, 2)\ny ~ poisson_log(rate)"
    posterior = posterior_of(text, {"y": generator.poisson(5, count)}, evaluations.append)
    posterior.gradient(np.zeros((1, count)))  # compiling is not the search's
    tracemalloc.start()
    try:
        (mode,) = modes_of(posterior).found
        assert not has_long_tail(posterior, mode)
        walkers = mode.extent.place(generator.normal(size=(8, count)))
        assert not probe_tails(posterior, walkers, marginal=True).heavy.any()
        widths_at(posterior, walkers[0], generator)
        return sum(evaluations), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_costs_grow_no_faster_than_the_dimensions(monkeypatch):
    monkeypatch.setattr(policy, "SEARCH_BATCH_NUMBERS", 2**18)  # or it would hide all else
    (few_evaluations, few_bytes), (evaluations, most_bytes) = costs(1500), costs(6000)
    assert evaluations < 1.5 * few_evaluations  # each of which takes linear time
    assert most_bytes < 4.4 * few_bytes
    assert most_bytes < 8 * 6000**2 / 4  # a quarter of one dense matrix
