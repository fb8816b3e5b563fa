"""The sampler takes its steps in Python where a server cannot, and says so once."""

import itertools
import multiprocessing
import pickle
from types import SimpleNamespace

import emcee
import numpy as np
import pytest
import tilewalk
from tilewalk import moves
from tilewalk.ensemble import server_walk
from tilewalk.job import Job

from tests.tracing.lines import BALL, Y, assert_line, hidden_line, line

pytestmark = pytest.mark.filterwarnings("ignore:.* in Python")


def run_with_one_warning(sampler, words, start=BALL, steps=5):
    with pytest.warns(tilewalk.TilewalkWarning, match=f"emcee's speed.*{words}") as caught:
        sampler.run_mcmc(sampler.run_mcmc(start, steps), 1)
    assert len(caught) == 1
    assert sampler.iteration == steps + 1


def test_what_cannot_be_traced_gives_the_same_posterior(make):
    sampler = make(hidden_line, moves="stretch")
    run_with_one_warning(sampler, "cannot be traced.*tobytes", steps=3000)
    assert_line(sampler)
    np.testing.assert_array_equal(sampler.get_log_prob()[-1], [*map(line, sampler.get_chain()[-1])])
    moved = np.diff([BALL, *sampler.get_chain()], axis=0).any(axis=2).mean(axis=0)
    np.testing.assert_allclose(sampler.acceptance_fraction, moved)


class StretchMove(moves.StretchMove):
    """A user's own, whatever its name."""


@pytest.mark.parametrize(
    ("options", "start", "words"),
    [
        ({"moves": [emcee.moves.WalkMove(), "de"]}, BALL, "WalkMove"),
        ({"moves": StretchMove()}, BALL, "has a StretchMove"),
        ({"moves": moves.DEMove(gamma0=1)}, BALL, "`gamma0`"),
        ({"moves": [moves.StretchMove(2), moves.StretchMove(3)]}, BALL, "one `a`"),
        ({"shape": (15, 2)}, BALL[:15], "even"),
        ({}, BALL.astype(np.longdouble), "float64"),
    ],
)
def test_other_reasons(make, options, start, words):
    run_with_one_warning(make(**options), words, start)


def test_with_no_server_at_all(monkeypatch):
    monkeypatch.delenv("TILEWALK_SERVER", raising=False)
    monkeypatch.setattr(server_walk, "has_server", lambda: False)
    run_with_one_warning(tilewalk.EnsembleSampler(16, 2, line), "No server")


def test_draws_that_fail_their_check_are_not_kept(make, monkeypatch):
    def fail(job, *_):
        raise tilewalk.JobFailed("The model differs.", job)

    monkeypatch.setattr(Job, "_check_draws", fail)
    run_with_one_warning(make(), "differs")


def test_the_server_takes_over_once_all_walkers_are_inside_the_bounds(make, client):
    start = np.vstack([[[5.01, 1]], BALL[1:]])
    sampler = make()
    run_with_one_warning(sampler, "where the probability is 0", start, 200)
    outside = np.isinf(sampler.get_log_prob()).any(axis=1).sum()
    assert next(client.jobs()).info["sampler"]["steps"] == 200 - outside


def test_parts_thinning_pools_and_vectors_give_one_chain(make):
    whole, parts, thinned, old = (make(hidden_line, moves="stretch") for _ in range(4))
    whole.run_mcmc(BALL, 12)
    parts.run_mcmc(parts.run_mcmc(BALL, 3), 2)
    parts = pickle.loads(pickle.dumps(parts))
    assert len(list(itertools.islice(parts.sample(None, iterations=None), 7))) == 7
    rows = make(lambda points: [hidden_line(point) for point in points], vectorize=True)
    rows.run_mcmc(BALL, 12)
    sizes = []
    pooled = make(
        hidden_line, pool=SimpleNamespace(map=lambda f, p: sizes.append(len(p)) or map(f, p))
    )
    pooled.run_mcmc(BALL, 12)
    assert sizes == [16] + [8] * 24
    for other in (parts, rows, pooled):
        np.testing.assert_array_equal(other.get_chain(), whole.get_chain())
    thinned.run_mcmc(BALL, 4, thin_by=3)
    with pytest.deprecated_call():
        old.run_mcmc(BALL, 13, thin=3)
    for other in (thinned, old):
        np.testing.assert_array_equal(other.get_chain(), whole.get_chain(thin=3))
    np.testing.assert_allclose(thinned.acceptance_fraction, whole.acceptance_fraction)


def test_a_pool_of_processes(make):
    with multiprocessing.Pool(2) as pool:
        states = [make(hidden_line, args=[Y], pool=p).run_mcmc(BALL, 5) for p in (pool, None)]
    np.testing.assert_array_equal(states[0].coords, states[1].coords)


