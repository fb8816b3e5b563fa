"""A long run of a function that cannot be traced is an outside job."""

import itertools
import math
import multiprocessing
import pickle
import sys
import warnings

import numpy as np
import pytest
import tilewalk
from tilewalk.ensemble import outside_walk

from tests.tracing.lines import BALL, Y, assert_line, hidden_line, line

pytestmark = pytest.mark.slow
STEPS = 450  # the fewest that are worth a job, for these walkers


def run(sampler, start=BALL, steps=STEPS):
    with warnings.catch_warnings(record=True, action="always") as caught:
        sampler.run_mcmc(start, steps)
    return [str(each.message) for each in caught]


def hidden(theta):
    return np.frombuffer(theta.tobytes())


def test_it_mixes_far_faster_for_the_calls_that_its_one_warning_names(make):
    calls = []
    sampler = make(lambda theta: calls.append(0) or hidden_line(theta))
    (warning,) = run(sampler, steps=10) + run(sampler, None, 2000)
    assert "450 steps or more first spends about 2,400 calls" in warning
    assert "tobytes" in warning
    assert_line(sampler)
    assert sampler.get_autocorr_time(discard=10).max() < 3  # stretch moves have about 30
    assert len(calls) < 16 * 2010 + 2400
    assert len(sampler.get_chain(thin=0)) == 2010  # which is `int(0.5 * tau)`
    np.testing.assert_array_equal(sampler.get_log_prob()[-1], [*map(line, sampler.get_chain()[-1])])
    moved = np.diff([BALL, *sampler.get_chain()], axis=0).any(axis=2).mean(axis=0)
    np.testing.assert_allclose(sampler.acceptance_fraction, moved)


def test_parts_batches_pools_and_vectors_give_one_chain(make, monkeypatch):
    run(whole := make(hidden_line), steps=STEPS + 5)
    run(parts := make(hidden_line))
    run(parts, None, 5)
    run(rows := make(lambda points: [*map(hidden_line, points)], vectorize=True), steps=STEPS + 5)
    with pytest.warns(tilewalk.TilewalkWarning):
        next(itertools.islice((broken := make(hidden_line)).sample(BALL, iterations=None), 70, 71))
    run(broken, None, 4)
    run(broken, None, STEPS - 70)
    monkeypatch.setattr(outside_walk, "_BATCH_SECONDS", 0.5)
    with multiprocessing.Pool(2) as pool:
        run(pooled := make(hidden_line, pool=pool), steps=STEPS + 5)
    for other in (parts, rows, broken, pickle.loads(pickle.dumps(pooled))):
        np.testing.assert_array_equal(other.get_chain(), whole.get_chain())


def test_blobs_cost_no_further_calls(make, tmp_path):
    def with_blobs(theta):
        calls.append(0)
        return (hidden_line(theta), theta.sum(), 7) if theta[0] < 2.1 else -np.inf

    calls = []
    sampler = make(with_blobs, backend=tilewalk.backends.HDFBackend(tmp_path / "chain.h5"))
    run(sampler)
    np.testing.assert_array_equal(sampler.get_blobs()[..., 0], sampler.get_chain().sum(axis=2))
    assert sampler.acceptance_fraction.mean() > 0.8
    assert len(calls) < 16 * STEPS + 2400


def test_walkers_that_start_in_two_modes_give_each_its_weight(make):
    def modes(theta):
        return np.logaddexp(*(np.log([0.2, 0.8]) - 0.5 * ((hidden(theta) - peaks) ** 2).sum(1)))

    peaks = np.array([[-30, 0], [30, 0]])
    run(sampler := make(modes), BALL + np.tile(peaks, (8, 1)))
    assert np.mean(sampler.get_chain()[..., 0] > 0) == pytest.approx(0.8, abs=0.03)


def test_walkers_spread_over_many_hills_find_the_highest(make):
    def periodic(theta):
        height, period, phase = hidden(theta)
        is_inside = 0 < height < 10 and 2 < period < 20 and 0 < phase < 2 * np.pi
        misfits = y - height * np.sin(2 * np.pi * t / period + phase)
        return -0.5 * misfits @ misfits if is_inside else -np.inf

    generator = np.random.default_rng(0)
    t = generator.uniform(0, 60, 40)
    y = 3 * np.sin(2 * np.pi * t / 7.3 + 1) + generator.standard_normal(40)
    for _ in range(4):
        start = generator.uniform([0, 2, 0], [10, 20, 2 * np.pi], (32, 3))
        run(sampler := make(periodic, (32, 3)), start, 600)
        assert np.mean(np.abs(sampler.get_chain()[..., 1] - 7.3) < 0.2) > 0.99


@pytest.mark.parametrize("vectorize", [False, True])
def test_errors_where_no_walker_would_go_are_rejected_and_reported(make, vectorize):
    def careless(theta):
        squares = np.sum(hidden(theta).reshape(theta.shape) ** 2, axis=-1)
        return -0.5 * squares if np.all(squares < 36) else sys.exit("Too far")

    said = run(sampler := make(careless, vectorize=vectorize))
    assert "raised SystemExit('Too far') at" in said[1]
    assert "beyond the walkers" in said[1]
    np.testing.assert_allclose(sampler.get_chain().std(axis=(0, 1)), 1, rtol=0.05)


def test_learning_that_would_outlast_the_run_is_given_up(make):
    def box(theta):
        calls.append(0)
        return 0.0 if (np.abs(hidden(theta)) < 1).all() else -np.inf

    calls, start = [], 1e-3 * np.random.default_rng(0).standard_normal((32, 10))
    said = run(make(box, (32, 10)), start, 825)
    assert "had not learnt" in said[1]
    assert len(calls) < 2.3 * 32 * 825


def test_errors_within_the_posterior_are_raised(make):
    sampler = make(lambda theta: -0.5 * theta @ theta + 0 * math.sqrt(hidden(theta)[0]))
    with pytest.raises(ValueError, match="math domain"):
        run(sampler)


def test_a_noisy_function_gets_stretch_moves(make):
    noise = np.random.default_rng(0)
    said = run(sampler := make(lambda theta: hidden_line(theta) + 0.1 * noise.random()))
    assert "noisy" in said[1]
    assert sampler.iteration == STEPS


def test_proposals_that_do_not_fit_give_way_to_stretch_moves(make):
    def comb(theta):
        return -0.5 * theta @ theta if (hidden(theta) * 1e4 % 1 < 0.2).all() else -np.inf

    said = run(sampler := make(comb), np.round(BALL, 4) + 1e-5, 8000)
    assert "proposals were accepted" in said[1]
    assert sampler.iteration == 8000


def test_new_data_get_a_new_job(make):
    y = Y.copy()
    run(sampler := make(hidden_line, args=[y]))
    y += 1
    assert not run(sampler, None)
    np.testing.assert_array_equal(
        sampler.get_log_prob()[-1], [line(point, y) for point in sampler.get_chain()[-1]]
    )