def test_stale_log_probabilities_are_not_carried_over(make):
    def assert_true(state):
        np.testing.assert_array_equal(state.log_prob, [line(point, y) for point in state.coords])
        return state

    y = Y.copy()
    sampler = make(hidden_line, args=[y])
    sampler.run_mcmc(BALL, 2)
    y += 5
    state = assert_true(sampler.run_mcmc(None, 1))
    state.coords[np.argmin(state.log_prob), 1] -= 50
    for state in sampler.sample(state, iterations=3):  # noqa: B020
        assert_true(state).coords[:, 1] -= 50


@pytest.mark.parametrize("rejection", [-np.inf, (-np.inf, None), (-np.inf, 0, 0, 0)])
def test_blobs_follow_their_walkers_whatever_a_rejection_returns(make, rejection):
    def with_blobs(theta):
        blob = 0 if theta[1] < 1.05 else theta[1]  # an integer at the start
        return rejection if theta[0] > 2.04 else (hidden_line(theta), blob, 7)

    sampler = make(with_blobs)
    sampler.run_mcmc(BALL, 60)
    intercepts = sampler.get_chain()[..., 1]
    assert (intercepts > 1.05).any()
    np.testing.assert_array_equal(sampler.get_blobs()[..., 0], intercepts * (intercepts >= 1.05))


def test_the_functions_errors_reach_the_caller_and_the_steps_so_far_are_kept(make):
    failure = []
    sampler = make(lambda theta: failure[0]() if failure else hidden_line(theta))
    steps = sampler.sample(BALL, iterations=5)
    next(steps)
    failure.append(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError, match="was called at"):
        next(steps)
    failure[0] = lambda: np.nan
    with pytest.raises(ValueError, match="returned NaN"):
        sampler.run_mcmc(None, 1)
    failure.clear()
    sampler.run_mcmc(None, 1)
    assert sampler.iteration == 2


def test_too_few_walkers(make):
    with pytest.raises(RuntimeError, match="at least 4 walkers"):
        make(shape=(3, 2)).run_mcmc(BALL[:3], 1)
    make(shape=(3, 2), moves=moves.StretchMove(live_dangerously=True)).run_mcmc(BALL[:3], 1)


ROOT = np.array([[1, 0, 0], [27, 10, 0], [-0.05, 0.03, 0.02]])  # correlated, and badly scaled
COVARIANCE = ROOT @ ROOT.T


def drifting(coords, random):
    step = 0.3 + 0.8 * random.randn(*coords.shape)
    return coords + step @ ROOT.T, -0.6 * step.sum(axis=1) / 0.8**2


@pytest.mark.parametrize(
    "move",
    [
        moves.StretchMove(a=3, nsplits=3),
        pytest.param(moves.WalkMove(), marks=pytest.mark.long),
        moves.WalkMove(s=3),
        moves.DEMove(sigma=0.1),
        moves.DESnookerMove(),
        pytest.param(moves.KDEMove(), marks=pytest.mark.long),
        moves.MHMove(drifting),
        moves.GaussianMove(COVARIANCE, factor=2),
        moves.GaussianMove(np.diag(COVARIANCE) / 4, "random"),
        moves.GaussianMove(np.diag(COVARIANCE) / 4, "sequential"),
    ],
    ids=lambda move: type(move).__name__,
)
def test_each_move_moves_and_keeps_the_posterior(make, move):
    inverse = np.linalg.inv(ROOT).T
    walkers, steps = 400, 100
    sampler = make(
        lambda points: -0.5 * ((points @ inverse) ** 2).sum(axis=1),
        (walkers, 3),
        moves=move,
        vectorize=True,
    )
    sampler.run_mcmc(np.random.randn(walkers, 3) @ ROOT.T, steps)
    assert 0.1 < sampler.acceptance_fraction.mean() < 0.9
    white = sampler.get_chain() @ inverse
    for departures in (white, white**2 - 1):  # the walkers of an exact start stay independent
        means = departures.mean(axis=0)
        assert np.all(np.abs(means.mean(axis=0)) < 4 * means.std(axis=0) / np.sqrt(walkers))


def test_a_move_of_the_users_is_tuned_when_asked(make):
    class Counting(moves.WalkMove):
        turns = 0

        def tune(self, state, accepted):
            self.turns += 1

    sampler = make(moves=(move := Counting()))
    sampler.run_mcmc(BALL, 3, tune=True)
    sampler.run_mcmc(None, 3)
    assert move.turns == 3


@pytest.mark.parametrize(
    "arguments",
    [(-1,), (np.ones((2, 3)),), ([[1, 2], [2, 1]],), (np.eye(2), "random"), (1, "vector", 0.5)],
)
def test_bad_gaussian_moves(arguments):
    with pytest.raises(ValueError, match="must"):
        moves.GaussianMove(*arguments)
